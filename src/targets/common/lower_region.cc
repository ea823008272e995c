// Walks a region, hands each op to its lowering, and lowers control flow and partitions itself.
#include <algorithm>

#include "ir/queries.h"
#include "targets/common/llvm/line_table.h"
#include "targets/common/lower.h"
#include "targets/common/timers.h"

namespace kiln::targets {
namespace {

using ir::Op;
using ir::OpKind;

class RegionLowering {
 public:
  RegionLowering(Emitter& emitter, LineTable& lines, Timers& timers)
      : emitter_(emitter), lines_(lines), timers_(timers) {}

  // Gives the slots of all that the region yields, one value after another.
  Slots lower(const ir::Region& region) {
    timers_.enter(region);
    for (const Op* op = region.first; op != region.last; op = op->next) {
      lines_.move_to(op->location);
      timers_.before(*op);
      lower_op(*op);
      if (!emitter_.status().ok()) stand_in_for_results(*op);
    }
    lines_.move_to(region.last->location);
    timers_.leave(region);
    return flatten(region.last->operands());
  }

 private:
  // How many neighbouring slots cross a branch in one register. Apart, narrow elements would take a
  // register each, and be packed again for every use.
  static int slots_per_word(const ir::Value* value) {
    const ir::Layout* layout = value->type.layout();
    if (!layout || value->type.is_boolean()) return 1;
    const int count = std::max(4 / value->type.element().bytes(), 1);
    for (int slot = 0; slot < std::max(layout->slots(), count); ++slot) {
      const auto is_dead = [&](int index) { return layout->presence(index) == ir::Presence::dead; };
      if (slot == layout->slots() || is_dead(slot) != is_dead(slot - slot % count)) return 1;
    }
    return count;
  }

  // After a failure the module is thrown away, but the ops that follow still need operands.
  void stand_in_for_results(const Op& op) {
    for (const ir::Value* result : op.results) {
      if (result->type.is_scalar()) emitter_.bind(result, {emitter_.zero(result->type.element())});
    }
  }

  Slots flatten(std::span<ir::Value* const> values) const {
    Slots all;
    for (const ir::Value* value : values) {
      const int count = slots_per_word(value);
      for (llvm::ArrayRef rest = emitter_.slots(value); !rest.empty();
           rest = rest.drop_front(count)) {
        all.push_back(rest.front() ? emitter_.pack(rest.take_front(count)) : nullptr);
      }
    }
    return all;
  }

  void bind_flattened(std::span<ir::Value* const> values, llvm::ArrayRef<llvm::Value*> all) {
    for (const ir::Value* value : values) {
      const int count = slots_per_word(value);
      Slots slots;
      while (std::ssize(slots) < emitter_.layout(value).slots()) {
        llvm::Value* word = all.consume_front();
        slots.append(word ? emitter_.unpack(word) : Slots(count, nullptr));
      }
      emitter_.bind(value, std::move(slots));
    }
  }

  void lower_undefined(const Op& op) {
    llvm::Value* any = llvm::UndefValue::get(emitter_.type_of(op.result()->type.element()));
    emitter_.bind(op.result(), Emitter::make_slots(emitter_.layout(op.result()),
                                                   [&](int /*slot*/) { return any; }));
  }

  llvm::MDNode* loop_properties(const Op& loop) const {
    return loop.attr<ir::LoopAttr>().disable_licm ? emitter_.loop_property("llvm.licm.disable")
                                                  : nullptr;
  }

  void lower_for(const Op& op) {
    const ir::Region& body = *op.regions[0];
    const auto iteration = [&](llvm::Value* index, const Slots& carried) {
      emitter_.bind(body.arguments[0], {index});
      bind_flattened(std::span(body.arguments).subspan(1), carried);
      return lower(body);
    };
    bind_flattened(op.results, emitter_.repeat(emitter_.scalar(op.trip_count()),
                                               flatten(std::span(op.operands()).subspan(1)),
                                               iteration, loop_properties(op)));
  }

  void lower_while(const Op& op) {
    const Slots initial = flatten(op.operands());
    llvm::BasicBlock* before = emitter_.GetInsertBlock();
    llvm::BasicBlock* test = emitter_.new_block();
    emitter_.CreateBr(test);
    emitter_.SetInsertPoint(test);
    const Slots carried = emitter_.make_phis(initial, before);
    bind_flattened(op.regions[0]->arguments, carried);
    const Slots tested = lower(*op.regions[0]);

    llvm::BasicBlock* body = emitter_.new_block();
    llvm::BasicBlock* done = emitter_.new_block();
    emitter_.CreateCondBr(tested[0], body, done);
    emitter_.SetInsertPoint(body);
    bind_flattened(op.regions[1]->arguments, llvm::ArrayRef(tested).drop_front());
    const Slots next = lower(*op.regions[1]);
    Emitter::finish_phis(carried, next, emitter_.GetInsertBlock());
    emitter_.CreateBr(test)->setMetadata(llvm::LLVMContext::MD_loop, loop_properties(op));

    done->moveAfter(emitter_.GetInsertBlock());
    emitter_.SetInsertPoint(done);
    bind_flattened(op.results, llvm::ArrayRef(tested).drop_front());
  }

