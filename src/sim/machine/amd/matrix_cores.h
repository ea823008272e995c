// The operands of AMD's matrix instructions, MFMA and WMMA.
#pragma once

#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

#include "sim/machine/matrix.h"

namespace kiln::sim::amd {

// The fragments are in 32-bit registers, or 64-bit ones for doubles.
struct MatrixOperands {
  Fragment a;
  Fragment b;
  Fragment accumulator;
};

// `name` is an intrinsic's, such as "mfma.f32.16x16x16f16".
absl::StatusOr<MatrixOperands> find_matrix_operands(const Chip& chip, absl::string_view name);

}  // namespace kiln::sim::amd
