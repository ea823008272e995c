// Evaluates the scalar ops behind each count, as constant folding would.
#include "driver/launching/short_loops.h"

#include <algorithm>

#include "ir/core/builder.h"
#include "ir/core/scalar.h"
#include "ir/queries.h"

namespace kiln::driver {
namespace {

using namespace ir;

constexpr int64_t kMostIterations = 2;
// It bounds a launch's work, and keeps its values on the stack.
constexpr int kMostOps = 128;

// Each op is counted as often as it is reached.
bool follows_from_arguments(const Value* value, int& budget) {
  const Op* op = value->op;
  if (!op) return value->argument_of->parent == nullptr;
  const auto follows = [&](const Value* operand) {
    return follows_from_arguments(operand, budget);
  };
  return --budget >= 0 && value->type.is_scalar() && value->type.is_integer() &&
         (constant_bits(value) || is_elementwise(op->kind)) &&
         std::ranges::all_of(op->operands(), follows);
}

bool loads_tiles(const Op* loop) {
  return std::ranges::any_of(find_ops(*loop->regions[0], OpKind::load),
                             [](const Op* load) { return load->result()->type.is_distributed(); });
}

std::vector<Op*> find_loops(const Function& function) {
  const auto has = [&](OpKind kind) { return !find_ops(function.body(), kind).empty(); };
  if (!function.attr.warps_are_hint || has(OpKind::dot) || has(OpKind::dot_scaled)) return {};
  std::vector<Op*> loops;
  int budget = kMostOps;
  for (Op* loop : find_ops(function.body(), OpKind::for_)) {
    if (loops.size() < runtime::kMostCountedLoops && !constant_bits(loop->trip_count()) &&
        loads_tiles(loop) && follows_from_arguments(loop->trip_count(), budget)) {
      loops.push_back(loop);
    }
  }
  return loops;
}

}  // namespace

ShortLoops::ShortLoops(const Function& function) {
  absl::flat_hash_map<const Value*, int> places;
  for (const Value* parameter : function.parameters()) places[parameter] = parameter->index();
  for (const Op* loop : find_loops(function))
    counts_.push_back(place_of(loop->trip_count(), places));
}

int ShortLoops::place_of(const Value* value, absl::flat_hash_map<const Value*, int>& places) {
  if (const auto known = places.find(value); known != places.end()) return known->second;
  Step step{value->op};
  for (const Value* operand : value->op->operands())
    step.operands.push_back(place_of(operand, places));
  steps_.push_back(step);
  const int place = std::ssize(places);
  return places[value] = place;
}

runtime::LoopCounts ShortLoops::count(std::span<const uint64_t> arguments) const {
  if (counts_.empty()) return {};
  absl::InlinedVector<uint64_t, runtime::kInlineArguments + kMostOps> values(arguments.begin(),
                                                                             arguments.end());
  for (const auto& [op, places] : steps_) {
    absl::InlinedVector<uint64_t, 3> operands;
    for (const int place : places) operands.push_back(values[place]);
    values.push_back(places.empty() ? *constant_bits(op->result())
                                    : evaluate_scalar(*op, operands));
  }
  runtime::LoopCounts counts{};
  for (size_t index = 0; index < counts_.size(); ++index) {
    if (values[counts_[index]] <= kMostIterations) counts[index] = values[counts_[index]];
  }
  return counts;
}

void assume_counts(Function& function, const runtime::LoopCounts& counts) {
  if (counts == runtime::LoopCounts()) return;
  const std::vector<Op*> loops = find_loops(function);
  for (size_t index = 0; index < loops.size(); ++index) {
    if (!counts[index]) continue;
    Op* loop = loops[index];
    Builder before = Builder::before(function, loop);
    loop->set_operand(Op::kTripCount, before.integer(loop->trip_count()->type, *counts[index]));
  }
}

}  // namespace kiln::driver