  // Without a branch around them, the assembler can spread copies among the products that follow.
  bool lower_as_predicated_copies(const Op& branch) {
    const auto is_copy = [](const Op* op) {
      return op->kind == OpKind::acquire || op->kind == OpKind::copy_in ||
             op->kind == OpKind::yield;
    };
    if (!emitter_.vendor->predicates_copies() || !branch.results.empty() ||
        branch.regions[1]->ops().size() != 1 ||
        !std::ranges::all_of(branch.regions[0]->ops(), is_copy) ||
        find_ops(*branch.regions[0], OpKind::copy_in).empty()) {
      return false;
    }
    emitter_.copy_predicate = emitter_.scalar(branch.condition());
    lower(*branch.regions[0]);
    emitter_.copy_predicate = emitter_.getTrue();
    return true;
  }

  void lower_if(const Op& op) {
    if (lower_as_predicated_copies(op)) return;
    std::array blocks = {emitter_.new_block(), emitter_.new_block()};
    llvm::BasicBlock* done = emitter_.new_block();
    emitter_.CreateCondBr(emitter_.scalar(op.condition()), blocks[0], blocks[1]);
    std::array<Slots, 2> yielded;
    for (int arm : {0, 1}) {
      blocks[arm]->moveAfter(emitter_.GetInsertBlock());
      emitter_.SetInsertPoint(blocks[arm]);
      yielded[arm] = lower(*op.regions[arm]);
      blocks[arm] = emitter_.GetInsertBlock();
      emitter_.CreateBr(done);
    }
    done->moveAfter(blocks[1]);
    emitter_.SetInsertPoint(done);
    const Slots results = emitter_.make_phis(yielded[0], blocks[0]);
    Emitter::finish_phis(results, yielded[1], blocks[1]);
    bind_flattened(op.results, results);
  }

  // A store to address 0 faults as surely as a trap instruction, and needs no branch. Given one of
  // those, ptxas would hold all partitions to the registers that they were launched with.
  void lower_trap(const Op& op) {
    llvm::Value* nowhere = llvm::Constant::getNullValue(emitter_.type_of({DType::int32, true}));
    emitter_.vendor->store_global(nowhere, emitter_.scalar(op.condition()), emitter_.getInt32(0),
                                  {.policy = {.is_volatile = true}});
  }

  void lower_per_thread(const Op& op) {
    const auto body = [&] { bind_flattened(op.results, lower(*op.regions[0])); };
    op.attr<ir::ThreadsAttr>().one ? emitter_.in_one_thread(body) : body();
  }

  // A region that holds no tile and meets no other thread needs only one thread to run it.
  static bool needs_one_thread(const ir::Region& region) {
    bool needs_more = false;
    ir::walk(region, [&](const Op* op) {
      const auto is_distributed = [](const ir::Value* value) {
        return value->type.is_distributed();
      };
      needs_more |= op->kind == OpKind::barrier || op->kind == OpKind::wait ||
                    op->kind == OpKind::per_thread || op->kind == OpKind::intrinsic ||
                    std::ranges::any_of(op->results, is_distributed);
    });
    return !needs_more;
  }

  // Each role is one arm of a chain of branches that never rejoin, as register counts require.
  void lower_partitions(const Op& op) {
    const auto& attr = op.attr<ir::PartitionAttr>();
    const Partition whole = emitter_.partition;
    int first_warp = 0;
    for (int index = 0; index < std::ssize(op.regions); ++index) {
      const Partition own{index, first_warp, attr.warps[index], index == 0 ? attr.teams : 1};
      first_warp += own.warps * own.teams;
      llvm::BasicBlock* later_roles = nullptr;
      if (index + 1 < std::ssize(op.regions)) {
        llvm::BasicBlock* role = emitter_.new_block();
        later_roles = emitter_.new_block();
        emitter_.CreateCondBr(
            emitter_.CreateICmpULT(emitter_.warp(), emitter_.getInt32(first_warp)), role,
            later_roles);
        emitter_.SetInsertPoint(role);
      }
      emitter_.partition = own;
      if (const int registers = attr.registers[index]; registers != 0) {
        emitter_.vendor->set_registers(registers,
                                       registers >= emitter_.chip.registers_at_launch(attr));
      }
      const ir::Region& region = *op.regions[index];
      if (needs_one_thread(region)) {
        emitter_.in_one_thread([&] {
          emitter_.partition.is_one_thread = true;
          lower(region);
        });
      } else {
        lower(region);
      }
      emitter_.vendor->end_partition(region);
      emitter_.partition = whole;
      if (!later_roles) break;
      timers_.end_track();
      emitter_.CreateRetVoid();
      later_roles->moveAfter(emitter_.GetInsertBlock());
      emitter_.SetInsertPoint(later_roles);
    }
  }

