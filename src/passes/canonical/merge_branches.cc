// Makes straight code of a branch whose arms load the same addresses with different masks.
//
//   if c: x = load(p, mask)       =>       x = load(p, select(c, mask, true))
//   else: x = load(p)
//
// Under a branch, a load can neither start together with others nor run ahead of its loop. Legal
// because the same elements are read, and all else in the arms is arithmetic without effects.
#include <algorithm>
#include <vector>

#include <absl/container/flat_hash_set.h>

#include "analysis/index_analysis.h"
#include "ir/core/builder.h"
#include "ir/queries.h"
#include "passes/passes.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

// Of one arm. Both arms' will always run.
constexpr size_t kMostOps = 24;

// Nothing, if the arm does more than load and compute a little.
std::vector<Op*> loads_of(const Region& arm) {
  const std::vector<Op*> ops = arm.ops();
  const auto is_simple = [&](const Op* op) {
    if (op->kind == OpKind::load) return !op->attr<AccessAttr>().policy.is_volatile;
    return op == arm.last || may_always_run(*op);
  };
  if (ops.size() > kMostOps || !std::ranges::all_of(ops, is_simple)) return {};
  return find_ops(arm, OpKind::load);
}

class Merger {
 public:
  explicit Merger(Op* branch)
      : branch_(branch),
        taken_(loads_of(*branch->regions[0])),
        others_(loads_of(*branch->regions[1])) {}

  bool has_like_arms() {
    const auto is_buffer = [](const Value* result) { return result->type.is_shared(); };
    return !taken_.empty() && std::ranges::none_of(branch_->results, is_buffer) &&
           std::ranges::equal(taken_, others_, [&](const Op* a, const Op* b) {
             return a->attribute == b->attribute && are_equal(a->pointer(), b->pointer());
           });
  }

  // If not, the branch is how the kernel gets vectors where its mask is not needed.
  bool are_equally_wide(const IndexAnalysis& indices) const {
    return std::ranges::equal(taken_, others_, [&](const Op* a, const Op* b) {
      return indices.widest_access(*a) == indices.widest_access(*b);
    });
  }

  void merge(Function& function) const {
    Builder builder = Builder::before(function, branch_);
    const auto choose = [&](Value* if_true, Value* if_false) {
      Value* condition = builder.broadcast(branch_->condition(), if_true->type.shape());
      return builder.value(OpKind::select, {condition, if_true, if_false});
    };
    for (size_t index = 0; index < taken_.size(); ++index) {
      Op* load = taken_[index];
      Op* twin = others_[index];
      move_out_all_before(load);
      move_out_all_before(twin);
      load->set_operand(Op::kMask, choose(load->mask(), twin->mask()));
      load->set_operand(Op::kOther, choose(load->other(), twin->other()));
      load->move_before(branch_);
      twin->result()->replace_uses_with(load->result());
      twin->erase();
    }
    const Op* taken = branch_->regions[0]->last;
    const Op* other = branch_->regions[1]->last;
    move_out_all_before(taken);
    move_out_all_before(other);
    for (Value* result : branch_->results) {
      const int index = result->index();
      result->replace_uses_with(choose(taken->operand(index), other->operand(index)));
    }
    branch_->erase();
  }

 private:
  bool are_equal(const Value* a, const Value* b) {
    if (a == b || equal_.contains({a, b})) return true;
    if (!is_defined_inside(a, branch_) || !is_defined_inside(b, branch_)) return false;
    const auto are_same = [&](const Value* x, const Value* y) { return are_equal(x, y); };
    return a->op->kind == b->op->kind && a->op->kind != OpKind::load && a->type == b->type &&
           a->op->attribute == b->op->attribute &&
           std::ranges::equal(a->op->operands(), b->op->operands(), are_same) &&
           equal_.insert({a, b}).second;
  }

  void move_out_all_before(const Op* op) const {
    while (op->parent->first != op) op->parent->first->move_before(branch_);
  }

  Op* branch_;
  std::vector<Op*> taken_, others_;  // each arm's loads
  absl::flat_hash_set<std::pair<const Value*, const Value*>> equal_;
};

}  // namespace

absl::Status merge_branches(Function& function, const Target& target) {
  std::vector<Merger> mergers;
  for (Op* branch : find_ops(function.body(), OpKind::if_)) {
    if (Merger merger(branch); merger.has_like_arms()) mergers.push_back(std::move(merger));
  }
  if (mergers.empty()) return absl::OkStatus();
  const IndexAnalysis indices(function);
  std::erase_if(mergers, [&](const Merger& merger) { return !merger.are_equally_wide(indices); });
  for (const Merger& merger : mergers) merger.merge(function);
  return simplify(function, target);
}

}  // namespace kiln::passes
