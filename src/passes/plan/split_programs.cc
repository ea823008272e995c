// Shares each program among the blocks of a cluster, as num_ctas asks.
//
// It picks one axis and gives every block an equal part of each tile that has it. What lacks the
// axis is computed by all blocks and stored by the first; the planner later multicasts such loads.
// A reduction along the axis is finished across the blocks. From here on, tiles are one block's.
//
//   x = load(p + 0..1024)            x = load(p + 512 * rank + 0..512)
//   store(q, sum(x))         =>      total = reduce_blocks(sum(x)); if rank == 0: store(q, total)
#include <algorithm>

#include <absl/container/flat_hash_set.h>

#include "ir/core/builder.h"
#include "ir/explicit.h"
#include "ir/queries.h"
#include "passes/passes.h"
#include "passes/plan/axes.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

bool is_store(const Op* op) {
  return op->kind == OpKind::store || op->kind == OpKind::tensor_store;
}

// The elements that the blocks share out, less those that they must exchange; 0 if they cannot.
int64_t gain_from(const Axis& axis) {
  int64_t gain = 0;
  for (const auto& [tile, dim] : axis.tiles) {
    const bool is_view = tile->defined_by(OpKind::permute) || tile->defined_by(OpKind::reshape);
    if (!is_view) gain += element_count(tile->type.shape());
  }
  for (const auto& [op, dim] : axis.ops) {
    if (is_store(op)) gain += element_count(op->operand(-1)->type.shape());
    // Matrix units do best with long rows, so a near tie goes to the axis that keeps them whole.
    if (op->kind == OpKind::dot && dim == 0) gain += element_count(op->result()->type.shape()) / 8;
    if (!axis.ends_in(*op)) continue;
    if (op->kind != OpKind::reduce) return 0;
    gain -= element_count(op->result()->type.shape());
  }
  return gain;
}

std::optional<Axis> choose_axis(const Function& function, const IndexTiles& index_tiles) {
  std::optional<Axis> best;
  int64_t best_gain = 0;
  absl::flat_hash_set<std::pair<const Op*, int>> tried;
  walk(function.body(), [&](Op* op) {
    if (op->kind != OpKind::dot && op->info().effects.accesses.empty()) return;
    const Dims shape = (op->results.empty() ? op->operand(-1) : op->result())->type.shape();
    for (int dim = 0; dim < std::ssize(shape); ++dim) {
      if (shape[dim] % function.attr.num_ctas != 0 || tried.contains({op, dim})) continue;
      std::optional<Axis> axis = follow_axis(op, dim, index_tiles);
      if (!axis) continue;
      tried.insert(axis->ops.begin(), axis->ops.end());
      if (gain_from(*axis) <= best_gain) continue;
      best_gain = gain_from(*axis);
      best = std::move(axis);
    }
  });
  return best;
}

// Dependent launch concerns the grid, and each block has to take part.
bool must_happen_once(const Op* op) {
  return has_side_effect(op) && op->kind != OpKind::gdc_wait &&
         op->kind != OpKind::gdc_launch_dependents;
}

// An op that this pass cannot make happen once for the whole cluster.
const Op* find_foreign_effect(const Function& function) {
  const Op* foreign = nullptr;
  walk(function.body(), [&](const Op* op) {
    const bool known = is_store(op) || op->kind == OpKind::atomic || op->kind == OpKind::barrier;
    if (must_happen_once(op) && !known) foreign = op;
  });
  return foreign;
}

class Splitter {
 public:
  Splitter(Function& function, Axis axis)
      : function_(function),
        axis_(std::move(axis)),
        rank_(Builder::before(function, function.body().first).value(OpKind::block_rank, {})) {}

  void run() {
    std::vector<Op*> ops;
    walk(function_.body(), [&](Op* op) { ops.push_back(op); });
    absl::flat_hash_set<const Op*> reductions;
    for (const Op* op : ops) {
      if (axis_.ends_in(*op)) reductions.insert(op);
    }
    for (const auto& [use, dim] : axis_.index_uses) {
      use.user->set_operand(use.index, part_of_index_tile(use.value(), dim));
    }
    for (const auto& [tile, dim] : axis_.tiles) tile->type = part_type(tile->type, dim);
    for (Op* op : ops) {
      if (reductions.contains(op)) {
        finish_across_blocks(op);
      } else if (axis_.ops.contains(op)) {
        move_to_own_part(op, axis_.ops[op]);
      } else if (must_happen_once(op)) {
        run_once(op);
      }
    }
  }

 private:
  Type part_type(Type whole, int dim) const {
    Dims shape = whole.shape();
    shape[dim] /= function_.attr.num_ctas;
    return whole.with_shape(shape);
  }

  Value* start_of_part(Builder& builder, int extent) const {
    return builder.value(OpKind::mul, {rank_, builder.int32(extent)});
  }

