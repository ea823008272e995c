// The tests' own table of dtypes.
#include "dtypes.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>
#include <string>

namespace kiln::e2e {
namespace {

struct Format {
  DType dtype;
  std::string_view name;
  int bits;
  bool has_sign;
  int fraction_bits = 0;  // 0 for an integer
  int min_exponent = 0;   // of a normal number
};

constexpr auto kFormats = std::to_array<Format>({
    {DType::int1, "int1", 1, false},
    {DType::int8, "int8", 8, true},
    {DType::int16, "int16", 16, true},
    {DType::int32, "int32", 32, true},
    {DType::int64, "int64", 64, true},
    {DType::uint8, "uint8", 8, false},
    {DType::uint16, "uint16", 16, false},
    {DType::uint32, "uint32", 32, false},
    {DType::uint64, "uint64", 64, false},
    {DType::float16, "fp16", 16, true, 10, -14},
    {DType::bfloat16, "bf16", 16, true, 7, -126},
    {DType::float32, "fp32", 32, true, 23, -126},
    {DType::float64, "fp64", 64, true, 52, -1022},
    {DType::float8e4nv, "fp8e4nv", 8, true, 3, -6},
    {DType::float8e5, "fp8e5", 8, true, 2, -14},
    {DType::float8e4b8, "fp8e4b8", 8, true, 3, -7},
    {DType::float8e5b16, "fp8e5b16", 8, true, 2, -15},
    {DType::float8e4b15, "fp8e4b15", 8, true, 3, -14},
});

const Format& format_of(DType dtype) { return *std::ranges::find(kFormats, dtype, &Format::dtype); }

std::vector<DType> dtypes_where(bool (*is_wanted)(DType)) {
  std::vector<DType> dtypes;
  for (const Format& format : kFormats) {
    if (is_wanted(format.dtype)) dtypes.push_back(format.dtype);
  }
  return dtypes;
}

double on_grid(DType dtype, double value, double (*to_whole)(double)) {
  if (value == 0 || !std::isfinite(value)) return value;
  const int exponent = std::max(std::ilogb(value), format_of(dtype).min_exponent);
  const double spacing = std::ldexp(epsilon(dtype), exponent);
  return to_whole(value / spacing) * spacing;
}

}  // namespace

std::vector<DType> all_dtypes() {
  return dtypes_where([](DType dtype) { return dtype != DType::float8e4b15; });
}

std::vector<DType> integer_dtypes() {
  return dtypes_where([](DType dtype) { return !is_float(dtype) && bit_width(dtype) >= 8; });
}

std::vector<DType> float_dtypes() {
  return dtypes_where([](DType dtype) { return is_float(dtype) && bit_width(dtype) >= 16; });
}

DType dtype_named(std::string_view name) {
  const auto* const found = std::ranges::find(kFormats, name, &Format::name);
  if (found == kFormats.end()) throw std::runtime_error("no dtype is named " + std::string(name));
  return found->dtype;
}

int bit_width(DType dtype) { return format_of(dtype).bits; }
bool is_float(DType dtype) { return format_of(dtype).fraction_bits > 0; }
bool holds_negatives(DType dtype) { return format_of(dtype).has_sign; }
double epsilon(DType dtype) { return std::ldexp(1, -format_of(dtype).fraction_bits); }

double wrapped(DType dtype, int64_t value) {
  const int unused = 64 - bit_width(dtype);
  const uint64_t raised = static_cast<uint64_t>(value) << unused;
  if (holds_negatives(dtype)) return static_cast<double>(static_cast<int64_t>(raised) >> unused);
  return static_cast<double>(raised >> unused);
}

double rounded(DType dtype, double value) { return on_grid(dtype, value, std::nearbyint); }
double truncated(DType dtype, double value) { return on_grid(dtype, value, std::trunc); }

}  // namespace kiln::e2e

void kiln::PrintTo(DType dtype, std::ostream* out) { *out << e2e::format_of(dtype).name; }
