// Compares int64 indices in int32, where each side is one scalar plus small numbers.
//
//   start + arange(0, 64) < length      =>      arange(0, 64) < int32(clamp(length - start))
//
// The 64-bit work is then done once, and not for each element. Legal when neither sum can wrap:
// the clamp lies beyond all of the small numbers, so it changes no outcome.
#include <algorithm>
#include <optional>

#include "analysis/index_analysis.h"
#include "ir/core/builder.h"
#include "ir/queries.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

// Powers of two, so that a clamped number keeps its divisors.
constexpr int64_t kSmall = int64_t{1} << 24;
constexpr int64_t kClamp = int64_t{1} << 30;
constexpr int64_t kLarge = int64_t{1} << 56;
constexpr int64_t kHuge = int64_t{1} << 62;
// So that the sums of a side's parts stay well within the next of those bounds.
constexpr int kMostOps = 16;

// A tile as the sum of these, each spread out to its shape.
struct Side {
  Values scalars;
  Values small_tiles;
};

class Narrower {
 public:
  explicit Narrower(Function& function) : function_(function), indices_(function) {}

  void narrow(Op* comparison) const {
    const std::optional<Side> left = read(comparison->left());
    const std::optional<Side> right = read(comparison->right());
    if (!left || !right) return;
    // One bound may be any number, since it can be clamped by itself.
    if (!is_bounded(*left) && !(is_lone(*left) && is_bounded(*right))) return;
    if (!is_bounded(*right) && !is_lone(*right)) return;

    Builder builder = Builder::before(function_, comparison);
    Value* distance = builder.value(OpKind::sub, {sum_of(builder, *right), sum_of(builder, *left)});
    Value* shift = builder.broadcast(builder.cast(clamp(builder, distance, kClamp), DType::int32),
                                     comparison->result()->type.shape());
    Value* narrow_left = small_part(builder, comparison->left(), *left);
    Value* narrow_right = small_part(builder, comparison->right(), *right);
    // The shift joins a side that has no tile of its own, if there is one.
    if (left->small_tiles.empty()) {
      narrow_left = builder.value(OpKind::neg, {shift});
    } else {
      narrow_right = builder.value(OpKind::add, {narrow_right, shift});
    }
    comparison->set_operand(Op::kLeft, narrow_left);
    comparison->set_operand(Op::kLeft + 1, narrow_right);
  }

 private:
  static bool is_followed(const Value* tile) {
    return tile->defined_by(OpKind::add) || tile->defined_by(OpKind::broadcast) ||
           tile->defined_by(OpKind::reshape);
  }

  static Value* clamp(Builder& builder, Value* scalar, int64_t bound) {
    Value* low = builder.value(OpKind::max, {scalar, builder.integer(scalar->type, -bound)});
    return builder.value(OpKind::min, {low, builder.integer(scalar->type, bound)});
  }

  bool is_within(const Value* value, int64_t bound) const {
    return indices_[value].range.low >= -bound && indices_[value].range.high <= bound;
  }

  bool is_bounded(const Side& side) const {
    return std::ranges::all_of(side.scalars,
                               [&](const Value* it) { return is_within(it, kLarge); });
  }

  static bool is_lone(const Side& side) {
    return side.scalars.size() == 1 && side.small_tiles.empty();
  }

  std::optional<Side> read(Value* whole) const {
    Side side;
    Values pending = {whole};
    for (int ops = 0; !pending.empty(); ++ops) {
      Value* value = pending.back();
      pending.pop_back();
      if (ops == kMostOps) return std::nullopt;
      if (value->type.is_scalar()) {
        side.scalars.push_back(value);
      } else if (value->defined_by(OpKind::splat) || is_followed(value)) {
        pending.insert(pending.end(), value->op->operands().begin(), value->op->operands().end());
      } else if (is_within(value, kSmall)) {
        side.small_tiles.push_back(value);
      } else {
        return std::nullopt;
      }
    }
    return side;
  }

  Value* sum_of(Builder& builder, const Side& side) const {
    Value* sum = builder.integer(Type::tile(DType::int64), 0);
    for (Value* scalar : side.scalars) sum = builder.value(OpKind::add, {sum, scalar});
    return is_bounded(side) ? sum : clamp(builder, sum, kHuge);
  }

  // `tile` less its scalars.
  static Value* small_part(Builder& builder, Value* tile, const Side& side) {
    const Type type = Type::tile(DType::int32, tile->type.shape());
    if (std::ranges::count(side.small_tiles, tile) != 0) return builder.cast(tile, DType::int32);
    if (tile->type.is_scalar() || !is_followed(tile)) return builder.integer(type, 0);
    Values operands;
    for (Value* operand : tile->op->operands())
      operands.push_back(small_part(builder, operand, side));
    return builder.value(tile->op->kind, operands, type);
  }

  Function& function_;
  const IndexAnalysis indices_;
};

// An access tests its mask once for each vector, which is cheaper than the clamp.
bool selects_in_a_matrix(const Value* mask, int depth = 0) {
  return depth < kMostOps / 2 && std::ranges::any_of(
                                     mask->uses,
                                     [&](const Use& use) {
                                       const Op* user = use.user;
                                       if (user->kind == OpKind::select)
                                         return user->result()->type.rank() > 1;
                                       return is_pure(user) && user->results.size() == 1 &&
                                              user->result()->type.is_boolean() &&
                                              selects_in_a_matrix(user->result(), depth + 1);
                                     });
}

}  // namespace

absl::Status narrow_comparisons(Function& function, const Target& /*target*/) {
  std::vector<Op*> comparisons = find_ops(function.body(), OpKind::compare);
  std::erase_if(comparisons, [](const Op* op) {
    const Type type = op->left()->type;
    return !type.is_distributed() || !type.is_integer() || type.dtype() != DType::int64 ||
           !selects_in_a_matrix(op->result());
  });
  if (comparisons.empty()) return absl::OkStatus();
  const Narrower narrower(function);
  for (Op* comparison : comparisons) narrower.narrow(comparison);
  return absl::OkStatus();
}

}  // namespace kiln::passes
