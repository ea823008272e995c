// The transfer functions of index analysis. They hold for negative values and under wrapping, with
// one assumption: a signed offset of 32 or 64 bits that is added to a pointer has not wrapped.
#include "analysis/index_facts.h"

#include <algorithm>
#include <bit>

namespace kiln::analysis {
namespace {

using namespace ir;
using Operands = std::span<const IndexFacts* const>;
__extension__ using Wide = __int128;

int64_t divisor_of(int64_t number) { return lowest_bit(number | kMaxDivisor); }
int unit_of(Type type) { return type.is_pointer() ? byte_width(type.dtype()) : 1; }
int whole(int extent) { return 1 << ceil_log2(extent); }

// The smallest range that holds `values`, or the type's whole range if they could wrap.
Range hull(Type type, std::initializer_list<Wide> values) {
  const Range limits = Range::of(type);
  const Wide lowest = is_signed(type.dtype()) ? limits.low : 0;
  const auto [low, high] = std::minmax(values);
  if (low < lowest || high > limits.high) return limits;
  return {static_cast<int64_t>(low), static_cast<int64_t>(high)};
}

Range result_range(const Op& op, const Range& left, const Range& right) {
  const Type type = op.result()->type;
  const Range any = Range::of(type);
  if (!type.is_integer() || !op.source()->type.is_integer()) return any;
  if (left == Range() || right == Range()) return any;
  const Wide a = left.low;
  const Wide b = left.high;
  const Wide c = right.low;
  const Wide d = right.high;
  switch (op.kind) {
    case OpKind::cast: return type.is_boolean() ? any : hull(type, {a, b});
    case OpKind::add: return hull(type, {a + c, b + d});
    case OpKind::sub: return hull(type, {a - d, b - c});
    case OpKind::mul: return hull(type, {a * c, a * d, b * c, b * d});
    case OpKind::div: return c > 0 ? hull(type, {a / c, a / d, b / c, b / d}) : any;
    case OpKind::rem:
      return c > 0 ? hull(type, {std::clamp<Wide>(a, 1 - d, 0), std::clamp<Wide>(b, 0, d - 1)})
                   : any;
    case OpKind::min: return hull(type, {std::min(a, c), std::min(b, d)});
    case OpKind::max: return hull(type, {std::max(a, c), std::max(b, d)});
    case OpKind::bit_and:
      if (a >= 0 || c >= 0) return hull(type, {0, c >= 0 ? d : b});
      return any;
    case OpKind::shr:
      if (c != d || c < 0 || c >= bit_width(type.dtype())) return any;
      return hull(type, {a >> c, b >> c});
    default: return any;
  }
}

// The longest groups along `dim` that count up from a multiple of their own length. Such a group
// cannot straddle zero, the point where the dtype wraps, or any multiple of a larger power of two.
int aligned_run(const IndexFacts& facts, int dim) {
  return static_cast<int>(std::min<int64_t>(facts.axes[dim].contiguity, facts.axes[dim].divisor));
}

// The same facts about the same numbers in a wider type, where a wrap would be a jump.
IndexFacts widened(IndexFacts facts, Type type) {
  const Range limits = Range::of(type);
  if (facts.range.low > limits.low || facts.range.high < limits.high) return facts;
  const int64_t period =
      int64_t{1} << std::min(bit_width(type.dtype()) - (is_signed(type.dtype()) ? 1 : 0), 30);
  for (int dim = 0; dim < std::ssize(facts.axes); ++dim) {
    const int run = static_cast<int>(std::min<int64_t>(aligned_run(facts, dim), period));
    facts.axes[dim].divisor = facts.divisor_at(dim, run);
    facts.axes[dim].contiguity = run;
  }
  return facts;
}

// Sets the contiguity along `dim`, for a result whose groups start at sums or choices of these.
void set_run(IndexFacts& result, int dim, int run, const IndexFacts& left,
             const IndexFacts& right) {
  result.axes[dim].contiguity = run;
  result.axes[dim].divisor = std::min(left.divisor_at(dim, run), right.divisor_at(dim, run));
}

void add(IndexFacts& result, const IndexFacts& left, const IndexFacts& right, bool commutes) {
  result.divisor = std::min(left.divisor, right.divisor);
  for (int dim = 0; dim < std::ssize(result.axes); ++dim) {
    int run = std::min(left.axes[dim].contiguity, right.axes[dim].constancy);
    if (commutes)
      run = std::max(run, std::min(left.axes[dim].constancy, right.axes[dim].contiguity));
    set_run(result, dim, run, left, right);
  }
}

// The groups in which `counter` counts up without passing a multiple of `bound`, which is constant.
int run_within(const IndexFacts& counter, const IndexFacts& bound, int dim, int64_t multiple) {
  return static_cast<int>(
      std::min<int64_t>({aligned_run(counter, dim), bound.axes[dim].constancy, multiple}));
}

void keep_constant(IndexFacts& result, const IndexFacts& counter, const IndexFacts& bound,
                   int64_t multiple) {
  for (int dim = 0; dim < std::ssize(result.axes); ++dim) {
    int& constancy = result.axes[dim].constancy;
    constancy = std::max(constancy, run_within(counter, bound, dim, multiple));
  }
}

void keep_counting(IndexFacts& result, const IndexFacts& counter, const IndexFacts& bound,
                   int64_t multiple) {
  for (int dim = 0; dim < std::ssize(result.axes); ++dim) {
    const int run = run_within(counter, bound, dim, multiple);
    result.axes[dim].contiguity = run;
    result.axes[dim].divisor = std::min(counter.divisor_at(dim, run), multiple);
  }
}

void transfer_integer(const Op& op, const IndexFacts& left, const IndexFacts& right,
                      IndexFacts& result) {
  const Type type = op.left()->type;
  const int width = type.is_pointer() ? 64 : bit_width(type.dtype());
  // Half of the period: a group this long straddles neither a signed nor an unsigned wrap.
  const int64_t longest = int64_t{1} << std::min(width - 1, 30);
  const int64_t multiple = std::min(right.divisor, longest);
  const int64_t number = right.range.low == right.range.high ? right.range.low : -1;
  // Truncating division rounds a negative group in two directions.
  const bool divides_evenly =
      left.range.low >= 0 && (right.range.low > 0 || right.divisor < kMaxDivisor);
  const int shift =
      number >= 0 && number < width ? static_cast<int>(std::min<int64_t>(number, 30)) : -1;
  switch (op.kind) {
    case OpKind::add: return add(result, left, right, true);
    case OpKind::sub: return add(result, left, right, false);
    case OpKind::offset: {
      const Type count = op.right()->type;
      const bool cannot_wrap = is_signed(count.dtype()) && bit_width(count.dtype()) >= 32;
      return add(result, left, cannot_wrap ? right : widened(right, count), true);
    }
    case OpKind::mul: result.divisor = std::min(left.divisor * right.divisor, kMaxDivisor); return;
    case OpKind::shl:
      if (shift >= 0) result.divisor = std::min(left.divisor << shift, kMaxDivisor);
      return;
    case OpKind::shr:
      if (shift < 0) return;
      result.divisor = std::max(left.divisor >> shift, int64_t{1});
      return keep_constant(result, left, right, int64_t{1} << shift);
    case OpKind::div:
      if (number > 0 && left.divisor % number == 0) result.divisor = left.divisor / number;
      if (divides_evenly) keep_constant(result, left, right, multiple);
      return;
    case OpKind::rem:
      result.divisor = std::min(left.divisor, right.divisor);
      if (divides_evenly) keep_counting(result, left, right, multiple);
      return;
    case OpKind::bit_and:
      result.divisor = std::max(left.divisor, right.divisor);
      if (number > 0) keep_counting(result, left, right, std::min(divisor_of(~number), longest));
      return;
    case OpKind::compare:
      switch (op.attr<CompareAttr>().predicate) {
        case Predicate::lt:
        case Predicate::ge: return keep_constant(result, left, right, multiple);
        case Predicate::gt:
        case Predicate::le:
          return keep_constant(result, right, left, std::min(left.divisor, longest));
        default: return;
      }
    // These keep the low zero bits that their operands share.
    case OpKind::min:
    case OpKind::max:
    case OpKind::neg:
    case OpKind::abs:
    case OpKind::bit_or:
    case OpKind::bit_xor: result.divisor = std::min(left.divisor, right.divisor); return;
    default: return;
  }
}

IndexFacts transfer_elementwise(const Op& op, Operands operands) {
  const Type type = op.result()->type;
  const Type source = op.source()->type;
  IndexFacts result = IndexFacts::unknown(type);
  for (int dim = 0; dim < type.rank(); ++dim) {
    int& constancy = result.axes[dim].constancy = whole(type.shape()[dim]);
    for (const IndexFacts* operand : operands) {
      constancy = std::min(constancy, operand->axes[dim].constancy);
    }
  }
  const IndexFacts& left = *operands.front();
  const IndexFacts& right = *operands.back();
  if (op.kind == OpKind::bitcast && (source.is_pointer() || type.is_pointer())) {
    if (source.is_pointer() && type.is_pointer() && unit_of(source) == unit_of(type)) return left;
    // An address keeps its alignment in bytes.
    if (!source.is_float())
      result.divisor =
          std::clamp<int64_t>(left.divisor * unit_of(source) / unit_of(type), 1, kMaxDivisor);
    return result;
  }
  if (op.kind == OpKind::load || op.kind == OpKind::bitcast || source.is_float() ||
      type.is_float()) {
    return result;
  }
  if (op.kind == OpKind::select) {
    const IndexFacts either = operands[1]->meet(right);
    result.divisor = either.divisor;
    result.range = either.range;
    for (int dim = 0; dim < type.rank(); ++dim) {
      const int run = std::min(either.axes[dim].contiguity, left.axes[dim].constancy);
      set_run(result, dim, run, either, either);
    }
    return result;
  }
  if (op.kind != OpKind::cast) {
    transfer_integer(op, left, right, result);
  } else if (!type.is_boolean()) {
    result = bit_width(type.dtype()) > bit_width(source.dtype()) ? widened(left, source) : left;
  }
  result.range = result_range(op, left.range, right.range);
  return result;
}

// Dimensions that a reshape leaves whole keep their facts, and the innermost keeps what it can.
IndexFacts transfer_reshape(const Dims& from, const Dims& to, const IndexFacts& source) {
  IndexFacts result = source;
  result.axes.assign(to.size(), {});
  int old_dim = std::ssize(from) - 1;
  for (int dim = std::ssize(to) - 1; dim >= 0; --dim) {
    if (to[dim] == 1) continue;
    while (from[old_dim] == 1) --old_dim;
    AxisFacts& axis = result.axes[dim] = source.axes[old_dim];
    if (from[old_dim] != to[dim]) {
      const int shared = lowest_bit(from[old_dim] | to[dim]);
      axis.constancy = std::min(axis.constancy, shared);
      axis.contiguity = std::min(axis.contiguity, shared);
      axis.divisor = source.divisor_at(old_dim, axis.contiguity);
      break;
    }
    --old_dim;
  }
  return result;
}

// Whether every element is a run of its own, or equals one that is.
bool has_no_runs(const IndexFacts& facts, const Dims& shape) {
  if (facts.divisor > 1) return true;
  for (int dim = 0; dim < std::ssize(shape); ++dim) {
    const int constancy = facts.axes[dim].constancy;
    const bool comes_in_pairs = constancy > 1 && shape[dim] % 2 == 0;
    if (constancy < shape[dim] && !comes_in_pairs) return false;
  }
  return true;
}

IndexFacts transfer_hint(const HintAttr& hint, Type type, IndexFacts facts) {
  // Groups of another size start at multiples of their lowest bit, unless there is only one.
  const auto group = [&](const Dims& sizes, int dim) {
    if (sizes.empty()) return 1;
    return sizes[dim] >= type.shape()[dim] ? whole(type.shape()[dim])
                                           : static_cast<int>(lowest_bit(sizes[dim]));
  };
  if (hint.is_non_negative) facts.range.low = std::max<int64_t>(facts.range.low, 0);
  bool has_known_runs = false;
  for (int dim = 0; dim < type.rank(); ++dim) {
    AxisFacts& axis = facts.axes[dim];
    axis.contiguity = std::max(axis.contiguity, group(hint.contiguity, dim));
    axis.constancy = std::max(axis.constancy, group(hint.constancy, dim));
    has_known_runs |= axis.contiguity > 1 && type.shape()[dim] > 1;
  }
  // Triton's hints are about the runs that a compiler can see, and Kiln's about those that are
  // there.
  const bool holds_for_all =
      !has_known_runs && (hint.is_unchecked || has_no_runs(facts, type.shape()));
  for (int dim = 0; dim < std::ssize(hint.multiple_of); ++dim) {
    const int64_t divisor = std::max<int64_t>(divisor_of(hint.multiple_of[dim]) / unit_of(type), 1);
    if (holds_for_all) {
      facts.divisor = std::max(facts.divisor, divisor);
      continue;
    }
    // A run may be longer than the groups that are known, which then start inside it.
    AxisFacts& axis = facts.axes[dim];
    axis.divisor = std::max(axis.divisor, std::min<int64_t>(divisor, axis.contiguity));
  }
  return facts;
}

IndexFacts transfer_unnormalised(const Op& op, Operands operands) {
  const Type type = op.result()->type;
  IndexFacts result = IndexFacts::unknown(type);
  if (is_elementwise(op.kind) || op.kind == OpKind::load) return transfer_elementwise(op, operands);
  switch (op.kind) {
    case OpKind::constant:
      if (type.is_integer()) {
        const int64_t number = decode_integer(type.dtype(), op.attr<ConstantAttr>().bits);
        result.divisor = divisor_of(number);
        result.range = hull(type, {number});
      }
      return result;
    case OpKind::nth_program:
    case OpKind::program_id: result.range.low = 0; return result;
    case OpKind::num_programs: result.range.low = 1; return result;
    case OpKind::arange:
      result.axes[0] = {.contiguity = whole(type.shape()[0]), .divisor = kMaxDivisor};
      result.range = {0, type.shape()[0] - 1};
      return result;
    case OpKind::splat:
    case OpKind::broadcast:
      result = *operands[0];
      result.axes.resize(type.rank());
      for (int dim = 0; dim < type.rank(); ++dim) {
        const bool stretched = op.kind == OpKind::splat || op.source()->type.shape()[dim] == 1;
        if (stretched) result.axes[dim] = {.constancy = whole(type.shape()[dim])};
      }
      return result;
    case OpKind::reshape:
      return transfer_reshape(op.source()->type.shape(), type.shape(), *operands[0]);
    case OpKind::permute:
      result = *operands[0];
      for (int dim = 0; dim < type.rank(); ++dim) {
        result.axes[dim] = operands[0]->axes[op.attr<OrderAttr>().order[dim]];
      }
      return result;
    case OpKind::hint: return transfer_hint(op.attr<HintAttr>(), type, *operands[0]);
    case OpKind::convert_layout: return *operands[0];
    default: return result;
  }
}

}  // namespace

Range Range::of(Type type) {
  if (!type.is_integer() || bit_width(type.dtype()) == 64) return {};
  const int64_t count = int64_t{1} << bit_width(type.dtype());
  return is_signed(type.dtype()) ? Range{-count / 2, count / 2 - 1} : Range{0, count - 1};
}

IndexFacts IndexFacts::unknown(Type type) {
  IndexFacts facts{.range = Range::of(type)};
  facts.axes.resize(type.rank());
  return facts;
}

int64_t IndexFacts::divisor_at(int dim, int group) const {
  const AxisFacts& axis = axes[dim];
  const int64_t along =
      group >= axis.contiguity ? axis.divisor : std::min<int64_t>(axis.divisor, group);
  return std::max(along, divisor);
}

IndexFacts IndexFacts::meet(const IndexFacts& other) const {
  IndexFacts result = *this;
  result.divisor = std::min(divisor, other.divisor);
  result.range = {std::min(range.low, other.range.low), std::max(range.high, other.range.high)};
  for (int dim = 0; dim < std::ssize(axes); ++dim) {
    result.axes[dim].constancy = std::min(axes[dim].constancy, other.axes[dim].constancy);
    set_run(result, dim, std::min(axes[dim].contiguity, other.axes[dim].contiguity), *this, other);
  }
  return result;
}

IndexFacts transfer(const Op& op, Operands operands) {
  IndexFacts result = transfer_unnormalised(op, operands);
  // Where groups have one element, what divides their first values divides all, and the reverse.
  for (const AxisFacts& axis : result.axes) {
    if (axis.contiguity == 1) result.divisor = std::max(result.divisor, axis.divisor);
  }
  for (AxisFacts& axis : result.axes) axis.divisor = std::max(axis.divisor, result.divisor);
  return result;
}

}  // namespace kiln::analysis
