// Chooses each dot's instruction from the target's table, pads it to whole instructions, shares it
// among the warps, and puts its operands where the instruction reads them.
#include <algorithm>
#include <bit>
#include <ranges>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "analysis/resources.h"
#include "ir/explicit.h"
#include "ir/hardware/hardware.h"
#include "ir/queries.h"
#include "ir/scaled_dot.h"
#include "passes/plan/dot_operands.h"
#include "passes/plan/parts.h"
#include "passes/plan/plan.h"

namespace kiln::passes {
namespace {

using namespace ir;

// The best instruction is taken even if it has to pad this much more than another.
constexpr double kTolerablePadding = 1.5;

struct Extents {
  int m, n, k;
  int64_t volume() const { return int64_t{m} * n * k; }
};

Extents padded_extents(const Op& dot, const MatrixInstruction& instruction) {
  const Dims& a = dot.left()->type.shape();
  return {static_cast<int>(round_up(a[a.size() - 2], instruction.m)),
          static_cast<int>(round_up(dot.result()->type.shape().back(), instruction.n)),
          static_cast<int>(round_up(a.back(), instruction.k))};
}

const MatrixInstruction* choose_instruction(const Op& dot, int warps, const Target& target) {
  // The asynchronous units count on the whole block's groups of warps, barriers and tensor memory.
  const bool may_be_asynchronous = dot.result()->type.rank() == 2 && !partition_of(dot.parent);
  const MatrixInstruction* best = nullptr;
  for (const MatrixInstruction& candidate : target.matrix_instructions) {
    const bool usable = candidate.a_dtype == dot.left()->type.dtype() &&
                        candidate.b_dtype == dot.right()->type.dtype() &&
                        candidate.warps() <= warps &&
                        !(candidate.is_tf32 && dot.attr<DotAttr>().precision == Precision::ieee) &&
                        (may_be_asynchronous || !candidate.asynchronous);
    if (!usable || candidate.scales) continue;
    if (!best || padded_extents(dot, *best).volume() >
                     kTolerablePadding * padded_extents(dot, candidate).volume()) {
      best = &candidate;
    }
  }
  return best;
}

// Dots whose result becomes the left operand of another, and those others. If warps split only
// their rows, the result is already in the warps that need it.
absl::flat_hash_set<const Op*> find_chained_dots(const Function& function) {
  absl::flat_hash_set<const Op*> chained;
  for (const Op* dot : find_ops(function.body(), OpKind::dot)) {
    absl::flat_hash_set<const Value*> seen;
    std::vector<const Value*> pending = {dot->left()};
    while (!pending.empty()) {
      const Value* value = pending.back();
      pending.pop_back();
      const Op* op = value->op;
      if (!op || !seen.insert(value).second) continue;
      // Such as the branch that masks only some blocks of scores.
      if (op->kind == OpKind::if_) {
        for (const Region* arm : op->regions) pending.push_back(arm->last->operand(value->index()));
      }
      if (op->kind == OpKind::dot) chained.insert({op, dot});
      if (!is_elementwise(op->kind)) continue;
      pending.insert(pending.end(), op->operands().begin(), op->operands().end());
    }
  }
  return chained;
}

// The dimension of a matrix along which its threads are likely to hold neighbours: that of the
// first load or product that it is computed from.
int natural_dim(const Value* tile) {
  constexpr int kDeepest = 16;
  bool is_transposed = false;
  for (int depth = 0; tile->op && depth < kDeepest; ++depth) {
    const Op* op = tile->op;
    if (op->kind == OpKind::shared_load && op->buffer()->type.shared_layout()) {
      const Type buffer = op->buffer()->type;
      const auto panels =
          buffer.shared_layout()->as_panels(buffer.shape(), buffer.element().bytes());
      is_transposed ^= panels && panels->inner_dim == 0;
      break;
    }
    if (op->kind == OpKind::load) is_transposed ^= op->attr<AccessAttr>().axis == 0;
    if (op->kind != OpKind::permute && !is_elementwise(op->kind)) break;
    is_transposed ^= op->kind == OpKind::permute;
    const auto source = std::ranges::find_if(op->operands(), [](const Value* operand) {
      return !operand->type.is_boolean() && !operand->defined_by(OpKind::broadcast) &&
             !operand->defined_by(OpKind::splat);
    });
    if (source == op->operands().end()) break;
    tile = *source;
  }
  return is_transposed ? 0 : 1;
}

// An instruction that reads either way round lets threads store whole vectors.
std::optional<SharedLayout> layout_for_right_operand(const Value* b,
                                                     const MatrixInstruction& instruction) {
  const std::optional<Panels> along_n =
      widest_panels(b->type.shape(), b->type.element().bytes(), 1);
  const bool may_transpose = instruction.transposes && along_n && along_n->swizzled;
  return panel_layout(b->type, may_transpose ? natural_dim(b) : 0);
}

// An operand that is computed before its dot's loop, as scaled queries are, is stored just once.
// Null if it is not such a one.
Value* store_before_loop(Builder& builder, const Op& dot, Value* operand,
                         const std::optional<SharedLayout>& layout) {
  Op* outermost = nullptr;
  const Op* permute = operand->defined_by(OpKind::permute);
  Value* source = permute ? permute->source() : operand;
  for (Op* loop = enclosing_loop(&dot); loop && !is_defined_inside(source, loop);
       loop = enclosing_loop(loop)) {
    outermost = loop;
  }
  if (!outermost || !layout || !builder.function().stages_loads) return nullptr;
  Builder before = Builder::before(builder.function(), outermost);
  before.location = dot.location;
  if (permute) operand = before.value(OpKind::permute, {source}, permute->attribute);
  return store_in_shared(before, operand, layout);
}

// This one may stay in registers.
Value* place_left_operand(Builder& builder, const Op& dot, Value* a,
                          const MatrixInstruction& instruction) {
  if (Value* view = view_for_instruction(builder, a, 1, instruction)) return view;
  const std::optional<Panels> panels = widest_panels(a->type.shape(), a->type.element().bytes(), 1);
  if (!panels || !panels->swizzled) return a;
  Value* buffer = store_before_loop(builder, dot, a, panel_layout(a->type, 1));
  return buffer ? buffer : a;
}

Value* place_right_operand(Builder& builder, const Op& dot, Value* b,
                           const MatrixInstruction& instruction) {
  if (Value* view = view_for_instruction(builder, b, 0, instruction)) return view;
  const std::optional<SharedLayout> layout = layout_for_right_operand(b, instruction);
  Value* buffer = store_before_loop(builder, dot, b, layout);
  return buffer ? buffer : store_in_shared(builder, b, layout);
}

Value* multiply_asynchronously(Builder& builder, Value* a, Value* b, Value* sum,
                               const MmaAttr& attribute) {
  Value* adds = builder.boolean(constant_bits(sum) != 0);
  Value* pending = builder.value(OpKind::mma_async, {a, b, sum, adds}, sum->type, attribute);
  return builder.value(OpKind::mma_wait, {pending});
}

Value* multiply_with_scalars(Builder& builder, const Op& dot) {
  Values operands = dot.operands();
  for (int side : {0, 1}) {
    Value* tile = operands[side];
    operands[side] = view_behind(builder, tile);
    if (operands[side]) continue;
    operands[side] = store_in_shared(builder, tile, SharedLayout::dense(tile->type.shape()));
  }
  return builder.value(OpKind::fma_dot, operands);
}

// A staged tile that dots take in several ways, as attention's backward pass takes q and its
// transposition, is read from its slot once for each. Otherwise it would be read once, and
// converted through shared memory for the others.
void read_once_for_each_way(Function& function) {
  // By the original read, the dot's side, and whether it is transposed.
  absl::flat_hash_map<std::tuple<const Op*, int, bool>, Value*> reads;
  for (Op* dot : find_ops(function.body(), OpKind::mma)) {
    for (const int side : {0, 1}) {
      std::vector<Op*> chain = {dot->operand(side)->op};
      bool is_shared = dot->operand(side)->uses.size() > 1;
      bool is_transposed = false;
      while (chain.back() &&
             (chain.back()->kind == OpKind::permute || drops_leading_ones(*chain.back()))) {
        is_transposed ^= chain.back()->kind == OpKind::permute;
        is_shared |= chain.back()->source()->uses.size() > 1;
        chain.push_back(chain.back()->source()->op);
      }
      Op* read = chain.back();
      if (!is_shared || !read || read->kind != OpKind::shared_load || !channel_of(read->buffer()))
        continue;
      Value*& own = reads[{read, side, is_transposed}];
      if (!own) {
        // Beside an original that is outside of the dot's loop, so that its slot is held no longer.
        Builder builder = Builder::before(function, read->parent == dot->parent ? dot : read);
        ValueMap map;
        for (const Op* op : std::views::reverse(chain)) own = builder.clone(op, map)->result();
      }
      if (own->type == dot->operand(side)->type) dot->set_operand(side, own);
    }
  }
}

// Into how many parts along k a dot is cut, so that operands which are not read from a ring fit the
// registers a part at a time.
int count_parts(const Value* a, const Value* b, const MatrixInstruction& instruction,
                const std::array<Layout, 3>& layouts, int available_registers) {
  if (!read_of(a).empty() || !read_of(b).empty()) return 1;
  constexpr int kMostParts = 8;
  const int registers = (layouts[0].live_slots() + layouts[1].live_slots()) *
                        a->type.element().bytes() / kRegisterBytes;
  if (registers <= available_registers) return 1;
  const int steps = a->type.shape().back() / instruction.k;
  if (!std::has_single_bit(unsigned(steps))) return 1;
  const int wanted = std::bit_ceil(unsigned(ceil_div(2 * registers, available_registers)));
  return std::min({wanted, steps, kMostParts});
}

Value* lower_dot(Function& function, const Target& target, Op* dot, bool is_chained) {
  Builder builder = Builder::before(function, dot);
  const int warp_count = ir::warp_count(function, dot->parent);
  const DType dtype = dot->left()->type.dtype();
  const MatrixInstruction* instruction = choose_instruction(*dot, warp_count, target);
  if (!instruction && is_float8(dtype)) {
    // Both 16-bit floats hold every 8-bit one exactly.
    const auto& all = target.matrix_instructions;
    const bool has_bfloat16 =
        std::ranges::count(all, DType::bfloat16, &MatrixInstruction::a_dtype) != 0;
    const DType wide = has_bfloat16 ? DType::bfloat16 : DType::float16;
    for (int side : {0, 1}) dot->set_operand(side, builder.cast(dot->operand(side), wide));
    function.remarks.declined(
        dot->location,
        absl::StrCat(target.name, " multiplies ", name_of(dtype), " as ", name_of(wide)),
        {"its matrix unit does not take that type"});
    instruction = choose_instruction(*dot, warp_count, target);
  }
  if (!instruction) {
    const bool is_exact =
        dtype == DType::float32 && dot->attr<DotAttr>().precision == Precision::ieee;
    function.remarks.declined(dot->location, "the dot uses FMA",
                              {absl::StrCat("the matrix unit of ", target.name,
                                            " cannot take this dot of ", name_of(dtype)),
                               is_exact ? "allow tf32, if its 10 bits are enough" : ""});
    return multiply_with_scalars(builder, *dot);
  }

  const auto [m, n, k] = padded_extents(*dot, *instruction);
  Value* a = resized(builder, dot->left(), m, k);
  Value* b = resized(builder, dot->right(), k, n);
  Value* sum = resized(builder, dot->accumulator(), m, n);
  const bool rows_first = is_chained || instruction->asynchronous;
  const MmaAttr attribute{instruction->name, share_among_warps(sum->type.shape(), *instruction,
                                                               warp_count, rows_first)};
  if (!instruction->asynchronous) {
    const auto layouts = tile_matrix_layouts(*instruction, a->type.shape(), sum->type.shape(),
                                             attribute.warps, warp_count);
    const int parts =
        count_parts(a, b, *instruction, layouts, analysis::available_registers(function, target));
    const int rank = sum->type.rank();
    for (int index = 0; index < parts; ++index) {
      Part part(builder, dot, index, parts);
      sum =
          builder.value(OpKind::mma, {part.of(a, rank - 1), part.of(b, rank - 2), sum}, attribute);
    }
  } else if (target.tensor_memory_columns != 0) {
    sum = multiply_in_tensor_memory(builder, {a, b, sum}, *instruction);
  } else {
    a = place_left_operand(builder, *dot, a, *instruction);
    b = place_right_operand(builder, *dot, b, *instruction);
    sum = multiply_asynchronously(builder, a, b, sum, attribute);
  }
  const Dims& shape = dot->result()->type.shape();
  return resized(builder, sum, shape[shape.size() - 2], shape.back());
}

// Padding has the value zero, whatever its scale.
Value* lower_scaled_dot(Function& function, const Target& target, Op* dot) {
  Builder builder = Builder::before(function, dot);
  const MatrixInstruction& instruction = *target.find_scaled_instruction(
      dot->left()->type.dtype(), dot->right()->type.dtype(), dot->left_scales()->type.dtype());
  const Dims& shape = dot->result()->type.shape();
  const int rows = shape[shape.size() - 2];
  const int m = round_up(rows, instruction.m);
  const int n = round_up(shape.back(), instruction.n);
  const int steps = ceil_div(dot->left()->type.shape().back(), instruction.a.shape[1]);
  const int scales = steps * instruction.scales->front().shape[1];
  const Values operands = {resized(builder, dot->left(), m, steps * instruction.a.shape[1]),
                           resized(builder, dot->right(), steps * instruction.b.shape[0], n),
                           resized(builder, dot->accumulator(), m, n),
                           resized(builder, dot->left_scales(), m, scales),
                           resized(builder, dot->right_scales(), n, scales)};
  if (instruction.asynchronous) {
    return resized(builder, multiply_in_tensor_memory(builder, operands, instruction), rows,
                   shape.back());
  }
  const Type type = operands[2]->type;
  const MmaAttr attribute{
      instruction.name,
      share_among_warps(type.shape(), instruction, warp_count(function, dot->parent), false)};
  return resized(builder, builder.value(OpKind::mma_scaled, operands, type, attribute), rows,
                 shape.back());
}

// An instruction with scales may be deeper than any for plain 8-bit floats, and is then faster.
void give_unit_scales(Function& function, const Target& target, Op* dot) {
  constexpr int kUnitScale = 127;
  const Type a = dot->left()->type, b = dot->right()->type;
  const MatrixInstruction* scaled =
      is_float8(a.dtype()) ? target.find_scaled_instruction(a.dtype(), b.dtype(), DType::uint8)
                           : nullptr;
  const MatrixInstruction* plain =
      choose_instruction(*dot, warp_count(function, dot->parent), target);
  if (!scaled || !plain || scaled->k <= plain->k || a.rank() != 2 ||
      a.shape()[1] % scaled->k != 0 || dot->result()->type.dtype() != scaled->accumulator) {
    return;
  }
  Builder builder = Builder::before(function, dot);
  Values operands = dot->operands();
  for (const int lines : dot->result()->type.shape()) {
    operands.push_back(
        builder.integer(Type::tile(DType::uint8, {lines, a.shape()[1] / kScaleGroup}), kUnitScale));
  }
  dot->result()->replace_uses_with(
      builder.value(OpKind::dot_scaled, operands, dot->result()->type));
  dot->erase();
}

}  // namespace

// Batches first; then whichever of rows and columns is longer, which reads the fewest operands.
Dims share_among_warps(const Dims& shape, const MatrixInstruction& instruction, int warp_count,
                       bool rows_first) {
  const int rows = std::ssize(shape) - 2;
  const int columns = rows + 1;
  Dims warps(shape.size(), 1);
  const auto can_split = [&](int dim, int tile) { return shape[dim] / tile / warps[dim] % 2 == 0; };
  for (int groups = warp_count / instruction.warps(); groups > 1; groups /= 2) {
    const bool taller = shape[rows] / warps[rows] > shape[columns] / warps[columns];
    if (rows > 0 && can_split(0, 1)) {
      warps[0] *= 2;
    } else if (can_split(rows, instruction.m) &&
               (rows_first || taller || !can_split(columns, instruction.n))) {
      warps[rows] *= 2;
    } else if (can_split(columns, instruction.n)) {
      warps[columns] *= 2;
    }
  }
  return warps;
}

void plan_dots(Function& function, const Target& target) {
  for (Op* dot : find_ops(function.body(), OpKind::dot)) give_unit_scales(function, target, dot);
  const auto chained = find_chained_dots(function);
  for (Op* dot : find_ops(function.body(), OpKind::dot)) {
    dot->result()->replace_uses_with(lower_dot(function, target, dot, chained.contains(dot)));
    dot->erase();
  }
  for (Op* dot : find_ops(function.body(), OpKind::dot_scaled)) {
    dot->result()->replace_uses_with(lower_scaled_dot(function, target, dot));
    dot->erase();
  }
  read_once_for_each_way(function);
}

}  // namespace kiln::passes
