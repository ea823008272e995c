// The element types of tiles, and the host types that stand for them in signatures and buffers.
#pragma once

#include <kiln/api.h>

#include <cstdint>
#include <type_traits>

namespace kiln {

enum class DType : uint8_t {
  int1,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
  float8e4nv,   // E4M3 with no infinity
  float8e5,     // E5M2
  float8e4b8,   // AMD's E4M3: no infinity, no negative zero
  float8e5b16,  // AMD's E5M2: no infinity, no negative zero
  float8e4b15,  // E4M3 with a bias of 15: no infinity, no NaN
};

namespace detail {
KILN_API uint32_t encode_narrow_float(DType dtype, double value);
KILN_API float decode_narrow_float(DType dtype, uint32_t bits);
}  // namespace detail

// A float of fewer than 32 bits. It stores and converts; host arithmetic goes through `float`.
// Conversion rounds to nearest as a kernel's does, and the 8-bit kinds saturate.
template <DType Kind, class Bits>
struct KILN_API NarrowFloat {
  static constexpr DType dtype = Kind;
  Bits bits = 0;

  NarrowFloat() = default;
  explicit NarrowFloat(double value)
      : bits(static_cast<Bits>(detail::encode_narrow_float(Kind, value))) {}
  operator float() const { return detail::decode_narrow_float(Kind, bits); }

  static NarrowFloat from_bits(Bits bits) {
    NarrowFloat result;
    result.bits = bits;
    return result;
  }
};

using Float16 = NarrowFloat<DType::float16, uint16_t>;
using BFloat16 = NarrowFloat<DType::bfloat16, uint16_t>;
using Float8E4NV = NarrowFloat<DType::float8e4nv, uint8_t>;
using Float8E5 = NarrowFloat<DType::float8e5, uint8_t>;
using Float8E4B8 = NarrowFloat<DType::float8e4b8, uint8_t>;
using Float8E5B16 = NarrowFloat<DType::float8e5b16, uint8_t>;
using Float8E4B15 = NarrowFloat<DType::float8e4b15, uint8_t>;

// A host type that has a DType.
template <class T>
concept Element = (std::is_arithmetic_v<T> && sizeof(T) <= 8) ||
                  requires { requires std::is_same_v<decltype(T::dtype), const DType>; };

template <Element T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<std::remove_cv_t<T>, bool>) {
    return DType::int1;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? DType::float32 : DType::float64;
  } else if constexpr (std::is_integral_v<T>) {
    constexpr bool is_signed = std::is_signed_v<T>;
    if (sizeof(T) == 1) return is_signed ? DType::int8 : DType::uint8;
    if (sizeof(T) == 2) return is_signed ? DType::int16 : DType::uint16;
    if (sizeof(T) == 4) return is_signed ? DType::int32 : DType::uint32;
    return is_signed ? DType::int64 : DType::uint64;
  } else {
    return T::dtype;
  }
}

}  // namespace kiln
