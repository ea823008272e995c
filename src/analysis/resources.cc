// Counts registers from layouts, and keeps each tile from its definition to its last use.
#include "analysis/resources.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "analysis/registers/allocation.h"
#include "ir/core/carry.h"
#include "ir/hardware/hardware.h"
#include "ir/queries.h"

namespace kiln::analysis {

using namespace ir;

namespace {

constexpr int kStreamedRegisters = 32;
// Of the predicted registers. The assembler seldom takes fewer.
constexpr double kLeastShare = 0.75;

bool is_only_multiplied(const Value* tile) {
  return std::ranges::all_of(tile->uses, [](const Use& use) {
    if (use.user->kind == OpKind::permute || drops_leading_ones(*use.user))
      return is_only_multiplied(use.user->result());
    return (use.user->kind == OpKind::dot || use.user->kind == OpKind::dot_scaled) &&
           use.index != 2;
  });
}

// Of all threads together.
int registers_before_layouts(const Value* value) {
  if (!value->type.is_distributed() || only_renames(value->op)) return 0;
  if (value->op && is_loaded_for_dots(*value->op)) return 0;
  const int64_t bytes = element_count(value->type.shape()) * value->type.element().bytes();
  // A thread keeps one pointer for each vector.
  constexpr int kUsualVector = 8;
  return static_cast<int>(bytes / kRegisterBytes / (value->type.is_pointer() ? kUsualVector : 1));
}

// Of a tile that only goes into a copy's addresses, a thread computes one element for each vector.
int elements_for_each_address(const Value* tile, int depth = 0) {
  constexpr int kDeepest = 4;
  if (tile->type.is_float() || tile->uses.size() != 1 || depth == kDeepest) return 1;
  const Op* user = tile->uses[0].user;
  if (user->kind == OpKind::copy_in) return user->attr<AccessAttr>().vector;
  const bool adds = user->kind == OpKind::add || user->kind == OpKind::offset;
  return adds ? elements_for_each_address(user->result(), depth + 1) : 1;
}

// Whether it is read from shared memory a few products ahead of its only use.
bool is_streamed(const Value* tile) {
  const Op* read = tile->defined_by(OpKind::shared_load);
  if (!read) return false;
  while (tile->uses.size() == 1 && only_renames(tile->uses[0].user))
    tile = tile->uses[0].user->result();
  return tile->uses.size() == 1 && tile->uses[0].user->kind == OpKind::mma &&
         tile->uses[0].index != Op::kAccumulator && !is_kept_apart(read, tile->uses[0].user);
}

BlockNeeds needs_with(const Function& function, int registers, int64_t shared_bytes,
                      const Target& target) {
  const int programs = function.attr.programs_per_block;
  BlockNeeds needs{.warps = function.attr.num_warps * programs,
                   .registers = std::min(registers, available_registers(function, target)),
                   .shared_bytes = shared_bytes * programs};
  if (const Op* partitions = find_partitions(function)) {
    const auto& attr = partitions->attr<PartitionAttr>();
    needs.warps = attr.all_warps();
    // Warps that trade registers start with all that there are.
    if (attr.trades_registers()) needs.registers = target.registers_at_launch(attr);
  }
  return needs;
}

}  // namespace

bool is_loaded_for_dots(const Op& op) {
  return (op.kind == OpKind::load || op.kind == OpKind::tensor_load) &&
         is_only_multiplied(op.result());
}

bool is_kept_apart(const Op* read, const Op* dot) {
  if (read->parent != dot->parent) return true;
  for (const Op* op = read->next; op != dot; op = op->next) {
    if (op->scratch() || has_carries(op) || op->kind == OpKind::wait || op->kind == OpKind::mma ||
        op->kind == OpKind::shared_store) {
      return true;
    }
  }
  return false;
}

int registers_of(const Value* value) {
  if (!value->type.layout() || only_renames(value->op)) return 0;
  const int bytes = value->type.layout()->live_slots() * value->type.element().bytes();
  return ceil_div(bytes / elements_for_each_address(value), kRegisterBytes);
}

int registers_in_flight(const Op& load) {
  const Layout* layout = load.result()->type.layout();
  if (!layout) return 1;
  const auto& access = load.attr<AccessAttr>();
  const int vector = std::min(access.vector, layout->run_length(access.axis));
  return std::max(registers_of(load.result()), layout->live_slots() / vector);
}

int available_registers(const Function& function, const Target& target) {
  if (const Op* partitions = find_partitions(function)) {
    if (const int most = std::ranges::max(partitions->attr<PartitionAttr>().registers)) return most;
  }
  const int threads = function.attr.num_warps * target.wave_size;
  return std::min(target.registers_per_thread, target.registers_per_block / threads);
}

int instructions_per_element(const Op& op) {
  constexpr int kLongOp = 8;
  if (only_renames(&op)) return 0;
  const bool divides = op.kind == OpKind::div || op.kind == OpKind::rem;
  if (divides && op.result()->type.is_integer() && !constant_bits(op.right())) return 2 * kLongOp;
  return divides || is_special_function(op) || op.kind == OpKind::call ? kLongOp : 1;
}

Liveness::Liveness(const Function& function)
    : index_tiles_(function), ranges_(function), live_(ranges_.end() + 1) {
  // The changes first, and then their running sum.
  walk(function.body(), [&](const Op* op) {
    for (const Value* result : op->results) add(result);
    for (const Region* region : op->regions) {
      for (const Value* argument : region->arguments) add(argument);
    }
  });
  std::partial_sum(live_.begin(), live_.end(), live_.begin());
}

int Liveness::peak() const { return std::ranges::max(live_); }

int Liveness::peak_between(const Op* first, const Op* last) const {
  return *std::max_element(live_.begin() + ranges_.first(first),
                           live_.begin() + ranges_.last(last) + 1);
}

void Liveness::reserve(const Op* first, const Op* last, int registers) {
  for (int time = ranges_.first(first); time < ranges_.first(last); ++time) {
    live_[time] += registers;
  }
}

void Liveness::add(const Value* value) {
  // Masks have registers of their own.
  if (index_tiles_.contains(value) || value->type.is_boolean()) return;
  int registers = value->type.layout() ? registers_of(value) : registers_before_layouts(value);
  if (value->type.layout() && is_streamed(value))
    registers = std::min(registers, kStreamedRegisters);
  if (registers == 0) return;
  live_[ranges_.definition(value)] += registers;
  live_[ranges_.last_use(value)] -= registers;
}

BlockNeeds estimate_needs(const Function& function, int64_t shared_bytes, const Target& target) {
  return needs_with(function, predict_allocation(function), shared_bytes, target);
}

BlockNeeds least_needs(const Function& function, int64_t shared_bytes, const Target& target) {
  const int predicted =
      std::min(predict_allocation(function), available_registers(function, target));
  return needs_with(function, static_cast<int>(predicted * kLeastShare), shared_bytes, target);
}

}  // namespace kiln::analysis
