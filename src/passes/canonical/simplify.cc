// Folds constants and identities, does on a scalar what would be done on a splat, merges equal ops
// and removes dead ones. It keeps layouts, so it runs at every level.
//
//   splat(a) * splat(1) + splat(b)     =>     splat(a + b)
#include <algorithm>
#include <ranges>
#include <tuple>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "ir/core/builder.h"
#include "ir/core/carry.h"
#include "ir/core/scalar.h"
#include "ir/queries.h"
#include "passes/passes.h"
#include "passes/slice.h"

namespace kiln::passes {
namespace {

using namespace ir;

bool is_all_ones(const Value* value) {
  return value->type.is_integer() &&
         constant_bits(value) == truncate_bits(value->type.dtype(), ~uint64_t{0});
}

// Float identities are left to LLVM, which knows their signed zeros and NaNs.
Value* fold_identity(const Op* op) {
  Value* left = op->left();
  Value* right = op->operand(-1);
  const bool commutes = op->kind == OpKind::add || op->kind == OpKind::mul ||
                        op->kind == OpKind::bit_and || op->kind == OpKind::bit_or;
  if (commutes && constant_integer(left)) std::swap(left, right);
  const std::optional<int64_t> number = constant_integer(right);
  switch (op->kind) {
    case OpKind::add:
    case OpKind::sub:
    case OpKind::shl:
    case OpKind::shr:
    case OpKind::bit_xor:
    case OpKind::offset: return number == 0 ? left : nullptr;
    case OpKind::div: return number == 1 ? left : nullptr;
    case OpKind::mul: return number == 1 ? left : (number == 0 ? right : nullptr);
    case OpKind::bit_and: return is_all_ones(right) ? left : (number == 0 ? right : nullptr);
    case OpKind::bit_or: return number == 0 ? left : (is_all_ones(right) ? right : nullptr);
    case OpKind::select:
      if (const auto truth = constant_bits(left)) return op->operand(*truth != 0 ? 1 : 2);
      return op->if_true() == right ? right : nullptr;
    case OpKind::cast:
    case OpKind::bitcast: return left->type == op->result()->type ? left : nullptr;
    default: return nullptr;
  }
}

// A sum of floats that the program does not read back tells it nothing of other programs. An
// integer's update may follow a spin on a relaxed load, and be there only for its ordering.
void drop_needless_acquire(Op* atomic) {
  auto& attr = atomic->attr<AtomicAttr>();
  if (attr.kind != AtomicKind::add || !atomic->result()->type.is_float() ||
      !atomic->result()->uses.empty()) {
    return;
  }
  attr.ordering = releases(attr.ordering) ? Ordering::release : Ordering::relaxed;
}

// Adding zero is how kernels spell an atomic load, which does not queue behind others' updates.
void load_in_place_of_adding_zero(Op* atomic) {
  auto& attr = atomic->attr<AtomicAttr>();
  const Value* added = atomic->stored_value();
  if (attr.kind == AtomicKind::add && !releases(attr.ordering) && added->type.is_scalar() &&
      constant_integer(added) == 0) {
    attr.kind = AtomicKind::load;
  }
}

class Simplifier {
 public:
  explicit Simplifier(Function& function) : function_(function) {}

  // Gives whether anything changed.
  bool run() {
    simplify_region(function_.body());
    return changed_;
  }

 private:
  using Key = std::tuple<OpKind, Values, Type, uint64_t>;

  void simplify_region(const Region& region) {
    const size_t outer_count = visible_order_.size();
    for (Op* op = region.first; op;) {
      Op* previous = op->previous;
      simplify_op(op);
      const bool is_erased = op->parent == nullptr;
      // What replaced the op stands in its place, and may simplify further.
      Op* replacement = previous ? previous->next : region.first;
      op = is_erased ? replacement : op->next;
    }
    for (; visible_order_.size() > outer_count; visible_order_.pop_back()) {
      visible_[key_of(visible_order_.back())].pop_back();
    }
  }

