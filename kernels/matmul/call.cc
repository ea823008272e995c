// Checks a matmul's operands, and copies them into the form that suits the chip.
#include "matmul/call.h"

#include <bit>

#include "segments.h"

namespace kiln::kernels {
namespace {

// A copy moves each element twice, which is less than narrow loads cost from this many uses on.
constexpr int kManyUses = 64;

// The largest power of two, up to a line's bytes, that divides each row's address and `length`.
template <class Array>
int alignment_of(const Matrix<Array>& matrix, int length = 0) {
  const uint64_t elements = matrix.stride | matrix.batch_stride | length;
  const auto address = reinterpret_cast<uintptr_t>(matrix.data.address);
  return 1 << std::countr_zero(address | elements * bytes_of(matrix.data.dtype) | kLineBytes);
}

template <class Array>
bool is_aligned(const Matrix<Array>& matrix, int length = 0) {
  constexpr int kWidestAccess = 16;
  return alignment_of(matrix, length) >= kWidestAccess;
}

Arithmetic choose_arithmetic(DType dtype, const MatmulOptions& options) {
  if (options.scales.a) return Arithmetic::scaled;
  if (dtype == tl::float32 && !options.allow_tf32) return Arithmetic::float32;
  if (is_float8(dtype) && !options.fast_accumulation) return Arithmetic::promoted;
  return Arithmetic::matrix_unit;
}

// Whether a copy of an operand should be transposed, or nothing if it is best left as it is.
// `along_k` is the way that has k contiguous.
std::optional<bool> choose_copy(const Chip& chip, const Matrix<Input>& matrix, bool along_k,
                                int uses, Arithmetic arithmetic) {
  // A warp reads along a row of b, which would otherwise lie in a few banks of shared memory.
  if (arithmetic == Arithmetic::float32) {
    return along_k && matrix.transposed ? std::optional(false) : std::nullopt;
  }
  // The matrix units read float32 along k, and with no chance to round it.
  if (matrix.data.dtype == tl::float32) return along_k;
  if (!chip.has_copy_engine || uses < kManyUses) return std::nullopt;
  // They transpose only 16-bit operands as they read them.
  const bool transposed = bytes_of(matrix.data.dtype) == 2 ? matrix.transposed : along_k;
  if (transposed == matrix.transposed && is_aligned(matrix)) return std::nullopt;
  return transposed;
}

}  // namespace

Extents MatmulCall::extents_of_a() const {
  if (std::holds_alternative<GatedActivation>(options.prologue)) return {m, 2 * k};
  if (form != MatmulForm::batched) return {m, k};
  return {m, k, a.batch_stride == 0 ? std::min(count, 1) : count};
}

Extents MatmulCall::extents_of_b() const {
  return {k, n, b.batch_stride == 0 ? std::min(count, 1) : count};
}

MatmulProblem MatmulCall::problem(const Chip& chip) const {
  // The copy engine reads rows of any length. A thread's wide load needs one mask for all of it.
  const auto length = [&](int elements) { return chip.has_copy_engine ? 0 : elements; };
  return {.m = m,
          .n = n,
          .k = k,
          .element_bytes = bytes_of(a.data.dtype),
          .arithmetic = choose_arithmetic(a.data.dtype, options),
          .form = form,
          .count = count,
          .a_transposed = a.transposed,
          .b_transposed = b.transposed,
          .is_batch_invariant = options.batch_invariant,
          .has_prologue = !std::holds_alternative<std::monostate>(options.prologue),
          .are_factors_aligned = is_aligned(a, length(a.transposed ? m : k)) &&
                                 is_aligned(b, length(b.transposed ? k : n)),
          .is_result_aligned = is_aligned(c, c.transposed ? m : n / joined_columns),
          .a_alignment = alignment_of(a),
          .b_alignment = alignment_of(b)};
}

const char* MatmulCall::problem_with_sizes() const {
  // The smallest tiles are counted in an int32.
  constexpr double kMostResults = 0x1p39;
  constexpr int kSmallestTile = 32;
  constexpr double kMostFactors = 0x1p56;
  if (std::min({m, n, k, count}) < 0) return "a size is negative";
  if (std::max({m, n, k, count}) > kMostExtent) return "a size is within 2^16 of 2^31";
  if (n % joined_columns != 0) return "with a gate, n must be even";
  double rows = m;
  if (form == MatmulForm::batched) rows = 1.0 * count * std::max(m, kSmallestTile);
  if (form == MatmulForm::grouped) rows += 1.0 * count * kSmallestTile;
  if (rows * std::max(n, kSmallestTile) > kMostResults) return "c has over 2^39 elements";
  if (std::max(rows, 1.0 * count * n) * k > kMostFactors) return "a or b has over 2^56 elements";
  return nullptr;
}

const char* MatmulCall::problem_with_dtypes() const {
  const DType left = a.data.dtype, right = b.data.dtype;
  const bool are_float8 = is_float8(left) && is_float8(right);
  if (options.scales.a || options.scales.b) {
    if (!options.scales.a || !options.scales.b) return "a and b must both have scales, or neither";
    if (!are_float8) return "with scales, a and b must hold 8-bit floats";
  }
  if (left == tl::int8 && right == tl::int8) return nullptr;
  if (!is_float(left) || !is_float(right)) return "a and b must hold floats, or both int8";
  if (left == tl::float64 || right == tl::float64) return "it does not take float64";
  if (left != right && !are_float8) return "a and b must hold one dtype, or both 8-bit floats";
  return nullptr;
}

const char* MatmulCall::problem_with_prologue() const {
  if (std::holds_alternative<std::monostate>(options.prologue)) return nullptr;
  if (form != MatmulForm::single) return "batches and groups take no prologue";
  if (k > kMostExtent / 2) return "with a prologue, k must be below about 2^30";
  if (a.transposed || a.stride != extents_of_a().columns) return "a prologue needs a's rows dense";
  const auto* norm = std::get_if<RmsNorm>(&options.prologue);
  if (!are_floats({a.data, norm ? norm->weight : a.data})) return "a prologue takes only floats";
  // Its results are rounded to a's dtype, and these have no scale to bring them into its range.
  if (is_float8(a.data.dtype)) return "with a prologue, a cannot hold 8-bit floats";
  return nullptr;
}

Views MatmulCall::views_of_a() const {
  Views views = {view_of("a", a, extents_of_a())};
  if (const auto* norm = std::get_if<RmsNorm>(&options.prologue))
    views.push_back(View::dense("the norm's weight", norm->weight, k));
  return views;
}

Views MatmulCall::inputs() const {
  Views views = views_of_a();
  views.push_back(view_of("b", b, extents_of_b()));
  if (form == MatmulForm::grouped) views.push_back(view_of_starts("starts", starts, count));
  if (!options.scales.a) return views;
  const auto view_of_scales = [&](const char* name, const float* scales, int64_t lines) {
    const int depth = cdiv(k, BlockScales::kBlock);
    return View{name, scales, {{{lines, depth}, {depth, 1}}}};
  };
  views.push_back(view_of_scales("scales.a", options.scales.a, int64_t{m} * extents_of_a().count));
  views.push_back(view_of_scales("scales.b", options.scales.b,
                                 int64_t{cdiv(n, BlockScales::kBlock)} * extents_of_b().count));
  return views;
}

absl::Status MatmulCall::run_prologue(const Stream& stream) {
  const Prologue prologue = std::exchange(options.prologue, {});
  if (std::holds_alternative<std::monostate>(prologue)) return absl::OkStatus();
  const auto memory = stream.allocate<uint8_t>(size_t{1} * m * k * bytes_of(a.data.dtype));
  if (!memory.ok()) return memory.status();
  copies.push_back(*memory);
  const Output rows(memory->data(), a.data.dtype);
  const Input given = std::exchange(a, {rows, k}).data;
  if (const auto* norm = std::get_if<RmsNorm>(&prologue))
    return rms_norm(stream, given, norm->weight, rows, m, k, norm->epsilon);
  return gated_activation(stream, std::get<GatedActivation>(prologue).activation, given, rows, m,
                          k);
}

absl::Status MatmulCall::prepare_operands(const Stream& stream, const Chip& chip) {
  const Arithmetic arithmetic = choose_arithmetic(a.data.dtype, options);
  const bool rounds = a.data.dtype == tl::float32 && arithmetic != Arithmetic::float32;
  const auto prepare = [&](Matrix<Input>& matrix, const Extents& extents, bool along_k, int uses) {
    const std::optional<bool> transposed = choose_copy(chip, matrix, along_k, uses, arithmetic);
    if (!transposed) return absl::OkStatus();
    const absl::StatusOr<Temporary> copy =
        Temporary::make(stream, matrix.data.dtype, extents, *transposed);
    if (!copy.ok()) return copy.status();
    copies.push_back(copy->memory);
    return copy_matrix(stream, std::exchange(matrix, copy->as_input()), copy->matrix, extents,
                       rounds ? CopyRounding::to_tf32 : CopyRounding::none);
  };
  if (absl::Status status = prepare(a, extents_of_a(), false, n); !status.ok()) return status;
  int rows_each = form == MatmulForm::grouped ? m / std::max(count, 1) : m;
  // A copy may change the tiles, which must then not depend on the rows.
  if (options.batch_invariant) rows_each = 0;
  return prepare(b, extents_of_b(), true, rows_each);
}

}  // namespace kiln::kernels
