// Translates IR scalars to recipe steps, each once.
#include "driver/recipe.h"

#include <limits>

#include <absl/container/flat_hash_map.h>

#include "analysis/ranges/guarded_ranges.h"
#include "ir/queries.h"

namespace kiln::driver {
namespace {

using ir::OpKind;
using Kind = runtime::RecipeStep::Kind;

Kind step_kind(OpKind kind) {
  switch (kind) {
    case OpKind::constant: return Kind::constant;
    case OpKind::num_programs: return Kind::programs;
    case OpKind::sub: return Kind::sub;
    case OpKind::mul: return Kind::mul;
    case OpKind::div: return Kind::div;
    case OpKind::rem: return Kind::rem;
    case OpKind::min: return Kind::min;
    case OpKind::max: return Kind::max;
    case OpKind::hint:
    case OpKind::cast: return Kind::convert;
    default: return Kind::add;
  }
}

runtime::ElementKind element_kind(DType dtype) {
  using enum runtime::ElementKind;
  if (ir::is_float(dtype)) return dtype == DType::bfloat16 ? bfloat : ieee_float;
  return ir::is_signed(dtype) ? signed_integer : unsigned_integer;
}

class RecipeWriter {
 public:
  runtime::LaunchRecipe recipe;

  void add_map(const targets::TensorMapRequest& request) {
    const int rank = std::ssize(request.box);
    runtime::TensorMapRecipe map;
    map.fixed.element_bytes = ir::byte_width(request.base->type.dtype());
    map.fixed.element_kind = element_kind(request.base->type.dtype());
    map.fixed.rank = rank;
    map.fixed.swizzle_bytes = request.swizzle_bytes;
    map.address = step_for(request.base);
    for (int dim = 0; dim < rank; ++dim) {
      const int from_inside = rank - 1 - dim;
      map.fixed.box[from_inside] = request.box[dim];
      map.extents[from_inside] = step_for(request.extents[dim]);
      map.strides[from_inside] = step_for(request.strides[dim]);
    }
    recipe.maps.push_back(map);
  }

 private:
  int add_step(const runtime::RecipeStep& step) {
    recipe.steps.push_back(step);
    return static_cast<int>(recipe.steps.size()) - 1;
  }

  int step_for(const ir::Value* value) {
    if (auto found = steps_.find(value); found != steps_.end()) return found->second;
    const ir::Op* op = value->op;
    const DType dtype = value->type.is_pointer() ? DType::uint64 : value->type.dtype();
    runtime::RecipeStep step{.kind = op ? step_kind(op->kind) : Kind::argument,
                             .bits = ir::bit_width(dtype),
                             .is_signed = ir::is_signed(dtype)};
    if (!op) {
      step.left = value->index();
    } else if (op->kind == OpKind::num_programs) {
      step.left = op->attr<ir::AxisAttr>().axis;
    } else if (op->kind == OpKind::constant) {
      step.constant = op->attr<ir::ConstantAttr>().bits;
    } else {
      step.left = step_for(op->operand(0));
      step.right = step_for(op->operand(-1));
    }
    if (value->defined_by(OpKind::offset)) {
      const auto bytes = uint64_t(ir::byte_width(value->type.dtype()));
      const int size = add_step({.kind = Kind::constant, .constant = bytes});
      step.right = add_step({.kind = Kind::mul, .left = step.right, .right = size});
    }
    const int index = add_step(step);
    steps_[value] = index;
    return index;
  }

  absl::flat_hash_map<const ir::Value*, int> steps_;
};

// A tensor that was promoted from pointers has this extent where no mask gave it one.
bool is_open(const ir::Value* extent) {
  return ir::constant_integer(extent) == std::numeric_limits<int32_t>::max();
}

// The function's ops that use this map.
std::vector<const ir::Op*> users_of(const targets::TensorMapRequest& map,
                                    const ir::Function& function) {
  std::vector<const ir::Op*> users;
  ir::walk(function.body(), [&](const ir::Op* op) {
    if (op->kind != OpKind::tensor_map && !std::holds_alternative<ir::TensorAttr>(op->attribute))
      return;
    const ir::TensorOperands tensor(*op);
    if (tensor.base == map.base && std::ranges::equal(tensor.extents, map.extents) &&
        std::ranges::equal(tensor.strides, map.strides)) {
      users.push_back(op);
    }
  });
  return users;
}

analysis::RangeId indices_reached(const std::vector<const ir::Op*>& users, int dim,
                                  const analysis::RangeAnalysis& ranges) {
  analysis::RangeFormula& formula = ranges.formula();
  analysis::RangeId reached = formula.constant(0);
  for (const ir::Op* op : users) {
    if (op->kind == OpKind::tensor_map) return formula.every_value_of(DType::int32);
    const ir::Value* block = op->operand(op->kind == OpKind::warp_copy_out ? -2 : -1);
    const analysis::RangeId first =
        analysis::GuardedRanges(ranges, *op, nullptr)[ir::TensorOperands(*op).offsets[dim]];
    const analysis::RangeId within = formula.constant({0, block->type.shape()[dim] - 1});
    reached = formula.either(reached, formula.apply(RangeStep::Kind::add, first, within));
  }
  return reached;
}

void add_used_indices(const ir::Function& function,
                      const std::vector<targets::TensorMapRequest>& maps,
                      runtime::LaunchRecipe& recipe) {
  analysis::RangeFormula formula;
  std::optional<analysis::RangeAnalysis> ranges;
  for (int map = 0; map < std::ssize(maps); ++map) {
    const int rank = std::ssize(maps[map].extents);
    const std::vector<const ir::Op*> users = users_of(maps[map], function);
    for (int dim = 0; dim < rank; ++dim) {
      const bool must_fit = std::ranges::any_of(users, [&](const ir::Op* op) {
        const auto* attr = std::get_if<ir::TensorAttr>(&op->attribute);
        return attr && (attr->unproven >> dim & 1) != 0;
      });
      if (!must_fit && !is_open(maps[map].extents[dim])) continue;
      if (!ranges) ranges.emplace(function, formula);
      recipe.used_indices.push_back(
          {map, rank - 1 - dim, indices_reached(users, dim, *ranges), must_fit});
    }
  }
  std::vector<analysis::RangeId*> results;
  for (runtime::UsedIndices& used : recipe.used_indices) results.push_back(&used.indices);
  recipe.ranges = formula.extract(results);
}

}  // namespace

runtime::LaunchRecipe make_recipe(const ir::Function& function,
                                  const std::vector<targets::TensorMapRequest>& requests) {
  RecipeWriter writer;
  for (const targets::TensorMapRequest& request : requests) writer.add_map(request);
  add_used_indices(function, requests, writer.recipe);
  return writer.recipe;
}

}  // namespace kiln::driver