  void simplify_op(Op* op) {
    if (has_carries(op) && inline_known_control(op)) return;
    for (const Region* region : op->regions) simplify_region(*region);
    if (has_carries(op)) return drop_unchanged_carries(op);
    if (op->kind == OpKind::atomic) {
      drop_needless_acquire(op);
      load_in_place_of_adding_zero(op);
    }
    if (op->results.size() != 1 || !op->regions.empty() || !is_pure(op)) return;
    if (op->kind == OpKind::div || op->kind == OpKind::rem) share_known_sign(op);
    Value* replacement = fold(op);
    if (!replacement) replacement = find_equal(op);
    if (!replacement) return;
    op->result()->replace_uses_with(replacement);
    op->erase();
    changed_ = true;
  }

  static Key key_of(const Op* op) {
    const auto* constant = std::get_if<ConstantAttr>(&op->attribute);
    return {op->kind, op->operands(), op->result()->type, constant ? constant->bits : 0};
  }

  // Divisions of one value must look alike to be merged, though only one of them has the hint.
  void share_known_sign(Op* division) {
    Value* dividend = division->left();
    const auto hints = visible_.find(Key{OpKind::hint, {dividend}, dividend->type, 0});
    if (hints == visible_.end()) return;
    for (const Op* hint : hints->second) {
      if (hint->attr<HintAttr>().is_non_negative) division->set_operand(Op::kLeft, hint->result());
    }
  }

  Value* find_equal(Op* op) {
    auto& candidates = visible_[key_of(op)];
    for (const Op* candidate : candidates) {
      if (candidate->attribute == op->attribute) return candidate->result();
    }
    candidates.push_back(op);
    visible_order_.push_back(op);
    return nullptr;
  }

  Value* fold(Op* op) {
    Builder builder = Builder::before(function_, op);
    if (is_elementwise(op->kind)) {
      if (Value* same = fold_identity(op)) return same;
      if (Value* uniform = fold_uniform(builder, op)) return uniform;
      if (op->kind == OpKind::math) return fold_square(builder, op);
      return op->kind == OpKind::add ? fold_into_accumulator(builder, op) : nullptr;
    }
    if (op->kind == OpKind::hint) return fold_hint(builder, op);
    const bool rearranges = op->kind == OpKind::broadcast || op->kind == OpKind::reshape ||
                            op->kind == OpKind::permute || op->kind == OpKind::convert_layout;
    return rearranges ? fold_rearrangement(builder, op) : nullptr;
  }

  static Value* fold_hint(Builder& builder, const Op* hint) {
    if (constant_bits(hint->source())) return hint->source();
    const Op* splat = hint->source()->defined_by(OpKind::splat);
    if (!splat || hint->attr<HintAttr>() != HintAttr{.is_non_negative = true}) return nullptr;
    Value* scalar = builder.value(OpKind::hint, {splat->source()}, hint->attribute);
    return builder.value(OpKind::splat, {scalar}, hint->result()->type);
  }

  // An elementwise op on constants, or on splats.
  static Value* fold_uniform(Builder& builder, const Op* op) {
    const Type type = op->result()->type;
    if (type.is_scalar()) {
      absl::InlinedVector<uint64_t, 3> bits;
      for (const Value* operand : op->operands()) {
        if (!constant_bits(operand)) return nullptr;
        bits.push_back(*constant_bits(operand));
      }
      return type.is_number() ? builder.constant(type, evaluate_scalar(*op, bits)) : nullptr;
    }
    Values scalars;
    for (const Value* operand : op->operands()) {
      if (!operand->defined_by(OpKind::splat)) return nullptr;
      scalars.push_back(operand->op->source());
    }
    Value* scalar = builder.value(op->kind, scalars, type.scalar(), op->attribute);
    return builder.value(OpKind::splat, {scalar}, type);
  }

  // The product is the exact square, rounded once, and the library's takes a hundred instructions.
  static Value* fold_square(Builder& builder, const Op* math) {
    if (math->attr<MathAttr>().function != MathFunction::pow) return nullptr;
    const std::optional<uint64_t> exponent = constant_bits(math->right());
    if (!exponent || decode_float(math->result()->type.dtype(), *exponent) != 2) return nullptr;
    return builder.value(OpKind::mul, {math->left(), math->left()});
  }