  void lower_op(const Op& op) {
    const auto define = [&](llvm::Value* value) { emitter_.bind(op.result(), {value}); };
    switch (op.kind) {
      case OpKind::program_id:
        return define(emitter_.vendor->program_id(op.attr<ir::AxisAttr>().axis));
      case OpKind::num_programs:
        return define(num_programs(emitter_, op.attr<ir::AxisAttr>().axis));
      case OpKind::program_count: return define(count_own_programs(emitter_));
      case OpKind::nth_program:
        return define(
            nth_program(emitter_, emitter_.scalar(op.source()), op.attr<ir::AxisAttr>().axis));
      case OpKind::constant: return lower_elementwise(emitter_, op);
      case OpKind::arange: return lower_arange(emitter_, op);
      case OpKind::splat:
      case OpKind::broadcast:
      case OpKind::reshape:
      case OpKind::permute:
      case OpKind::window: return lower_rearrangement(emitter_, op);
      case OpKind::hint: return emitter_.bind(op.result(), emitter_.slots(op.source()));
      case OpKind::convert_layout: return lower_conversion(emitter_, op);
      case OpKind::load: return lower_load(emitter_, op);
      case OpKind::store: return lower_store(emitter_, op);
      case OpKind::atomic: return lower_atomic(emitter_, op);
      case OpKind::reduce: return lower_reduce(emitter_, op);
      case OpKind::undefined: return lower_undefined(op);
      case OpKind::scan: return lower_scan(emitter_, op);
      case OpKind::map: return lower_map(emitter_, op);
      case OpKind::assembly: return lower_assembly(emitter_, op);
      case OpKind::call: return lower_call(emitter_, op);
      case OpKind::assume: return lower_assume(emitter_, op);
      case OpKind::for_: return lower_for(op);
      case OpKind::while_: return lower_while(op);
      case OpKind::if_: return lower_if(op);
      case OpKind::partitions: return lower_partitions(op);
      case OpKind::barrier: return emitter_.vendor->barrier();
      case OpKind::shared_alloc:
        return define(emitter_.shared_address(op.attr<ir::AllocAttr>().offset));
      case OpKind::shared_permute:
      case OpKind::shared_reshape: return define(emitter_.scalar(op.buffer()));
      case OpKind::shared_load: return lower_shared_load(emitter_, op);
      case OpKind::shared_store: return lower_shared_store(emitter_, op);
      case OpKind::shared_gather: return lower_shared_gather(emitter_, op);
      case OpKind::shared_count: return lower_shared_count(emitter_, op);
      case OpKind::shared_view: return lower_shared_view(emitter_, op);
      case OpKind::shared_address: return lower_shared_address(emitter_, op);
      case OpKind::per_thread: return lower_per_thread(op);
      case OpKind::thread_index: return define(emitter_.thread());
      case OpKind::to_fragment: return lower_to_fragment(emitter_, op);
      case OpKind::from_fragment: return lower_from_fragment(emitter_, op);
      case OpKind::team: return define(emitter_.team());
      case OpKind::trap: return lower_trap(op);
      case OpKind::channel: return;
      case OpKind::skip: return lower_skip(emitter_, op);
      case OpKind::acquire:
      case OpKind::commit:
      case OpKind::wait:
      case OpKind::release: return lower_channel_step(emitter_, op);
      case OpKind::fma_dot: return lower_fma_dot(emitter_, op);
      case OpKind::mma:
      case OpKind::mma_scaled: return lower_mma(emitter_, op);
      default:
        if (ir::is_elementwise(op.kind)) return lower_elementwise(emitter_, op);
        emitter_.vendor->emit(op);
    }
  }

  Emitter& emitter_;
  LineTable& lines_;
  Timers& timers_;
};

}  // namespace

Slots lower_region(Emitter& emitter, LineTable& lines, Timers& timers, const ir::Region& region) {
  return RegionLowering(emitter, lines, timers).lower(region);
}

}  // namespace kiln::targets
