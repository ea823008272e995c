// Hopper's asynchronous warpgroup products, and the descriptors of their operands (PTX ISA 9.7.15).
#include <algorithm>
#include <bit>

#include <absl/strings/str_format.h>
#include <llvm/ADT/SetVector.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

#include "ir/hardware/hardware.h"
#include "ir/queries.h"
#include "targets/nvidia/families.h"
#include "targets/nvidia/ptx.h"
#include "targets/nvidia/sm90/panel_operand.h"

namespace kiln::targets::nvidia {
namespace {

using llvm::Value;

// The registers that a thread needs besides one instruction's accumulators.
constexpr int kOtherRegisters = 32;

// An operand from which this warpgroup reads its own rows or columns.
PanelOperand own_part(Emitter& emitter, const ir::Value* view, int k_dim,
                      const ir::Layout& result) {
  ir::LinearMap groups = result.warps.then(
      [&](uint32_t position) { return result.cover().coordinate(position, 1 - k_dim); });
  // The first two warp bits are the instruction's own.
  groups.bases[0] = groups.bases[1] = 0;
  return {emitter, view, k_dim, emitter.apply(groups, emitter.warp())};
}

// The assembler holds each instruction to these, whatever a partition gets later.
int registers_at_launch(const Emitter& emitter) {
  const ir::Op* partitions = ir::find_partitions(emitter.function);
  if (partitions) return emitter.chip.registers_at_launch(partitions->attr<ir::PartitionAttr>());
  return emitter.chip.registers_at_launch(emitter.function.attr.num_warps * emitter.chip.wave_size);
}

// The columns that one instruction takes: as many as lie side by side in a warpgroup's registers.
int widest_product(const Emitter& emitter, const ir::Op& product) {
  const ir::Layout& result = *product.result()->type.layout();
  const unsigned held =
      result.cover().coordinate(result.registers.output_mask() | result.lanes.output_mask(), 1);
  const int affordable = static_cast<int>(
      std::bit_floor(unsigned(2 * (registers_at_launch(emitter) - kOtherRegisters))));
  // Padding is a copy beside its source, and ptxas may find no room for two of the widest.
  const int copies = product.accumulator()->defined_by(ir::OpKind::window) ? 2 : 1;
  return std::min({1 << std::countr_one(held), ir::kWidestDot / copies, affordable});
}

Slots register_operand(Emitter& emitter, const ir::Value* a, const ir::Layout& fragment, int row,
                       int k) {
  const ir::Layout& layout = *a->type.layout();
  const ir::Cover cover = layout.cover();
  Slots elements;
  for (int slot = 0; slot < fragment.slots(); ++slot) {
    const uint32_t position =
        cover.position({row, k}) | ir::fragment_position(fragment, slot, cover, 2);
    elements.push_back(emitter.slots(a)[layout.slot_of(position)]);
  }
  return emitter.to_words(emitter.pack(elements));
}

// Whether a product's left operand may stay in its registers from one iteration of a loop to the
// next.
bool outlives_an_iteration(const ir::Op& product) {
  const ir::Op* loop = product.parent_op();
  while (loop && !loop->is_loop()) loop = loop->parent_op();
  if (!loop) return false;
  const ir::Value* a = product.left();
  if (!a->op && a->uses.size() > 1) return true;
  // What an iteration computes from invariants alone, ptxas may hoist.
  llvm::SmallSetVector<const ir::Value*, 16> sources;
  sources.insert(a);
  for (size_t index = 0; index < sources.size(); ++index) {
    const ir::Value* source = sources[index];
    if (!ir::is_defined_inside(source, loop)) continue;
    if (!source->op || !source->op->regions.empty() || !ir::is_pure(source->op)) return false;
    sources.insert_range(source->op->operands());
  }
  return true;
}

// Whether arithmetic was scheduled between an earlier wait and this one, to run during its product.
bool follows_overlapped_work(const ir::Op& wait) {
  bool computes = false;
  for (const ir::Op* op = wait.previous; op && op->kind != ir::OpKind::mma_async;
       op = op->previous) {
    if (op->kind == ir::OpKind::mma_wait) return computes;
    computes |= ir::is_elementwise(op->kind) && op->result()->type.is_distributed();
  }
  return false;
}

struct Product {
  int row, column, width;
  llvm::SmallVector<int, 128> slots;  // of its accumulators, in the instruction's order
};

std::vector<Product> list_products(const ir::Layout& result, const ir::Layout& fragment,
                                   int widest) {
  const ir::Cover cover = result.cover();
  std::vector<Product> products;
  for (int first = 0; first < result.slots(); first += fragment.slots()) {
    const uint32_t position = result.registers.apply(first);
    if (!cover.contains(position)) continue;
    const ir::Dims corner = cover.coordinates(position);
    if (corner[1] % widest == 0) products.push_back({corner[0], corner[1], 0});
    products.back().width += fragment.shape[1];
    for (int slot = 0; slot < fragment.slots(); ++slot)
      products.back().slots.push_back(first + slot);
  }
  return products;
}

}  // namespace

void lower_mma_async(Emitter& emitter, const ir::Op& op) {
  const ir::MatrixInstruction& instruction =
      *emitter.chip.find_matrix_instruction(op.attr<ir::MmaAttr>().instruction);
  const ir::Layout& result = *op.result()->type.layout();
  const ir::Value* a = op.left();
  const int depth = a->type.shape()[1];
  const std::vector<Product> products =
      list_products(result, instruction.c, widest_product(emitter, op));
  const PanelOperand b = own_part(emitter, op.right(), 0, result);
  std::optional<PanelOperand> a_panels;
  if (a->type.is_shared()) a_panels.emplace(own_part(emitter, a, 1, result));

  // ptxas (12.8 to 13.0 at least) gives such registers to the left operand of the loop's next
  // product.
  const bool must_copy = !a_panels && outlives_an_iteration(op);
  // Every register that the products read is written before the fence.
  std::map<std::pair<int, int>, Slots> a_words;
  for (int k = 0; k < depth && !a_panels; k += instruction.k) {
    for (const Product& product : products) {
      Slots& words = a_words[{product.row, k}];
      if (!words.empty()) continue;
      words = register_operand(emitter, a, instruction.a, product.row, k);
      if (must_copy) hide_from_ptxas(emitter, words);
      pin(emitter, words);
    }
  }
  std::string modifiers = ir::is_float(instruction.accumulator) ? ", 1, 1" : "";
  if (instruction.transposes) {
    if (a_panels) absl::StrAppend(&modifiers, ", ", a_panels->is_transposed() ? 1 : 0);
    absl::StrAppend(&modifiers, ", ", b.is_transposed() ? 1 : 0);
  }
  const std::string types = instruction.name.substr(instruction.name.find('.'));

  Slots sums = emitter.slots(op.accumulator());
  if (!Emitter::is_false(emitter.scalar(op.adds_accumulator()))) pin(emitter, sums);
  int fenced_row = -1;
  for (int k = 0; k < depth; k += instruction.k) {
    for (const Product& product : products) {
      // Rows in registers may be equal, and ptxas (12.8 to 13.0 at least) drops a product that
      // repeats another since the last fence.
      if (fenced_row < 0 || (k == 0 && !a_panels && product.row != fenced_row)) {
        Ptx(emitter).run("wgmma.fence.sync.aligned;");
        fenced_row = product.row;
      }
      Value* adds = k == 0 ? emitter.scalar(op.adds_accumulator()) : emitter.getTrue();
      Slots before;
      for (int slot : product.slots) before.push_back(sums[slot]);
      Ptx ptx(emitter);
      const std::string accumulators = Emitter::is_false(adds)
                                           ? ptx.outputs(before[0]->getType(), std::ssize(before))
                                           : ptx.updates(before);
      const std::string left = a_panels ? ptx.input(a_panels->descriptor(product.row, k))
                                        : ptx.inputs(a_words[{product.row, k}]);
      const std::string right = ptx.input(b.descriptor(product.column, k));
      const Slots after = ptx.run(absl::StrFormat(
          "wgmma.mma_async.sync.aligned.m64n%dk%d%s %s, %s, %s, %s%s;", product.width,
          instruction.k, types, accumulators, left, right, ptx.input(adds), modifiers));
      for (size_t index = 0; index < after.size(); ++index)
        sums[product.slots[index]] = after[index];
    }
  }
  Ptx(emitter).run("wgmma.commit_group.sync.aligned;");
  emitter.bind(op.result(), std::move(sums));
}

void lower_mma_wait(Emitter& emitter, const ir::Op& op) {
  const int in_flight = op.attr<ir::WaitAttr>().in_flight;
  // ptxas would move the wait above that arithmetic, but moves nothing across a profiling event.
  // It also keeps ptxas 12.8 from mistaking what follows a loop for a read of products in flight.
  if (follows_overlapped_work(op) || op.source()->defined_by(ir::OpKind::for_))
    emitter.CreateIntrinsic(llvm::Intrinsic::nvvm_pm_event_mask, {emitter.getInt16(1)});
  Slots sums = emitter.slots(op.source());
  Slots none;
  // A product that is only carried to the next iteration may still be running, and must not be
  // touched.
  const bool is_read = in_flight == 0 || llvm::any_of(op.result()->uses, [](const ir::Use& use) {
                         return use.user->kind != ir::OpKind::yield;
                       });
  pin(emitter, is_read ? sums : none,
      absl::StrFormat("wgmma.wait_group.sync.aligned %d;", in_flight));
  emitter.bind(op.result(), std::move(sums));
}

// Each warpgroup has a named barrier, at which it meets the group whose turn comes before its own.
// The first group goes there at the end of a round rather than the start, so rounds need no set-up.
void lower_turn(Emitter& emitter, const ir::Op& op) {
  constexpr int kFirstBarrier = 8;
  const int group_warps = emitter.chip.partition_warps;
  Value* group = emitter.CreateUDiv(emitter.warp(), emitter.getInt32(group_warps));
  const auto meet = [&](const char* how, Value* owner, Value* predicate) {
    Ptx ptx(emitter);
    const std::string id = ptx.input(emitter.CreateAdd(owner, emitter.getInt32(kFirstBarrier)));
    ptx.run(absl::StrFormat("%sbar.%s %s, %d;", ptx.when(predicate), how, id,
                            2 * group_warps * emitter.chip.wave_size));
  };
  switch (op.attr<ir::TurnAttr>().step) {
    case ir::TurnStep::take: return meet("sync", group, emitter.CreateIsNotNull(group));
    case ir::TurnStep::end: return meet("sync", emitter.getInt32(0), emitter.CreateIsNull(group));
    case ir::TurnStep::pass: break;
  }
  Value* next = emitter.CreateURem(emitter.CreateAdd(group, emitter.getInt32(1)),
                                   emitter.getInt32(emitter.partition.warps / group_warps));
  meet("arrive", next, emitter.getTrue());
}

}  // namespace kiln::targets::nvidia
