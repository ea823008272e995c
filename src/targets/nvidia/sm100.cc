// Blackwell, for the data centre.
#include <absl/strings/str_cat.h>

#include "ir/tensor_memory.h"
#include "targets/nvidia/chips.h"
#include "targets/nvidia/toolchain.h"

namespace kiln::targets::nvidia {
namespace {

// PTX ISA 9.7.16.2.1. One thread issues it, but it takes four warps to reach its result. Dots that
// are far short of 128 rows stay on mma.sync.
ir::MatrixInstruction make_tcgen05(const ir::MatrixInstruction& per_warp) {
  ir::MatrixInstruction mma = per_warp;
  mma.name = absl::StrCat("tcgen05.", matrix_type_name(per_warp.a_dtype, false), ".",
                          matrix_type_name(per_warp.b_dtype, false));
  mma.m = ir::kTensorLanes;
  mma.n = 16;
  mma.c =
      ir::tensor_memory_layout(ir::Type::tile(mma.accumulator, {mma.m, mma.n}), ir::kTensorWarps);
  mma.asynchronous = true;
  mma.transposes = ir::bit_width(per_warp.a_dtype) == 16;
  return mma;
}

Chip make_sm100_chip(int version, bool multiplies_integers) {
  Chip chip = make_sm90_chip(version, "+ptx88");
  chip.tensor_memory_columns = 512;
  chip.has_float_pairs = true;
  std::vector<ir::MatrixInstruction> tcgen05;
  for (const ir::MatrixInstruction& per_warp : chip.matrix_instructions) {
    const DType sum = per_warp.accumulator;
    if (sum == DType::float32 || (sum == DType::int32 && multiplies_integers))
      tcgen05.push_back(make_tcgen05(per_warp));
  }
  chip.matrix_instructions.insert(chip.matrix_instructions.begin(), tcgen05.begin(), tcgen05.end());
  return chip;
}

}  // namespace

std::vector<Chip> sm100_chips() {
  return {make_sm100_chip(100, true), make_sm100_chip(103, false)};
}

}  // namespace kiln::targets::nvidia
