// Multiplies an address out from the top, and takes what it cannot follow for a scalar of its own.
#include "analysis/linear_address.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "ir/core/carry.h"
#include "ir/queries.h"

namespace kiln::analysis {
namespace {

using namespace ir;

constexpr int kWordBits = 32;

// Narrower integers wrap sooner.
bool counts_in_words(const Value* value) {
  return value->type.is_pointer() ||
         (value->type.is_integer() && bit_width(value->type.dtype()) >= kWordBits);
}

// For each dimension of a value, the dimension of the access that it runs along. That of an extent
// of 1 means nothing.
using Axes = Dims;

// Nothing if the reshape does more than add or drop extents of 1.
std::optional<Axes> before_reshape(const Op& reshape, const Axes& axes) {
  const Dims& from = reshape.source()->type.shape();
  const Dims& to = reshape.result()->type.shape();
  Axes source(from.size(), 0);
  for (size_t dim = 0, next = 0; dim < from.size(); ++dim) {
    if (from[dim] == 1) continue;
    while (to[next] == 1) ++next;
    if (to[next] != from[dim]) return std::nullopt;
    source[dim] = axes[next++];
  }
  return source;
}

struct Counter {
  const Value* initial;
  const Value* iteration;
  uint32_t step;
};

// If the value is a counted loop's carry to which each iteration adds one constant.
std::optional<Counter> counter_of(const Value* value) {
  const std::optional<Carry> carry = carry_of(value);
  if (!carry || carry->op->kind != OpKind::for_ || value != carry->argument()) return std::nullopt;
  const Value* next = carry->next();
  if (!next->defined_by(OpKind::add) || next->op->left() != value) return std::nullopt;
  const std::optional<int64_t> step = constant_integer(next->op->right());
  if (!step) return std::nullopt;
  return Counter{carry->initial(), carry->op->regions[0]->arguments[0],
                 static_cast<uint32_t>(*step)};
}

class Expander {
 public:
  explicit Expander(LinearAddress& sum) : sum_(sum) {}

  // Gives false if the value is not linear.
  bool add(const Value* value, uint32_t factor, const Axes& axes) {
    // Terms that share parts are walked once for each use.
    constexpr int kMostTerms = 128;
    if (++terms_ > kMostTerms) return false;
    if (const std::optional<int64_t> number = constant_integer(value)) {
      sum_.constant += factor * static_cast<uint32_t>(*number);
      return true;
    }
    if (const std::optional<Counter> counter = counter_of(value)) {
      return add(counter->initial, factor, axes) &&
             add(counter->iteration, factor * counter->step, {});
    }
    const Op* op = value->op;
    if (!op || op->operands().empty() || !std::ranges::all_of(op->operands(), counts_in_words))
      return add_whole(value, factor, axes);
    switch (op->kind) {
      case OpKind::offset:
      case OpKind::add: return add(op->left(), factor, axes) && add(op->right(), factor, axes);
      case OpKind::sub: return add(op->left(), factor, axes) && add(op->right(), -factor, axes);
      case OpKind::mul: return add_product(*op, factor, axes);
      case OpKind::splat: return add(op->source(), factor, {});
      case OpKind::cast:
      case OpKind::hint:
      case OpKind::broadcast: return add(op->source(), factor, axes);
      case OpKind::reshape: {
        const std::optional<Axes> source = before_reshape(*op, axes);
        return source && add(op->source(), factor, *source);
      }
      default: return add_whole(value, factor, axes);
    }
  }

 private:
  bool add_product(const Op& product, uint32_t factor, const Axes& axes) {
    for (const int side : {0, 1}) {
      if (const std::optional<int64_t> number = constant_integer(product.operand(side)))
        return add(product.operand(1 - side), factor * static_cast<uint32_t>(*number), axes);
    }
    return add_whole(product.result(), factor, axes);
  }

  bool add_whole(const Value* value, uint32_t factor, const Axes& axes) {
    if (element_count(value->type.shape()) == 1) {
      sum_.factors[value] += factor;
      return true;
    }
    if (!value->defined_by(OpKind::arange)) return false;
    sum_.strides[axes[0]] += factor;
    return true;
  }

  LinearAddress& sum_;
  int terms_ = 0;
};

// From the tile's first address to the one after its last, if no two places share one.
std::optional<uint64_t> span_of(const LinearAddress& tile) {
  absl::InlinedVector<std::pair<uint64_t, int>, 4> dims;
  for (size_t dim = 0; dim < tile.shape.size(); ++dim) {
    if (tile.shape[dim] > 1) dims.emplace_back(tile.strides[dim], tile.shape[dim]);
  }
  std::ranges::sort(dims);
  uint64_t span = 1;
  for (const auto& [stride, extent] : dims) {
    if (stride < span) return std::nullopt;
    span += stride * (extent - 1);
  }
  return span;
}

}  // namespace

std::optional<LinearAddress> LinearAddress::of(const Value* pointers) {
  const int rank = pointers->type.rank();
  LinearAddress sum{.shape = pointers->type.shape()};
  sum.strides.resize(rank);
  Axes axes;
  for (int dim = 0; dim < rank; ++dim) axes.push_back(dim);
  return Expander(sum).add(pointers, 1, axes) ? std::optional(std::move(sum)) : std::nullopt;
}

uint32_t LinearAddress::factor_of(const Value* scalar) const {
  const auto found = factors.find(scalar);
  return found == factors.end() ? 0 : found->second;
}

bool lie_on_one_grid(const LinearAddress& first, const LinearAddress& second) {
  const std::optional<uint64_t> span = span_of(first);
  if (!span || first.shape != second.shape || first.strides != second.strides) return false;
  // The lowest of these bits divides the distance between the tiles.
  uint32_t steps = first.constant - second.constant;
  for (const auto& [one, other] : {std::pair(&first, &second), std::pair(&second, &first)}) {
    for (const auto& [scalar, factor] : one->factors) {
      // Bases in other places need not be a whole number of elements apart.
      const bool cancels = is_computed_once(scalar);
      if (scalar->type.is_pointer() && (!cancels || other->factor_of(scalar) != factor))
        return false;
      steps |= cancels ? factor - other->factor_of(scalar) : factor;
    }
  }
  return *span <= uint64_t{1} << std::countr_zero(steps);
}

bool are_apart(const LinearAddress& ahead, const LinearAddress& behind, const Op* loop,
               int iterations) {
  const Value* number = loop->regions[0]->arguments[0];
  const auto changes_otherwise = [&](const auto& term) {
    return term.first != number && is_defined_inside(term.first, loop);
  };
  return ahead.factors == behind.factors &&
         std::ranges::none_of(ahead.factors, changes_otherwise) &&
         ahead.constant + ahead.factor_of(number) * iterations != behind.constant;
}

}  // namespace kiln::analysis
