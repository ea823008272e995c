// Gives one access its own copy of each vector of indices that it gathers by.
//
//   rows = load(table)                        rows = load(table); rows' = load(table)
//   load(k + rows); load(v + rows)     =>     load(k + rows'); load(v + rows)
//
// Each copy is then loaded in the layout that its access wants, where one for all would have to
// pass between the warps. Legal because a copy stands beside its original, and so reads the same.
#include <algorithm>

#include "passes/plan/plan.h"

namespace kiln::passes {
namespace {

using namespace ir;

class IndexCopier {
 public:
  explicit IndexCopier(Function& function) : function_(function) {}

  Value* copy_of(Value* tile) {
    Op* op = tile->op;
    if (!op || op->results.size() != 1 || !tile->type.is_distributed()) return tile;
    if (!copies_.contains(tile)) copies_[tile] = make_copy(op);
    return copies_[tile];
  }

 private:
  static constexpr int kMostOps = 500;

  static bool loads_indices(const Op* op) {
    const Type type = op->result()->type;
    return op->kind == OpKind::load && !op->attr<AccessAttr>().policy.is_volatile &&
           type.is_integer() && element_count(type.shape()) == std::ranges::max(type.shape());
  }

  Value* make_copy(Op* op) {
    const bool computes = op->kind <= OpKind::hint || is_elementwise(op->kind);
    if ((!computes && !loads_indices(op)) || ++ops_followed_ > kMostOps) return op->result();
    Values operands = op->operands();
    for (Value*& operand : operands) operand = copy_of(operand);
    if (computes && operands == op->operands()) return op->result();
    return Builder::before(function_, op)
        .value(op->kind, operands, op->result()->type, op->attribute);
  }

  Function& function_;
  absl::flat_hash_map<const Value*, Value*> copies_;
  int ops_followed_ = 0;
};

}  // namespace

void copy_indices(Function& function, Op* access) {
  IndexCopier copier(function);
  for (int index = 0; index < std::ssize(access->operands()); ++index)
    access->set_operand(index, copier.copy_of(access->operand(index)));
}

}  // namespace kiln::passes
