// Matrix products: c = a * b, where a is m x k and b is k x n, accumulated in float32 or int32.
#pragma once

#include <kiln/kernels/arguments.h>
#include <kiln/kernels/rows.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <variant>

namespace kiln::kernels {

// A row-major matrix whose rows start `stride` elements apart, used as it is or transposed.
template <class Array>
struct KILN_API Matrix {
  Array data;
  int64_t stride;
  bool transposed = false;
  // For the calls that take several: from one to the next. With 0, one serves for all.
  int64_t batch_stride = 0;
};

// A matrix b of 4-bit weights: b[i, j] = (weight - 8) * scales[i / 128, j]. The scales are dense,
// with the dtype of a. `words` is what pack_weights gives.
struct KILN_API QuantizedMatrix {
  static constexpr int kGroup = 128;
  const int32_t* words;
  Input scales;
};

// Takes the weights, 0 to 15, of one column of b after another. k must be a multiple of 32.
KILN_API absl::StatusOr<std::vector<int32_t>> pack_weights(std::span<const uint8_t> weights);

// A block of the product. Coordinates past the matrix's edge occur, and their results are dropped.
struct KILN_API ProductBlock {
  lang::Tile sum;      // float32, or int32 for integers
  lang::Tile rows;     // a column of coordinates
  lang::Tile columns;  // a row of them
  Extras extras;
  lang::Tile matrix;  // the number of the batch or the group
};
using Epilogue = std::function<lang::Tile(const ProductBlock&)>;

// Factors for 8-bit floats, which DeepSeek's models use. Both arrays are dense, and hold one set
// for each matrix of their operand.
struct KILN_API BlockScales {
  static constexpr int kBlock = 128;
  const float* a = nullptr;  // a[i, j] is multiplied by this[i, j / 128]
  const float* b = nullptr;  // b[i, j] is multiplied by this[j / 128, i / 128]
};

// What is done to a's rows before they are multiplied, as rows.h would do it. The rows must be
// dense, and hold floats of 16 or 32 bits. For a few rows it costs no kernel of its own.
struct KILN_API RmsNorm {
  Input weight;
  float epsilon = 1e-6F;
};
// Each row of a holds k gates, and then as many values.
struct KILN_API GatedActivation {
  Activation activation;
};
using Prologue = std::variant<std::monostate, RmsNorm, GatedActivation>;

// The first two give up digits for speed. Without them every product and sum is as good as
// float32's.
struct KILN_API MatmulOptions {
  // Rounds float32 operands to the 11 digits of tf32, which the matrix units of most chips take.
  bool allow_tf32 = false;
  // Leaves the whole sum of 8-bit floats to the matrix unit. On Ada and Hopper that keeps about 14
  // digits, so that a sum of thousands of terms of one sign comes out much too low.
  bool fast_accumulation = false;
  // Gives each row of c the same bits, however many other rows there are. Few rows are then slower.
  bool batch_invariant = false;
  BlockScales scales;
  Prologue prologue;  // not for batches or groups
};

// A matmul that passes each block through an epilogue before it is stored. Any thread may use it.
//
// a and b hold one float dtype of up to 32 bits, two 8-bit ones, or int8. c holds floats, int32 for
// int8, or whatever an epilogue gives. It may overlap a, b or an extra, which are then read as they
// were before the call.
class KILN_API Matmul {
 public:
  // With a `gate`, the product's columns are pairs of a gate and a value. After the epilogue, each
  // pair becomes one column of c, which so has n / 2: the gate's activation times the value.
  explicit Matmul(Epilogue epilogue = {}, ExtraTypes extra_types = {},
                  std::optional<Activation> gate = {});

  absl::Status operator()(const Stream& stream, Matrix<Input> a, Matrix<Input> b, Matrix<Output> c,
                          int m, int n, int k, const ExtraValues& extras = {},
                          const MatmulOptions& options = {}) const;
  // a holds float16 or bfloat16 and is not transposed, and k is a multiple of 128.
  absl::Status operator()(const Stream& stream, Matrix<Input> a, QuantizedMatrix b,
                          Matrix<Output> c, int m, int n, int k, const ExtraValues& extras = {},
                          const Prologue& prologue = {}) const;
  // c[i] = a[i] * b[i], for each i below `count`.
  absl::Status batched(const Stream& stream, Matrix<Input> a, Matrix<Input> b, Matrix<Output> c,
                       int count, int m, int n, int k, const ExtraValues& extras = {},
                       const MatmulOptions& options = {}) const;
  // For a mixture of experts: rows starts[i] up to starts[i + 1] of a are multiplied by b[i], for
  // each i below `count`. `starts` is on the device. Rows in no group keep their values in c.
  // Starts that decrease or pass m fail an assertion on the device, and nothing is written.
  absl::Status grouped(const Stream& stream, Matrix<Input> a, Matrix<Input> b, Matrix<Output> c,
                       const int32_t* starts, int count, int m, int n, int k,
                       const ExtraValues& extras = {}, const MatmulOptions& options = {}) const;

  struct State;

 private:
  std::shared_ptr<State> state_;
};

// The product alone.
KILN_API absl::Status matmul(const Stream& stream, Matrix<Input> a, Matrix<Input> b,
                             Matrix<Output> c, int m, int n, int k,
                             const MatmulOptions& options = {});
KILN_API absl::Status matmul(const Stream& stream, Matrix<Input> a, QuantizedMatrix b,
                             Matrix<Output> c, int m, int n, int k);
KILN_API absl::Status batched_matmul(const Stream& stream, Matrix<Input> a, Matrix<Input> b,
                                     Matrix<Output> c, int count, int m, int n, int k,
                                     const MatmulOptions& options = {});
KILN_API absl::Status grouped_matmul(const Stream& stream, Matrix<Input> a, Matrix<Input> b,
                                     Matrix<Output> c, const int32_t* starts, int count, int m,
                                     int n, int k, const MatmulOptions& options = {});

}  // namespace kiln::kernels
