// Creates and clones ops at an insertion point.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include "ir/core/ir.h"

namespace kiln::ir {

// From values to their clones. A value with no entry stands for itself.
class ValueMap {
 public:
  void set(const Value* from, Value* to) { map_[from] = to; }
  Value* operator()(Value* value) const;

 private:
  absl::flat_hash_map<const Value*, Value*> map_;
};

class Builder {
 public:
  // Inserts before `anchor`, or at the end of `region` if that is null.
  Builder(Function& function, Region* region, Op* anchor, Location location, Dims tasks = {})
      : location(location),
        tasks(std::move(tasks)),
        function_(&function),
        region_(region),
        anchor_(anchor) {}
  // These take the op's location and tasks.
  static Builder before(Function& function, Op* op);
  static Builder after(Function& function, Op* op);
  // Inserts at the start of a region of an op that was just made.
  Builder inside(Region* region) const {
    return {*function_, region, region->first, location, tasks};
  }

  Location location;
  Dims tasks;
  Function& function() const { return *function_; }
  Region* region() const { return region_; }

  // Makes an op with empty regions. NoAttr stands for the default of the op's attribute.
  Op* op(OpKind kind, const Values& operands, const Types& results, Attribute attribute = {});
  // Makes an op whose result type follows from the op table.
  Value* value(OpKind kind, const Values& operands, Attribute attribute = {});
  Value* value(OpKind kind, const Values& operands, Type type, Attribute attribute = {});
  // Makes an op with no result.
  Op* effect(OpKind kind, const Values& operands, Attribute attribute = {});

  // `type` may be a tile, which makes these a splat.
  Value* constant(Type type, uint64_t bits);
  Value* integer(Type type, int64_t number);
  Value* int32(int number) { return integer(Type::tile(DType::int32), number); }
  Value* boolean(bool truth) { return integer(Type::tile(DType::int1), truth ? 1 : 0); }
  Value* compare(Predicate predicate, Value* left, Value* right);

  // These three return their operand when it needs no change.
  Value* cast(Value* source, DType dtype);
  Value* reshape(Value* source, const Dims& shape);
  // Takes a scalar, or a tile of the same or a lower rank.
  Value* broadcast(Value* source, const Dims& shape);
  // Puts `count` copies of each element side by side along `dim`.
  Value* repeat(Value* tile, int dim, int count);
  // The coordinate of each element along `dim`, in a tile whose other extents are 1.
  Value* coordinates(const Dims& shape, int dim);

  // A for loop whose body yields its carries unchanged.
  Op* for_loop(Value* iterations, const Values& initial, LoopAttr attribute = {});
  // An if with no results and an empty else.
  Op* if_then(Value* condition, absl::FunctionRef<void(Builder&)> body);

  // Copies an op and its regions, and adds their values to `map`.
  Op* clone(const Op* original, ValueMap& map);

 private:
  Function* function_;
  Region* region_;
  Op* anchor_;
};

// Makes a for loop's body see its iterations numbered from `first`.
void renumber_iterations(Function& function, Op* loop, Value* first);

// Replaces the function's report ops, if it has any, by one more parameter.
void add_report_parameter(Function& function);

std::unique_ptr<Function> clone(const Function& original);

}  // namespace kiln::ir
