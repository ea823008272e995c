// Evaluates single elements of a tile of pointers, with several stand-ins for what is unknown.
#include "analysis/address_steps.h"

#include <algorithm>

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include "ir/core/carry.h"
#include "ir/core/scalar.h"
#include "ir/layout/layout.h"
#include "ir/queries.h"

namespace kiln::analysis {
namespace {

using namespace ir;

// The element that a reshape from `from` puts at `at` of `to`.
Dims before_reshape(const Dims& at, const Dims& to, const Dims& from) {
  int64_t index = 0;
  for (int dim = 0; dim < std::ssize(to); ++dim) index = index * to[dim] + at[dim];
  Dims source(from.size());
  for (int dim = std::ssize(from) - 1; dim >= 0; --dim) {
    source[dim] = static_cast<int>(index % from[dim]);
    index /= from[dim];
  }
  return source;
}

class Sampler {
 public:
  using StandIn = absl::FunctionRef<uint64_t(const Value* unknown_scalar)>;

  explicit Sampler(StandIn stand_in) : stand_in_(stand_in) {}

  std::optional<AddressSteps> steps_of(const Value* pointers) {
    const Cover cover(pointers->type.shape());
    const uint64_t origin = element(pointers, cover.coordinates(0));
    AddressSteps steps;
    for (int bit = 0; bit < cover.bits(); ++bit) {
      steps.push_back(
          static_cast<int64_t>(element(pointers, cover.coordinates(1U << bit)) - origin));
    }
    return has_failed_ ? std::nullopt : std::optional(steps);
  }

 private:
  uint64_t element(const Value* value, const Dims& at) {
    // Bounds the recursion, and the time for an address that is made of random numbers.
    constexpr int kMostEvaluations = 2048;
    if (const auto found = known_.find({value, at}); found != known_.end()) return found->second;
    has_failed_ |= ++evaluations_ > kMostEvaluations;
    const uint64_t bits = has_failed_ ? 0 : evaluate(value, at);
    return known_[{value, at}] = bits;
  }

  uint64_t evaluate(const Value* value, const Dims& at) {
    const std::optional<Carry> carry = carry_of(value);
    if (carry && carry->op->is_loop()) return element(carry->initial(), at);
    const Op* op = value->op;
    if (!op) return value->argument_of->parent ? 0 : unknown(value);
    switch (op->kind) {
      case OpKind::constant: return op->attr<ConstantAttr>().bits;
      case OpKind::program_id: return 0;
      case OpKind::arange: return at[0];
      case OpKind::splat: return element(op->source(), {});
      case OpKind::hint: return element(op->source(), at);
      case OpKind::broadcast:
      case OpKind::reshape:
      case OpKind::permute: return element(op->source(), position_in_source(*op, at));
      default: break;
    }
    // One stand-in over another would be 1.
    const bool is_unknown_quotient =
        op->kind == OpKind::div && value->type.is_scalar() && !constant_bits(op->right());
    if (!is_elementwise(op->kind) || is_unknown_quotient) return unknown(value);
    absl::InlinedVector<uint64_t, 3> operands;
    for (const Value* operand : op->operands()) operands.push_back(element(operand, at));
    return evaluate_scalar(*op, operands);
  }

  static Dims position_in_source(const Op& op, const Dims& at) {
    const Dims& shape = op.source()->type.shape();
    if (op.kind == OpKind::reshape) return before_reshape(at, op.result()->type.shape(), shape);
    Dims source = at;
    for (int dim = 0; dim < std::ssize(at); ++dim) {
      if (op.kind == OpKind::permute) source[op.attr<OrderAttr>().order[dim]] = at[dim];
      if (op.kind == OpKind::broadcast && shape[dim] == 1) source[dim] = 0;
    }
    return source;
  }

  uint64_t unknown(const Value* value) {
    has_failed_ |= value->type.is_distributed();
    if (has_failed_ || value->type.is_pointer()) return 0;
    return truncate_bits(value->type.dtype(), stand_in_(value));
  }

  StandIn stand_in_;
  bool has_failed_ = false;
  int evaluations_ = 0;
  absl::flat_hash_map<std::pair<const Value*, Dims>, uint64_t> known_;
};

}  // namespace

std::optional<AddressSteps> sample_address_steps(const Value* pointers,
                                                 const IndexAnalysis& indices) {
  // As an extent, either is longer than a tile, and as a stride neither makes an index overflow.
  constexpr uint64_t kOneUnknown = 1 << 14, kAnother = 3 << 13;
  constexpr uint64_t kShortStride = 3;
  constexpr int kRoundNumber = 16;
  const auto sample = [&](Sampler::StandIn stand_in) {
    return Sampler(stand_in).steps_of(pointers);
  };
  std::optional<AddressSteps> steps = sample([](const Value*) { return kOneUnknown; });
  if (!steps) return std::nullopt;
  // Beside a dimension that is known to be dense, a stride that is an argument is the longer.
  const bool has_dense_dimension =
      std::ranges::count(*steps, byte_width(pointers->type.dtype())) != 0;
  if (has_dense_dimension || steps == sample([](const Value*) { return kAnother; })) return steps;
  // A stride is a multiple of those within it, so one that is no round number is likely the
  // shorter.
  const auto by_roundness = [&](const Value* scalar) {
    const IndexFacts* facts = indices.find(scalar);
    return facts && facts->divisor < kRoundNumber ? kShortStride : kOneUnknown;
  };
  std::optional<AddressSteps> guessed = sample(by_roundness);
  const bool has_both =
      guessed != steps && guessed != sample([](const Value*) { return kShortStride; });
  return has_both ? guessed : std::nullopt;
}

}  // namespace kiln::analysis
