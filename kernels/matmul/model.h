// Plans a matmul for chips with a producer warp and clusters, by a model of its time.
#pragma once

#include "matmul/kernels.h"

namespace kiln::kernels {

// The tiles and splits that the model finds fastest, for aligned operands on the matrix unit.
MatmulPlan plan_by_model(const Chip& chip, const MatmulProblem& problem);

}  // namespace kiln::kernels
