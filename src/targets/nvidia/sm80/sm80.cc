// Turing, Ampere and Ada, and later chips as far as they are like them.
#include <limits>

#include <absl/strings/str_cat.h>

#include "targets/nvidia/chips.h"
#include "targets/nvidia/toolchain.h"

namespace kiln::targets::nvidia {
namespace {

// PTX ISA 9.7.14.5, "Matrix multiply-accumulate operation using mma instruction".
struct Fragments {
  int m, k;
  const char *a, *b, *c;
};
constexpr const char* kSum16x8 = "n0 m3 | n1 n2 m0 m1 m2";
constexpr Fragments k8Bit = {16, 32, "k0 k1 m3 k4 | k2 k3 m0 m1 m2", "k0 k1 k4 | k2 k3 n0 n1 n2",
                             kSum16x8};
constexpr Fragments k16Bit = {16, 16, "k0 m3 k3 | k1 k2 m0 m1 m2", "k0 k3 | k1 k2 n0 n1 n2",
                              kSum16x8};
constexpr Fragments k32Bit = {16, 8, "m3 k2 | k0 k1 m0 m1 m2", "k2 | k0 k1 n0 n1 n2", kSum16x8};
constexpr Fragments k64Bit = {8, 4, "| k0 k1 m0 m1 m2", "| k0 k1 n0 n1 n2", "n0 | n1 n2 m0 m1 m2"};
// Turing has only these two.
constexpr Fragments kShort16Bit = {16, 8, "k0 m3 | k1 k2 m0 m1 m2", "k0 | k1 k2 n0 n1 n2",
                                   kSum16x8};
constexpr Fragments kShort8Bit = {8, 16, "k0 k1 | k2 k3 m0 m1 m2", "k0 k1 | k2 k3 n0 n1 n2",
                                  k64Bit.c};

struct Row {
  DType a, b, sum;
  Fragments fragments;
  int first_version = 80;
  int last_version = std::numeric_limits<int>::max();
};

using enum DType;
constexpr Row kRows[] = {
    {float16, float16, float32, k16Bit},
    {bfloat16, bfloat16, float32, k16Bit},
    {float32, float32, float32, k32Bit},
    {float64, float64, float64, k64Bit},
    {int8, int8, int32, k8Bit},
    {uint8, uint8, int32, k8Bit},
    {float8e4nv, float8e4nv, float32, k8Bit, 89},
    {float8e4nv, float8e5, float32, k8Bit, 89},
    {float8e5, float8e4nv, float32, k8Bit, 89},
    {float8e5, float8e5, float32, k8Bit, 89},
    {float16, float16, float32, kShort16Bit, 75, 75},
    {int8, int8, int32, kShort8Bit, 75, 75},
    {uint8, uint8, int32, kShort8Bit, 75, 75},
};

ir::MatrixInstruction make_instruction(const Row& row) {
  constexpr int kColumns = 8;
  const auto& [m, k, a, b, c] = row.fragments;
  const char* sum = matrix_type_name(row.sum, true);
  return {.name = absl::StrCat("mma.sync.aligned.m", m, "n8k", k, ".row.col.", sum, ".",
                               matrix_type_name(row.a, false), ".", matrix_type_name(row.b, false),
                               ".", sum),
          .m = m,
          .n = kColumns,
          .k = k,
          .a_dtype = row.a,
          .b_dtype = row.b,
          .accumulator = row.sum,
          .a = ir::parse_fragment("mk", {m, k}, a),
          .b = ir::parse_fragment("kn", {k, kColumns}, b),
          .c = ir::parse_fragment("mn", {m, kColumns}, c),
          .is_tf32 = row.a == float32};
}

}  // namespace

const char* matrix_type_name(DType dtype, bool is_accumulator) {
  switch (dtype) {
    case float16: return "f16";
    case bfloat16: return "bf16";
    case float32: return is_accumulator ? "f32" : "tf32";
    case float64: return "f64";
    case int8: return "s8";
    case uint8: return "u8";
    case float8e4nv: return "e4m3";
    case float8e5: return "e5m2";
    default: return "s32";
  }
}

Chip make_sm80_chip(const ChipRow& chip_row) {
  const int version = chip_row.version;
  Chip chip;
  chip.name = absl::StrCat("sm", version);
  chip.toolchain = &kToolchain;
  chip.version = version;
  chip.llvm_cpu = absl::StrCat("sm_", version);
  chip.llvm_features = absl::StrCat("+ptx", chip_row.ptx_version);
  chip.shared_bytes = chip_row.shared_kibibytes << 10;
  chip.resident_warps = chip_row.resident_warps;
  chip.resident_blocks = chip_row.resident_blocks;
  chip.model = chip_row.model;
  chip.registers_per_thread = 255;
  chip.registers_per_block = 64 << 10;
  chip.has_matrix_loads = true;
  chip.has_named_barriers = true;
  chip.has_warp_barriers = true;
  chip.has_vector_atomics = version >= 90;
  chip.has_paired_atomics = true;
  chip.async_copy_bytes = version >= 80 ? 4 : 0;
  chip.reserved_shared_bytes = version >= 80 ? 1024 : 0;
  chip.overlaps_launches = version >= 90;
  // Ada and Hopper keep about 14 bits of such a sum.
  chip.sums_float8_imprecisely = version == 89 || version == 90;
  for (const Row& row : kRows) {
    if (version < row.first_version || version > row.last_version) continue;
    chip.matrix_instructions.push_back(make_instruction(row));
  }
  return chip;
}

}  // namespace kiln::targets::nvidia