  Value* part_of_index_tile(Value* whole, int dim) {
    if (dim == kNoDim) return whole;
    if (const auto found = parts_.find({whole, dim}); found != parts_.end()) return found->second;
    Op* op = whole->op;
    const int op_dim = *op_dim_of_result(*op, dim);
    Values operands;
    for (int index = 0; index < std::ssize(op->operands()); ++index) {
      operands.push_back(part_of_index_tile(op->operand(index), operand_dim(*op, index, op_dim)));
    }
    Builder builder = Builder::before(function_, op);
    const Type type = part_type(whole->type, dim);
    Value* part = builder.value(op->kind, operands, type, op->attribute);
    if (op->kind == OpKind::arange) {
      Value* start = builder.broadcast(start_of_part(builder, type.shape()[0]), type.shape());
      part = builder.value(OpKind::add, {start, part});
    }
    return parts_[{whole, dim}] = part;
  }

  void move_to_own_part(Op* op, int dim) {
    if (op->kind != OpKind::tensor_load && op->kind != OpKind::tensor_store) return;
    const TensorOperands tensor(*op);
    // The vector of rows is split along with the block.
    if (dim == 0 && tensor.by_rows()) return;
    const Type block = (op->results.empty() ? op->operand(-1) : op->result())->type;
    Builder builder = Builder::before(function_, op);
    Value* start =
        builder.cast(start_of_part(builder, block.shape()[dim]), tensor.offsets[dim]->type.dtype());
    op->set_operand(tensor.offset_index(dim),
                    builder.value(OpKind::add, {tensor.offsets[dim], start}));
  }

  // Its region is left empty.
  Op* reduce_blocks_after(Op* op) {
    Types types;
    for (const Value* result : op->results) types.push_back(result->type);
    Op* across = Builder::after(function_, op).op(OpKind::reduce_blocks, {}, types);
    for (Value* result : op->results) {
      result->replace_uses_with(across->results[result->index()]);
      across->add_operand(result);
    }
    return across;
  }

  void finish_across_blocks(Op* reduce) {
    Region* combiner = reduce_blocks_after(reduce)->regions[0];
    ValueMap map;
    for (const Value* argument : reduce->regions[0]->arguments) {
      map.set(argument, function_.add_argument(combiner, argument->type));
    }
    Builder builder(function_, combiner, nullptr, reduce->location);
    for (const Op* op : reduce->regions[0]->ops()) builder.clone(op, map);
  }

  void run_once(Op* op) {
    Builder builder = Builder::before(function_, op);
    if (op->kind == OpKind::barrier) {
      builder.effect(OpKind::cluster_barrier, {});
      return op->erase();
    }
    Value* is_first = builder.compare(Predicate::eq, rank_, builder.int32(0));
    if (op->kind == OpKind::tensor_store) {
      return op->move_before(builder.if_then(is_first, [](Builder&) {})->regions[0]->last);
    }
    Value* mask = op->mask();
    op->set_operand(
        1, builder.value(OpKind::bit_and, {mask, builder.broadcast(is_first, mask->type.shape())}));
    if (op->results.empty() || op->result()->uses.empty()) return;
    // A combiner that keeps its earlier value hands the first block's result to all.
    Region* combiner = reduce_blocks_after(op)->regions[0];
    Value* earlier = function_.add_argument(combiner, op->result()->type.scalar());
    function_.add_argument(combiner, earlier->type);
    Builder(function_, combiner, nullptr, op->location).effect(OpKind::yield, {earlier});
  }

  Function& function_;
  Axis axis_;
  Value* rank_;
  absl::flat_hash_map<std::pair<const Value*, int>, Value*> parts_;
};

}  // namespace

absl::Status split_programs(Function& function, const Target& target) {
  const int blocks = function.attr.num_ctas;
  if (blocks > 1 && (function.attr.cluster_size > 1 || find_authored(function))) {
    return error_at(
        function.location,
        "num_ctas cannot split a kernel with explicit code: use kiln::set_cluster_size");
  }
  // A function that asks for its block's rank has been split already.
  if (blocks == 1 || !find_ops(function.body(), OpKind::block_rank).empty())
    return absl::OkStatus();
  std::string objection;
  if (blocks > target.cluster_blocks) {
    objection = absl::StrCat(target.name, " has no clusters of ", blocks, " blocks");
  } else if (const Op* foreign = find_foreign_effect(function)) {
    objection = absl::StrCat("every block would repeat the ", foreign->info().name, " at ",
                             foreign->location.text());
  } else if (std::optional<Axis> axis = choose_axis(function, IndexTiles(function))) {
    Splitter(function, *std::move(axis)).run();
    return absl::OkStatus();
  } else {
    objection = absl::StrCat("no axis of its tiles splits into ", blocks, " independent parts");
  }
  function.remarks.declined(function.location, "one block runs each program", {objection});
  function.attr.num_ctas = 1;
  return absl::OkStatus();
}

}  // namespace kiln::passes
