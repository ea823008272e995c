// Backward slices: the ops and carries that some ops depend on, through data and through control.
#pragma once

#include <vector>

#include <absl/container/flat_hash_set.h>
#include <absl/functional/function_ref.h>

#include "ir/core/carry.h"
#include "ir/core/ir.h"

namespace kiln::passes {

class Slice {
 public:
  // Looks no further out than the regions of `boundary`, if there is one.
  explicit Slice(const ir::Op* boundary = nullptr) : boundary_(boundary) {}

  void add(ir::Op* op);
  void add(ir::Value* value);
  bool contains(const ir::Op* op) const { return ops_.contains(op); }
  bool contains(const ir::Carry& carry) const { return values_.contains(carry.result()); }
  bool contains(const ir::Value* value) const { return values_.contains(value); }

  // Deletes from `region` all that is not in the slice.
  void erase_rest(const ir::Region& region) const;
  // Deletes from the clone of an op all whose original is not in the slice.
  void erase_rest_of_clone(ir::Op* original, ir::Op* clone) const;

 private:
  void erase_rest(const std::vector<ir::Op*>& originals, const std::vector<ir::Op*>& ops) const;
  void close();
  void visit(ir::Op* op);
  void visit(ir::Value* value);

  const ir::Op* boundary_;
  absl::flat_hash_set<const ir::Op*> ops_;
  absl::flat_hash_set<const ir::Value*> values_;
  std::vector<ir::Value*> pending_;
};

// Deletes these ops, from last to first, but for those whose results are still used.
void erase_unused(const std::vector<ir::Op*>& ops);
// Deletes all that no side effect depends on.
void remove_dead_code(ir::Function& function);

}  // namespace kiln::passes
