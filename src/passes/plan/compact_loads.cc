// Loads each element once, where a dot's operand repeats it as packed weights and their scales do.
//
//   w = load(p + (k + arange(64)) / 8)     =>     w = repeat(load(p + k / 8 + arange(8)), 8)
//
// The tile then takes an eighth of the shared memory and of the copies, and may be a strided box.
// Legal because index analysis shows the pointers, the mask and `other` to be constant in each
// group.
#include <algorithm>
#include <map>
#include <ranges>
#include <vector>

#include "analysis/index_analysis.h"
#include "ir/queries.h"
#include "passes/passes.h"
#include "passes/plan/plan.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

// Addresses are short expressions. This bounds the work on any that is not.
constexpr int kMostOps = 500;

// Computes tiles again, with only every `step`-th element along one dimension. Gives null for a
// tile that is more than arithmetic on coordinates along it.
class Sampler {
 public:
  Sampler(Builder& builder, const IndexAnalysis& indices) : builder_(builder), indices_(indices) {}

  Value* sample(Value* tile, int dim, int step) {
    const std::tuple key(tile, dim, step);
    if (samples_.contains(key)) return samples_[key];
    const bool is_followed = tile->op && ++ops_followed_ <= kMostOps;
    return samples_[key] = is_followed ? make(*tile->op, dim, step) : nullptr;
  }

 private:
  Value* make(const Op& op, int dim, int step) {
    Dims shape = op.result()->type.shape();
    shape[dim] /= step;
    const Type type = op.result()->type.with_shape(shape);
    switch (op.kind) {
      case OpKind::arange: return coordinates(type, dim, step);
      case OpKind::splat: return builder_.broadcast(op.source(), shape);
      case OpKind::broadcast:
        if (op.source()->type.shape()[dim] == 1) return builder_.broadcast(op.source(), shape);
        return from_samples(op, type, dim, step);
      case OpKind::permute: return from_samples(op, type, op.attr<OrderAttr>().order[dim], step);
      case OpKind::reshape: {
        const std::optional<int> source_dim = dim_before(op, dim);
        return source_dim ? from_samples(op, type, *source_dim, step) : nullptr;
      }
      case OpKind::hint: return with_other_hints(from_samples(op, type, dim, step), dim);
      default: break;
    }
    if (Value* counting = counting_quotient(op, type, dim, step)) return counting;
    return is_elementwise(op.kind) ? from_samples(op, type, dim, step) : nullptr;
  }

  Value* from_samples(const Op& op, Type type, int dim, int step) {
    Values operands;
    for (Value* operand : op.operands()) {
      operands.push_back(sample(operand, dim, step));
      if (!operands.back()) return nullptr;
    }
    return builder_.value(op.kind, operands, type, op.attribute);
  }

  // 0, step, 2 * step, ... along `dim`.
  Value* coordinates(Type type, int dim, int step) {
    if (type.shape()[dim] == 1) return builder_.integer(type, 0);
    Value* counting = builder_.cast(builder_.coordinates(type.shape(), dim), type.dtype());
    return builder_.value(
        OpKind::mul, {builder_.broadcast(counting, type.shape()), builder_.integer(type, step)});
  }

  // The dimension of a reshape's source that `dim` is, if it leaves that whole.
  static std::optional<int> dim_before(const Op& reshape, int dim) {
    const Dims& from = reshape.source()->type.shape();
    const Dims& to = reshape.result()->type.shape();
    const int64_t outer = element_count(Dims(to.begin(), to.begin() + dim));
    for (int source_dim = 0; source_dim < std::ssize(from); ++source_dim) {
      const Dims before(from.begin(), from.begin() + source_dim);
      if (from[source_dim] == to[dim] && element_count(before) == outer) return source_dim;
    }
    return std::nullopt;
  }

  // What a hint said of neighbours along `dim` holds no longer.
  static Value* with_other_hints(Value* hinted, int dim) {
    if (!hinted) return nullptr;
    auto& hint = hinted->op->attr<HintAttr>();
    hint.multiple_of.clear();
    for (Dims* groups : {&hint.contiguity, &hint.constancy}) {
      if (!groups->empty()) (*groups)[dim] = 1;
    }
    return hinted;
  }

  // (first + step * i) / step is first / step + i, which later passes can see to be contiguous.
  Value* counting_quotient(const Op& op, Type type, int dim, int step) {
    if (op.kind != OpKind::div && op.kind != OpKind::shr) return nullptr;
    const int wanted = op.kind == OpKind::div ? step : ceil_log2(step);
    const IndexFacts& dividend = indices_[op.left()];
    const int extent = op.result()->type.shape()[dim];
    // A run of signed numbers that has no negative one has not wrapped.
    if (constant_integer(op.right()) != wanted || !is_signed(type.dtype()) ||
        type.shape()[dim] == 1 || dividend.range.low < 0 ||
        dividend.axes[dim].contiguity < extent) {
      return nullptr;
    }
    Value* first = sample(op.result(), dim, extent);
    if (!first) return nullptr;
    return builder_.value(OpKind::add,
                          {builder_.broadcast(first, type.shape()), coordinates(type, dim, 1)});
  }

  Builder& builder_;
  const IndexAnalysis& indices_;
  std::map<std::tuple<const Value*, int, int>, Value*> samples_;
  int ops_followed_ = 0;
};

// How many neighbours along `dim` load the same.
int repeats_along(const Op* load, int dim, const IndexAnalysis& indices) {
  const int extent = load->result()->type.shape()[dim];
  int repeats = extent;
  for (const Value* operand : load->operands()) {
    const int constancy = indices[operand].axes[dim].constancy;
    if (constancy < repeats) repeats = std::min<int>(constancy, lowest_bit(extent));
  }
  return repeats;
}

// Gives whether it has compacted the load, along the first dimension that allows it.
bool compact(Function& function, Op* load, const IndexAnalysis& indices) {
  Builder builder = Builder::before(function, load);
  Sampler sampler(builder, indices);
  for (int dim = 0; dim < load->result()->type.rank(); ++dim) {
    const int repeats = repeats_along(load, dim, indices);
    if (repeats == 1) continue;
    Values operands;
    for (Value* operand : load->operands())
      operands.push_back(sampler.sample(operand, dim, repeats));
    if (std::ranges::count(operands, nullptr) != 0) continue;
    Value* distinct = builder.value(OpKind::load, operands, load->attribute);
    load->result()->replace_uses_with(builder.repeat(distinct, dim, repeats));
    function.remarks.applied(load->location,
                             absl::StrCat("what ", repeats, " neighbours share is loaded once"));
    load->erase();
    return true;
  }
  return false;
}

}  // namespace

absl::Status compact_loads(Function& function, const Target& target) {
  const auto fed = dots_fed_by_loads(function);
  std::vector<Op*> loads = find_ops(function.body(), OpKind::load);
  std::erase_if(loads, [&](const Op* load) {
    return !fed.contains(load) || load->attr<AccessAttr>().policy.is_volatile;
  });
  if (loads.empty()) return absl::OkStatus();
  const IndexAnalysis indices(function, IndexAnalysis::Hints::checked);
  bool has_compacted = false;
  // Last first, so that no load's operands are newer than the analysis.
  for (Op* load : std::views::reverse(loads)) has_compacted |= compact(function, load, indices);
  return has_compacted ? simplify(function, target) : absl::OkStatus();
}

}  // namespace kiln::passes
