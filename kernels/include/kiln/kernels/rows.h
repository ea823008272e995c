// Kernels that read and write each element once. Matrices are dense and row-major, arrays hold any
// float dtype, and the arithmetic is in float32. An output may be one of the inputs, except in
// `transpose`.
#pragma once

#include <kiln/kernels/arguments.h>

#include <cstdint>

namespace kiln::kernels {

// out[i] = x[i] + y[i], in the arrays' own dtype.
KILN_API absl::Status add(const Stream& stream, Input x, Input y, Output out, int64_t count);

KILN_API absl::Status softmax(const Stream& stream, Input x, Output out, int rows, int columns);

// out = x / sqrt(mean(x * x) + epsilon) * weight, with a weight for each column.
KILN_API absl::Status rms_norm(const Stream& stream, Input x, Input weight, Output out, int rows,
                               int columns, float epsilon = 1e-6F);

// out = (x - mean(x)) / sqrt(variance(x) + epsilon) * weight + bias
KILN_API absl::Status layer_norm(const Stream& stream, Input x, Input weight, Input bias,
                                 Output out, int rows, int columns, float epsilon = 1e-5F);

// loss[row] = -log(softmax(logits[row])[targets[row]]). A row whose target, an integer, is no
// column has a loss and a gradient of zero. `gradient`, if given, gets the derivative of each row's
// loss by its logits.
KILN_API absl::Status cross_entropy(const Stream& stream, Input logits, Input targets, Output loss,
                                    Output gradient, int rows, int columns);

// `out` has a row for each column of `x`. They may hold any dtype.
KILN_API absl::Status transpose(const Stream& stream, Input x, Output out, int rows, int columns);

}  // namespace kiln::kernels
