// What each op that the front end traces requires of its operands, results and attribute.
#include "ir/rules/type_rules.h"

#include <algorithm>

#include <absl/strings/str_cat.h>

#include "ir/core/carry.h"
#include "ir/core/limits.h"
#include "ir/ops/math.h"
#include "ir/queries.h"
#include "ir/rules/type_checks.h"

namespace kiln::ir::type_rules {
namespace {

constexpr int kMaxTensorRank = 5;

// For ops that keep the element and the kind of their operand, and choose a shape.
std::string rearranges(const Op& op) {
  const Type source = type_of(op, 0);
  const bool on_buffers = op.kind == OpKind::shared_permute || op.kind == OpKind::shared_reshape;
  KILN_REQUIRE(on_buffers ? source.is_shared() : source.is_tile(), "it cannot take ",
               source.text());
  const Dims& shape = op.result()->type.shape();
  return expect_result(
      op, on_buffers ? Type::shared(source.element(), shape) : source.with_shape(shape));
}

std::string same_numbers(const Op& op) {
  const Type first = type_of(op, 0);
  KILN_REQUIRE(first.is_number() && !is_float8(first.dtype()), "it cannot take ", first.text());
  for (const Value* operand : op.operands())
    KILN_PASS_ON(expect("an operand", operand->type, first));
  return "";
}

Type pointee(Type pointer) { return shaped(pointer, {pointer.dtype()}); }

std::string updates_atomically(AtomicKind kind, Type type) {
  const bool is_bitwise =
      kind == AtomicKind::bit_and || kind == AtomicKind::bit_or || kind == AtomicKind::bit_xor;
  KILN_REQUIRE(!is_bitwise || type.is_integer(), spelling(kind), " takes integers");
  const bool takes_halves =
      kind == AtomicKind::compare_swap || (type.is_float() && kind != AtomicKind::exchange);
  const int narrowest = kind == AtomicKind::store ? 8 : (takes_halves ? 16 : 32);
  KILN_REQUIRE(bit_width(type.dtype()) >= narrowest, spelling(kind), " cannot take ",
               name_of(type.dtype()), ": use a type of at least ", narrowest, " bits");
  return "";
}

bool accumulates_in(DType operand, DType accumulator) {
  if (is_integer(operand)) return bit_width(operand) == 8 && accumulator == DType::int32;
  return accumulator == (operand == DType::float64 ? DType::float64 : DType::float32);
}

}  // namespace

std::string origin_fits(const Op& op, Type first, Type second) {
  const Dims& origin = op.attr<OriginAttr>().origin;
  KILN_REQUIRE(first.rank() == second.rank(), "the ranks differ");
  KILN_REQUIRE(origin.empty() || std::ssize(origin) == first.rank(), "the origin has another rank");
  for (int coordinate : origin) {
    KILN_REQUIRE(std::abs(int64_t{coordinate}) <= kMaxTileElements, "the origin is too far out");
  }
  return "";
}

std::string vector_of(Type pointer, int axis, int vector) {
  if (vector == 1) return "";
  KILN_REQUIRE(axis >= 0 && axis < pointer.rank(), "the axis is out of range");
  KILN_REQUIRE(std::has_single_bit(unsigned(vector)), "the vector is no power of two");
  return "";
}

std::string masked_pointer(const Op& op) {
  const Type pointer = type_of(op, 0);
  KILN_REQUIRE(pointer.is_pointer(), "it needs a pointer, not ", pointer.text());
  if (const auto* access = std::get_if<AccessAttr>(&op.attribute)) {
    KILN_PASS_ON(vector_of(pointer, access->axis, access->vector));
  }
  return expect("the mask", type_of(op, 1), shaped(pointer, {DType::int1}));
}

std::string writable(Type pointer) {
  KILN_REQUIRE(!pointer.element().is_const, "it writes through ", pointer.element().text(),
               ": drop the const from the kernel's parameter");
  return "";
}

bool can_move_rows(const Op& op, int rank) {
  const auto* attr = std::get_if<TensorAttr>(&op.attribute);
  return rank == 2 && attr && *attr == TensorAttr{.eviction = attr->eviction} &&
         op.kind != OpKind::warp_copy_out;
}

std::string tensor_access(const Op& op, Type block, int extra) {
  const int rank = block.rank();
  KILN_REQUIRE(rank >= 1 && rank <= kMaxTensorRank, "a descriptor has 1 to 5 dimensions");
  KILN_REQUIRE(std::ssize(op.operands()) == 1 + 3 * rank + extra,
               "it needs an extent, a stride and an offset for each of ", rank, " dimensions");
  const TensorOperands tensor(op);
  const Type base = tensor.base->type;
  KILN_REQUIRE(base.is_pointer() && base.is_scalar(), "the base is ", base.text(),
               ", not one pointer");
  KILN_REQUIRE(block.element() == Element{base.dtype()}, "the block is ", block.text(),
               " but the tensor holds ", name_of(base.dtype()));
  // The engines count in int32, so only the accesses that have yet to be given to one may be wider.
  const bool may_be_wide = op.kind == OpKind::tensor_load || op.kind == OpKind::tensor_store;
  const auto expect_index = [&](const char* what, Type type, const Dims& shape) {
    const bool is_wide = may_be_wide && type.dtype() == DType::int64;
    return expect(what, type, Type::tile(is_wide ? DType::int64 : DType::int32, shape));
  };
  for (int dim = 0; dim < rank; ++dim) {
    KILN_PASS_ON(expect_index("an extent", tensor.extents[dim]->type, {}));
    KILN_PASS_ON(expect("a stride", tensor.strides[dim]->type, Type::tile(DType::int64)));
    const bool names_rows = dim == 0 && tensor.by_rows() && can_move_rows(op, rank);
    const Dims shape = names_rows ? Dims{block.shape()[0]} : Dims();
    KILN_PASS_ON(expect_index("an offset", tensor.offsets[dim]->type, shape));
  }
  return "";
}

std::string constant(const Op& op) {
  const Type type = op.result()->type;
  KILN_REQUIRE(type.is_scalar() && type.is_number(), "a constant is one number");
  return "";
}

std::string grid(const Op& op) {
  const int axis = op.attr<AxisAttr>().axis;
  KILN_REQUIRE(axis >= 0 && axis < 3, "a grid has axes 0, 1 and 2, not ", axis);
  return expect_result(op, Type::tile(DType::int32));
}

std::string arange(const Op& op) {
  KILN_REQUIRE(op.result()->type.rank() == 1, "the result has one dimension");
  return expect_result(op, shaped(op.result()->type, {DType::int32}));
}

std::string splat(const Op& op) {
  KILN_REQUIRE(type_of(op, 0).is_scalar() && op.result()->type.rank() > 0,
               "it makes a tile of a scalar");
  return rearranges(op);
}

std::string broadcast(const Op& op) {
  const Dims& from = type_of(op, 0).shape();
  const Dims& to = op.result()->type.shape();
  const auto stretches = [](int source, int result) { return source == result || source == 1; };
  KILN_REQUIRE(!to.empty() && std::ranges::equal(from, to, stretches), "cannot broadcast ",
               shape_text(from), " to ", shape_text(to), ": only an extent of 1 stretches");
  return rearranges(op);
}

std::string reshape(const Op& op) {
  const Dims& from = type_of(op, 0).shape();
  const Dims& to = op.result()->type.shape();
  KILN_REQUIRE(!from.empty() && element_count(from) == element_count(to), "cannot reshape ",
               shape_text(from), " to ", shape_text(to), ": the element counts differ");
  // A view of a buffer may also read its bits as another dtype.
  const Type result = op.result()->type;
  if (op.kind == OpKind::shared_reshape && type_of(op, 0).is_shared() && result.is_shared() &&
      type_of(op, 0).element().bytes() == result.element().bytes()) {
    return "";
  }
  return rearranges(op);
}

std::string permute(const Op& op) {
  const Dims& from = type_of(op, 0).shape();
  const Dims& order = op.attr<OrderAttr>().order;
  KILN_REQUIRE(
      !from.empty() && std::ranges::is_permutation(order, row_major_order(std::ssize(from))),
      "the order must name each dimension once");
  KILN_REQUIRE(op.result()->type.shape() == ir::permute(from, order),
               "the result has another shape");
  return rearranges(op);
}

std::string hint(const Op& op) {
  const Type type = type_of(op, 0);
  KILN_REQUIRE(type.is_integer() || type.is_pointer(), "it takes integers or pointers, not ",
               type.text());
  const auto& attr = op.attr<HintAttr>();
  for (const Dims& values : {attr.multiple_of, attr.contiguity, attr.constancy}) {
    if (values.empty()) continue;
    KILN_REQUIRE(std::ssize(values) == std::max(type.rank(), 1),
                 "it needs one value for each dimension of ", type.text(), ", not ", values.size());
    KILN_REQUIRE(std::ranges::min(values) >= 1, "the values are at least 1");
  }
  return expect_result(op, type);
}

std::string window(const Op& op) {
  KILN_REQUIRE(type_of(op, 0).rank() > 0, "it cannot take a scalar");
  KILN_PASS_ON(origin_fits(op, type_of(op, 0), op.result()->type));
  return rearranges(op);
}

std::string arithmetic(const Op& op) {
  KILN_PASS_ON(same_numbers(op));
  return expect_result(op, type_of(op, 0));
}

std::string bitwise(const Op& op) {
  KILN_REQUIRE(type_of(op, 0).is_integer(), "it takes integers, not ", type_of(op, 0).text());
  return arithmetic(op);
}

std::string floating(const Op& op) {
  KILN_REQUIRE(type_of(op, 0).is_float(), "it takes floats, not ", type_of(op, 0).text(),
               ": convert with .to(tl::float32)");
  return arithmetic(op);
}

std::string math(const Op& op) {
  const int count = info(op.attr<MathAttr>().function).operands;
  KILN_REQUIRE(std::ssize(op.operands()) == count, "it takes ", count, " operands");
  KILN_PASS_ON(floating(op));
  KILN_REQUIRE(bit_width(type_of(op, 0).dtype()) >= 32, "it takes fp32 or fp64");
  return "";
}

std::string compare(const Op& op) {
  KILN_PASS_ON(same_numbers(op));
  return expect_result(op, shaped(type_of(op, 0), {DType::int1}));
}

std::string select(const Op& op) {
  const Type type = shaped(type_of(op, 1), type_of(op, 1).element());
  KILN_PASS_ON(expect("the condition", type_of(op, 0), shaped(type, {DType::int1})));
  for (int arm : {1, 2}) KILN_PASS_ON(expect("an operand", type_of(op, arm), type));
  return expect_result(op, type);
}

std::string cast(const Op& op) {
  KILN_REQUIRE(type_of(op, 0).is_number(), "it cannot take ", type_of(op, 0).text());
  return expect_result(op, shaped(type_of(op, 0), {op.result()->type.dtype()}));
}

std::string bitcast(const Op& op) {
  const auto width = [](Element element) {
    return element.is_pointer ? 64 : bit_width(element.dtype);
  };
  const Element from = type_of(op, 0).element();
  const Element to = op.result()->type.element();
  KILN_REQUIRE(type_of(op, 0).is_tile() && width(from) == width(to), from.text(), " and ",
               to.text(), " differ in width");
  return expect_result(op, shaped(type_of(op, 0), to));
}

std::string offset(const Op& op) {
  const Type pointer = type_of(op, 0);
  const Type count = type_of(op, 1);
  KILN_REQUIRE(pointer.is_pointer() && count.is_integer() && pointer.shape() == count.shape(),
               "it adds an integer to a pointer, not ", count.text(), " to ", pointer.text());
  return expect_result(op, pointer);
}

std::string load(const Op& op) {
  KILN_PASS_ON(masked_pointer(op));
  KILN_PASS_ON(expect("`other`", type_of(op, 2), pointee(type_of(op, 0))));
  return expect_result(op, pointee(type_of(op, 0)));
}

std::string store(const Op& op) {
  KILN_PASS_ON(masked_pointer(op));
  KILN_PASS_ON(writable(type_of(op, 0)));
  return expect("the value", type_of(op, 2), pointee(type_of(op, 0)));
}

std::string atomic(const Op& op) {
  const auto [kind, ordering, scope, axis, vector] = op.attr<AtomicAttr>();
  const bool compares = kind == AtomicKind::compare_swap;
  KILN_REQUIRE(op.operands_without_scratch().size() == (compares ? 4U : 3U),
               "it has the wrong number of operands");
  KILN_PASS_ON(vector_of(type_of(op, 0), axis, vector));
  KILN_REQUIRE(vector == 1 || kind == AtomicKind::add, "only additions come in vectors");
  if (kind == AtomicKind::load) {
    KILN_REQUIRE(!releases(ordering), "a load cannot release");
    KILN_REQUIRE(type_of(op, 0).dtype() != DType::int1, "it cannot load booleans");
    return load(op);
  }
  KILN_REQUIRE(kind != AtomicKind::store || !acquires(ordering), "a store cannot acquire");
  KILN_PASS_ON(store(op));
  const Type type = type_of(op, 2);
  if (compares) KILN_PASS_ON(expect("the expected value", type_of(op, 3), type));
  KILN_PASS_ON(updates_atomically(kind, type));
  return expect_result(op, type);
}

std::string tensor_load(const Op& op) {
  KILN_REQUIRE(op.result()->type.is_tile(), "the result is a tile");
  return tensor_access(op, op.result()->type, 0);
}

std::string tensor_store(const Op& op) {
  KILN_REQUIRE(!op.operands().empty() && type_of(op, -1).is_tile(), "it stores a tile");
  KILN_PASS_ON(tensor_access(op, type_of(op, -1), 1));
  if (const Merge merge = op.attr<TensorAttr>().merge; merge != Merge::none) {
    KILN_PASS_ON(updates_atomically(atomic_kind(merge), type_of(op, -1)));
  }
  return writable(type_of(op, 0));
}

std::string dot(const Op& op) {
  const Type a = type_of(op, 0);
  const Type b = type_of(op, 1);
  const int rank = a.rank();
  KILN_REQUIRE((rank == 2 || rank == 3) && b.rank() == rank,
               "the operands must both have 2 dimensions or both 3, but are ", a.text(), " and ",
               b.text());
  const bool is_asynchronous = op.kind == OpKind::mma_async || op.kind == OpKind::dot_async;
  const bool b_is_buffer = op.kind == OpKind::fma_dot || is_asynchronous;
  KILN_REQUIRE(b.is_shared() == b_is_buffer && (is_asynchronous || a.is_shared() == b_is_buffer),
               "it cannot take ", a.text(), " and ", b.text());
  KILN_REQUIRE(a.shape()[rank - 1] == b.shape()[rank - 2], "the inner extents of ", a.text(),
               " and ", b.text(), " differ");
  KILN_REQUIRE(rank == 2 || a.shape()[0] == b.shape()[0], "the batch extents of ", a.text(),
               " and ", b.text(), " differ");
  const bool same_dtype = a.dtype() == b.dtype() || (is_float8(a.dtype()) && is_float8(b.dtype()));
  KILN_REQUIRE(same_dtype && !a.element().is_pointer && !b.element().is_pointer,
               "the operands are ", a.element().text(), " and ", b.element().text(),
               ": convert one with .to()");
  const DType sum = type_of(op, 2).dtype();
  KILN_REQUIRE(accumulates_in(a.dtype(), sum), name_of(a.dtype()), " does not accumulate in ",
               name_of(sum), ": 8-bit integers do in i32, fp64 in fp64, other floats in fp32");
  Dims shape = a.shape();
  shape.back() = b.shape().back();
  KILN_PASS_ON(expect("the accumulator", type_of(op, 2), Type::tile(sum, shape)));
  if (is_asynchronous) {
    KILN_PASS_ON(expect("the last operand", type_of(op, 3), Type::tile(DType::int1)));
  }
  return expect_result(op, type_of(op, 2));
}

std::string control(const Op& op) {
  const size_t count = op.results.size();
  const size_t leading = op.kind == OpKind::while_ ? 0 : 1;
  KILN_REQUIRE(op.operands().size() == leading + (op.is_loop() ? count : 0),
               "it has one initial value for each result");
  for (const Region* region : op.regions) {
    const bool tests = op.kind == OpKind::while_ && region == op.regions[0];
    KILN_REQUIRE(region->arguments.size() == (op.is_loop() ? leading + count : 0),
                 "a region has the wrong number of arguments");
    KILN_REQUIRE(region->last->operands().size() == count + (tests ? 1 : 0),
                 "a region yields the wrong number of values");
  }
  if (op.kind == OpKind::for_) {
    const Type iterations = type_of(op, 0);
    KILN_REQUIRE(iterations == Type::tile(DType::int32) || iterations == Type::tile(DType::int64),
                 "the trip count is ", iterations.text(), ", not i32 or i64");
    KILN_PASS_ON(expect("the iteration's number", op.regions[0]->arguments[0]->type, iterations));
  } else {
    const Type condition = type_of(op.kind == OpKind::if_ ? op : *op.regions[0]->last, 0);
    KILN_PASS_ON(expect("the condition", condition, Type::tile(DType::int1)));
  }
  if (op.is_loop()) {
    const int stages = op.attr<LoopAttr>().num_stages;
    KILN_REQUIRE(stages >= 0 && stages <= kMaxStages, "num_stages is at most ", kMaxStages);
    const int unroll = op.attr<LoopAttr>().unroll;
    KILN_REQUIRE(unroll >= 1 && unroll <= kMaxUnroll, "loop_unroll_factor is 1 to ", kMaxUnroll);
  }
  for (const Carry& carry : carries(const_cast<Op*>(&op))) {
    const Type type = carry.result()->type;
    KILN_REQUIRE(type.is_tile(), "it carries tiles, not ", type.text());
    for (const Use& source : carry.sources()) {
      KILN_PASS_ON(expect("a carried value", source.value()->type, type));
    }
    for (const Value* target : carry.targets()) KILN_PASS_ON(expect("a carry", target->type, type));
  }
  return "";
}

std::string yield(const Op& op) {
  KILN_REQUIRE(!op.next, "it must end its region");
  KILN_REQUIRE(op.parent_op() || op.operands().empty(), "a kernel yields nothing");
  return "";
}

std::string no_values(const Op& /*op*/) { return ""; }

std::string assume(const Op& op) {
  return expect("the condition", type_of(op, 0), shaped(type_of(op, 0), {DType::int1}));
}

std::string trap(const Op& op) {
  return expect("the condition", type_of(op, 0), Type::tile(DType::int1));
}

std::string report(const Op& op) {
  KILN_PASS_ON(shape_problem(op.attr<ReportAttr>().shape));
  return expect_result(op, Type::tile({DType::uint64, true}));
}

std::string special_register(const Op& op) {
  return expect_result(op,
                       Type::tile(op.kind == OpKind::globaltimer ? DType::int64 : DType::int32));
}

}  // namespace kiln::ir::type_rules
