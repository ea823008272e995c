// The builder's result rules and shorthands.
#include "ir/core/builder.h"

#include <utility>

#include "ir/core/carry.h"

namespace kiln::ir {
namespace {

Type permuted_type(Type source, const Dims& order) {
  const Dims shape = permute(source.shape(), order);
  if (const SharedLayout* layout = source.shared_layout()) {
    return Type::shared(source.element(), shape, layout->permuted(order));
  }
  if (source.is_shared()) return Type::shared(source.element(), shape);
  if (const Layout* layout = source.layout()) return source.with_layout(layout->permuted(order));
  return source.with_shape(shape);
}

Type result_type(OpKind kind, const Values& operands, const Attribute& attribute) {
  switch (info(kind).result_rule) {
    case ResultRule::first: return operands.front()->type;
    case ResultRule::last: return operands.back()->type;
    case ResultRule::boolean: return operands.front()->type.with_dtype(DType::int1);
    case ResultRule::permuted:
      return permuted_type(operands.front()->type, std::get<OrderAttr>(attribute).order);
    default: return Type::tile(DType::int32);
  }
}

}  // namespace

Value* ValueMap::operator()(Value* value) const {
  auto found = map_.find(value);
  return found == map_.end() ? value : found->second;
}

Builder Builder::before(Function& function, Op* op) {
  return {function, op->parent, op, op->location, op->tasks};
}

Builder Builder::after(Function& function, Op* op) {
  return {function, op->parent, op->next, op->location, op->tasks};
}

Op* Builder::op(OpKind kind, const Values& operands, const Types& results, Attribute attribute) {
  if (std::holds_alternative<NoAttr>(attribute)) attribute = info(kind).attribute;
  Op* made = function_->make_op(kind, location, std::move(attribute));
  made->tasks = tasks;
  for (Value* operand : operands) made->add_operand(operand);
  for (Type type : results) function_->add_result(made, type);
  for (int index = 0; index < info(kind).regions; ++index) function_->add_region(made);
  region_->insert_before(anchor_, made);
  return made;
}

Value* Builder::value(OpKind kind, const Values& operands, Attribute attribute) {
  const Type type = result_type(kind, operands, attribute);
  return value(kind, operands, type, std::move(attribute));
}

Value* Builder::value(OpKind kind, const Values& operands, Type type, Attribute attribute) {
  return op(kind, operands, {type}, std::move(attribute))->result();
}

Op* Builder::effect(OpKind kind, const Values& operands, Attribute attribute) {
  return op(kind, operands, {}, std::move(attribute));
}

Value* Builder::constant(Type type, uint64_t bits) {
  Value* scalar = value(OpKind::constant, {}, type.scalar(), ConstantAttr{bits});
  return type.is_scalar() ? scalar : value(OpKind::splat, {scalar}, type);
}

Value* Builder::integer(Type type, int64_t number) {
  return constant(type, truncate_bits(type.dtype(), number));
}

Value* Builder::compare(Predicate predicate, Value* left, Value* right) {
  return value(OpKind::compare, {left, right}, CompareAttr{predicate});
}

Value* Builder::cast(Value* source, DType dtype) {
  const Type type = source->type.with_dtype(dtype);
  return type == source->type ? source : value(OpKind::cast, {source}, type);
}

Value* Builder::reshape(Value* source, const Dims& shape) {
  if (source->type.shape() == shape) return source;
  const bool is_splat = source->type.is_scalar() && element_count(shape) == 1;
  return value(is_splat ? OpKind::splat : OpKind::reshape, {source},
               source->type.with_shape(shape));
}

Value* Builder::broadcast(Value* source, const Dims& shape) {
  if (source->type.shape() == shape) return source;
  const Type type = source->type.with_shape(shape);
  if (source->type.is_scalar()) return value(OpKind::splat, {source}, type);
  Dims aligned = source->type.shape();
  while (aligned.size() < shape.size()) aligned.insert(aligned.begin(), 1);
  source = reshape(source, aligned);
  return aligned == shape ? source : value(OpKind::broadcast, {source}, type);
}

Value* Builder::repeat(Value* tile, int dim, int count) {
  Dims whole = tile->type.shape();
  whole[dim] *= count;
  if (whole[dim] == count) return broadcast(tile, whole);
  Dims apart = tile->type.shape();
  apart.insert(apart.begin() + dim + 1, 1);
  tile = reshape(tile, apart);
  apart[dim + 1] = count;
  return reshape(broadcast(tile, apart), whole);
}

Value* Builder::coordinates(const Dims& shape, int dim) {
  Dims thin(shape.size(), 1);
  thin[dim] = shape[dim];
  return reshape(value(OpKind::arange, {}, Type::tile(DType::int32, {shape[dim]})), thin);
}

Op* Builder::for_loop(Value* iterations, const Values& initial, LoopAttr attribute) {
  Op* loop = effect(OpKind::for_, {iterations}, attribute);
  function_->add_argument(loop->regions[0], iterations->type);
  inside(loop->regions[0]).effect(OpKind::yield, {});
  for (Value* value : initial) add_carry(*function_, loop, value);
  return loop;
}

Op* Builder::if_then(Value* condition, absl::FunctionRef<void(Builder&)> body) {
  Op* branch = effect(OpKind::if_, {condition});
  for (Region* region : branch->regions) inside(region).effect(OpKind::yield, {});
  Builder then = inside(branch->regions[0]);
  body(then);
  return branch;
}

Op* Builder::clone(const Op* original, ValueMap& map) {
  Op* copy = function_->make_op(original->kind, original->location, original->attribute);
  copy->tasks = original->tasks;
  region_->insert_before(anchor_, copy);
  for (Value* operand : original->operands()) copy->add_operand(map(operand));
  for (const Region* region : original->regions) {
    Builder nested = inside(function_->add_region(copy));
    for (Value* argument : region->arguments) {
      map.set(argument, function_->add_argument(nested.region(), argument->type));
    }
    for (const Op* op = region->first; op; op = op->next) nested.clone(op, map);
  }
  for (Value* result : original->results)
    map.set(result, function_->add_result(copy, result->type));
  return copy;
}

void renumber_iterations(Function& function, Op* loop, Value* first) {
  Value* from_zero = loop->regions[0]->arguments[0];
  Value* number =
      Builder::before(function, loop->regions[0]->first).value(OpKind::add, {first, first});
  from_zero->replace_uses_with(number);
  number->op->set_operand(Op::kRight, from_zero);
}

void add_report_parameter(Function& function) {
  Value* buffer = nullptr;
  for (Op* report : find_ops(function.body(), OpKind::report)) {
    if (!buffer) buffer = function.add_parameter(report->result()->type);
    report->result()->replace_uses_with(buffer);
    report->erase();
  }
}

std::unique_ptr<Function> clone(const Function& original) {
  auto copy = std::make_unique<Function>(original.name, original.location);
  copy->attr = original.attr;
  copy->remarks = original.remarks;
  copy->spans = original.spans;
  ValueMap map;
  for (Value* parameter : original.parameters()) {
    map.set(parameter, copy->add_parameter(parameter->type, original.facts[parameter->index()]));
  }
  Builder builder(*copy, &copy->body(), nullptr, original.location);
  for (const Op* op = original.body().first; op; op = op->next) builder.clone(op, map);
  return copy;
}

}  // namespace kiln::ir
