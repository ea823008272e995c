// Tests each element against the promise, and names the first that breaks it.
#include "sim/interpreter/promises.h"

#include <string>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

namespace kiln::sim::interpreter {
namespace {

using ir::Dims;

// `problem` takes an element's row-major index and its coordinates.
template <class Problem>
absl::Status check_each(const Dims& shape, Problem problem) {
  Dims coordinates(shape.size(), 0);
  const int64_t count = ir::element_count(shape);
  for (int at = 0; at < count; ++at, advance(coordinates, shape)) {
    const std::string text = problem(at, coordinates);
    if (text.empty()) continue;
    const std::string subject =
        shape.empty() ? "the value"
                      : absl::StrCat("element [", absl::StrJoin(coordinates, ", "), "]");
    return absl::FailedPreconditionError(absl::StrCat(subject, " ", text));
  }
  return absl::OkStatus();
}

absl::Status check_hint(const ir::HintAttr& hint, ir::Type type, const Cells& cells) {
  const DType dtype = type.is_pointer() ? DType::uint64 : type.dtype();
  const uint64_t unit = type.is_pointer() ? ir::byte_width(type.dtype()) : 1;
  return check_each(type.shape(), [&](int at, const Dims& coordinates) -> std::string {
    bool continues_a_run = false;
    uint32_t starts_runs = 0;  // a bit for each dimension along which it is first of several
    int stride = 1;
    for (int dim : ir::row_major_order(type.rank())) {
      const auto is_inside_group = [&](const Dims& sizes) {
        return !sizes.empty() && coordinates[dim] % sizes[dim] != 0;
      };
      const auto step_to = [&](int next) {
        return ir::truncate_bits(dtype, cells[next].bits - cells[next - stride].bits);
      };
      const bool has_predecessor = coordinates[dim] > 0 && step_to(at) == unit;
      const bool has_successor =
          coordinates[dim] + 1 < type.shape()[dim] && step_to(at + stride) == unit;
      continues_a_run |= has_predecessor;
      if (has_successor && !has_predecessor) starts_runs |= 1U << dim;
      if (coordinates[dim] > 0) {
        const uint64_t step = step_to(at);
        if (step != unit && is_inside_group(hint.contiguity)) {
          return absl::StrCat("does not follow its neighbour along dimension ", dim,
                              ", as max_contiguous promised");
        }
        if (step != 0 && is_inside_group(hint.constancy)) {
          return absl::StrCat("differs from its neighbour along dimension ", dim,
                              ", against what max_constancy promised");
        }
      }
      stride *= type.shape()[dim];
    }
    const int64_t number = ir::decode_integer(dtype, cells[at].bits);
    for (int dim = 0; dim < std::ssize(hint.multiple_of); ++dim) {
      const int divisor = hint.multiple_of[dim];
      const bool is_promised = !continues_a_run || (starts_runs >> dim & 1) != 0;
      if (!is_promised || number % divisor == 0) continue;
      return absl::StrCat("is ", number, ", but multiple_of promised a multiple of ", divisor);
    }
    return "";
  });
}

absl::Status check_gather(const ir::Op& op, const Cells& indices) {
  const int extent = op.source()->type.shape()[op.attr<ir::AxisAttr>().axis];
  const ir::Type type = op.indices()->type;
  return check_each(type.shape(), [&](int at, const Dims& /*coordinates*/) -> std::string {
    const int64_t index = ir::decode_integer(type.dtype(), indices[at].bits);
    if (index >= 0 && index < extent) return "";
    return absl::StrCat("of the indices is ", index, ", outside an extent of ", extent);
  });
}

// A count that does not fit is stopped at the largest one, or wraps if the kernel is Triton's.
absl::Status check_iterations(const ir::Op& loop, Frame& frame) {
  const ir::Value* iterations = loop.trip_count();
  const int64_t count = frame.integer(iterations);
  const bool has_wrapped = count < 0 && loop.attr<ir::LoopAttr>().may_be_too_long;
  if (iterations->type.dtype() != DType::int32 || (count < INT32_MAX && !has_wrapped))
    return absl::OkStatus();
  return absl::OutOfRangeError(
      "a range that counts in int32 makes fewer than 2^31 - 1 iterations: widen a bound with "
      ".to(tl::int64)");
}

}  // namespace

absl::Status check_promises(const ir::Op& op, Frame& frame) {
  switch (op.kind) {
    case ir::OpKind::for_: return check_iterations(op, frame);
    case ir::OpKind::hint:
      if (op.attr<ir::HintAttr>().is_unchecked) return absl::OkStatus();
      return check_hint(op.attr<ir::HintAttr>(), op.result()->type, frame[op.source()]);
    case ir::OpKind::gather: return check_gather(op, frame[op.indices()]);
    case ir::OpKind::trap:
      return frame.integer(op.condition()) == 0 ? absl::OkStatus()
                                                : absl::AbortedError("its condition is true");
    case ir::OpKind::assume:
      return check_each(op.condition()->type.shape(), [&](int at, const Dims& /*coordinates*/) {
        return frame[op.condition()][at].bits != 0 ? "" : "is false";
      });
    default: return absl::OkStatus();
  }
}

}  // namespace kiln::sim::interpreter