  // `acc += dot(a, b)` is how many kernels spell dot(a, b, acc).
  static Value* fold_into_accumulator(Builder& builder, const Op* add) {
    for (int side : {0, 1}) {
      const Op* dot = add->operand(side)->defined_by(OpKind::dot);
      if (!dot || dot->parent != add->parent || dot->result()->uses.size() != 1 ||
          constant_bits(dot->accumulator()) != 0) {
        continue;
      }
      // Matrix units may add 8-bit floats' products with fewer digits than this addition has.
      if (is_float8(dot->left()->type.dtype())) continue;
      builder.location = dot->location;
      return builder.value(OpKind::dot, {dot->left(), dot->right(), add->operand(1 - side)},
                           dot->attribute);
    }
    return nullptr;
  }

  static Value* fold_rearrangement(Builder& builder, const Op* op) {
    const Type type = op->result()->type;
    Value* source = op->source();
    if (op->kind == OpKind::permute) {
      if (std::ranges::is_sorted(op->attr<OrderAttr>().order)) return source;
    } else if (source->type == type) {
      return source;
    }
    if (const Op* splat = source->defined_by(OpKind::splat)) {
      Value* scalar = splat->source();
      return type.is_scalar() ? scalar : builder.value(OpKind::splat, {scalar}, type);
    }
    const Op* inner = source->defined_by(op->kind);
    if (!inner || op->kind == OpKind::convert_layout) return nullptr;
    Attribute attribute = op->attribute;
    if (auto* outer = std::get_if<OrderAttr>(&attribute)) {
      outer->order = permute(inner->attr<OrderAttr>().order, outer->order);
    }
    return builder.value(op->kind, {inner->source()}, type, attribute);
  }

  // Replaces an if whose condition is known, or a loop of no iterations or one, by what it runs.
  bool inline_known_control(Op* op) {
    if (op->kind == OpKind::while_) return false;
    const std::optional<int64_t> known = constant_integer(op->operand(0));
    if (!known || *known > 1) return false;
    const Region* region = op->regions[op->kind == OpKind::if_ && *known == 0 ? 1 : 0];
    Values results(op->operands().begin() + 1, op->operands().end());
    if (op->kind == OpKind::if_ || *known == 1) {
      if (op->kind == OpKind::for_) {
        region->arguments[0]->replace_uses_with(
            Builder::before(function_, op).constant(op->trip_count()->type, 0));
        for (const Carry& carry : carries(op)) carry.argument()->replace_uses_with(carry.initial());
      }
      while (region->first != region->last) region->first->move_before(op);
      results = region->last->operands();
    }
    for (size_t index = 0; index < results.size(); ++index) {
      op->results[index]->replace_uses_with(results[index]);
    }
    op->erase();
    return changed_ = true;
  }

  // A carry that only one outside value ever reaches is that value.
  void drop_unchanged_carries(Op* op) {
    const auto all = carries(op);
    for (const Carry& carry : std::views::reverse(all)) {
      const Values targets = carry.targets();
      Value* only = carry.sources().front().value();
      const bool unchanged = std::ranges::all_of(carry.sources(), [&](const Use& source) {
        return source.value() == only || std::ranges::count(targets, source.value()) != 0;
      });
      if (!unchanged) continue;
      for (Value* target : targets) target->replace_uses_with(only);
      carry.erase();
      changed_ = true;
    }
  }

  Function& function_;
  absl::flat_hash_map<Key, absl::InlinedVector<const Op*, 1>> visible_;
  std::vector<const Op*> visible_order_;
  bool changed_ = false;
};

}  // namespace

absl::Status simplify(Function& function, const Target& /*target*/) {
  for (Value* parameter : function.parameters()) {
    if (!function.facts[parameter->index()].is_one || !parameter->type.is_integer()) continue;
    Builder builder = Builder::before(function, function.body().first);
    parameter->replace_uses_with(builder.integer(parameter->type, 1));
  }
  do {
    remove_dead_code(function);
  } while (Simplifier(function).run());
  return absl::OkStatus();
}

}  // namespace kiln::passes
