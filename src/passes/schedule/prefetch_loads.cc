// Starts a loop's loads into registers one iteration before their use, so that the wait for memory
// overlaps work.
//
//   for i in 0..n:               next = load(0) if 0 < n
//     x = load(i)         =>     for i in 0..n:
//     use(x)                       x = next
//                                  next = load(i + 1) if i + 1 < n
//                                  use(x)
//
// An iteration of a recurrence is much shorter than that wait, so a loop that loads little is first
// unrolled. Running further ahead would not do: moving a register waits for its load.
//
// Legal when nothing that a load passes may write what it reads; MemoryOrder decides that.
#include <algorithm>
#include <vector>

#include "analysis/memory_order.h"
#include "analysis/resources.h"
#include "ir/core/builder.h"
#include "ir/explicit.h"
#include "ir/queries.h"
#include "passes/canonical/unroll.h"
#include "passes/passes.h"
#include "passes/schedule/early_iteration.h"

namespace kiln::passes {
namespace {

using namespace analysis;
using namespace ir;

constexpr const char* kDeclined = "loads do not run ahead";

// The counts of registers are for warps of this many lanes. Wider ones have as many bytes in fewer.
constexpr int kUsualLanes = 32;
// More would cost too many resident warps.
constexpr int kMostRegisters = 64;
// With this many in flight, a thread gains nothing from unrolling, if others cover its waits.
constexpr int kAmpleRegisters = 16;
constexpr int kFewRegisters = 4;
constexpr int kMostCopies = 8;
// Of the unrolled body, for each thread. It bounds the time that LLVM and the assembler take.
constexpr int kMostInstructions = 1200;
// The assembler unrolls a shorter loop whole, and then starts all of its loads at once.
constexpr int kLeastIterations = 8;

int registers_for(const std::vector<Op*>& loads) {
  int registers = 0;
  for (const Op* load : loads) registers += registers_in_flight(*load);
  return registers;
}

// Whether the load's operands can be had for any iteration at the price of some arithmetic.
bool has_early_address(Op* load, const Op* loop) {
  Slice slice(loop);
  slice.add(load);
  return std::ranges::all_of(loop->regions[0]->ops(), [&](const Op* op) {
    return op == load || !slice.contains(op) || (is_pure(op) && op->regions.empty());
  });
}

std::vector<Op*> loads_that_may_run_ahead(Op* loop, const MemoryOrder& order) {
  const Roots clobbered = order.clobbered_by(loop);
  std::vector<Op*> loads;
  for (Op* op : loop->regions[0]->ops()) {
    if (op->kind != OpKind::load || channel_filled_by(op)) continue;
    const auto may_read = [&](Roots roots) {
      return order.aliasing(order.read_by(op), roots) != Aliasing::none;
    };
    if (may_read(clobbered) && may_read(order.clobbered_ahead_of(op))) continue;
    // A ring's producers run further ahead than this would.
    if (op->result()->type.is_scalar() && !find_ops(*loop->regions[0], OpKind::wait).empty())
      continue;
    if (has_early_address(op, loop)) loads.push_back(op);
  }
  return loads;
}

// A load that stays behind is waited for in each iteration, and the others take no longer beside
// it.
Verdict objection_by_others(const Op* loop, const std::vector<Op*>& early) {
  for (Op* load : loop->regions[0]->ops()) {
    const bool stays = load->kind == OpKind::load && std::ranges::count(early, load) == 0;
    if (stays && !channel_filled_by(load) && load->result()->type.is_distributed() &&
        has_early_address(load, loop)) {
      return Objection{"another of the loop's loads has to follow its stores"};
    }
  }
  return {};
}

// A rough count for one thread, or nothing if the body holds what must not be copied.
std::optional<int> instructions_if_unrollable(const Op* loop) {
  constexpr int kReductionInstructions = 12;
  int instructions = 0;
  bool is_unrollable = true;
  walk(*loop->regions[0], [&](const Op* op) {
    is_unrollable &=
        !op->is_loop() && (!is_made_by_passes(op->kind) || op->kind == OpKind::convert_layout);
    if (op->results.empty()) return;
    instructions += registers_of(op->results[0]) * instructions_per_element(*op);
    if (op->kind == OpKind::reduce) instructions += kReductionInstructions;
  });
  return is_unrollable ? std::optional(instructions + 1) : std::nullopt;
}

// A loop that only reduces often has too few iterations to reach an unrolled one.
bool may_be_short(const Op* loop) {
  return !constant_integer(loop->trip_count()) &&
         find_ops(*loop->regions[0], OpKind::store).empty();
}

// Whether what an iteration stores depends on the one before. The work along such a loop cannot be
// shared among programs, so there are few of those, and little to cover its waits.
bool is_recurrence(Op* loop) {
  Slice stored(loop);
  for (const Op* store : find_ops(*loop->regions[0], OpKind::store))
    stored.add(store->stored_value());
  return std::ranges::any_of(carries(loop), [&](const Carry& carry) {
    return stored.contains(carry) && carry.result()->type.is_float();
  });
}

int choose_copies(Op* loop, int registers, int budget, int widening) {
  const std::optional<int> instructions = instructions_if_unrollable(loop);
  const std::optional<int64_t> count = constant_integer(loop->trip_count());
  if (!instructions || may_be_short(loop)) return 1;
  // With fewer than two of its iterations, the new loop would have nothing to overlap.
  const int64_t iterations = count.value_or(2 * kMostCopies);
  if (!is_recurrence(loop)) budget = std::min(budget / 2, kAmpleRegisters / widening);
  int copies = kMostCopies;
  while (copies > 1 && (copies * registers > budget || copies * *instructions > kMostInstructions ||
                        2 * copies > iterations)) {
    copies /= 2;
  }
  return copies;
}

void run_ahead(Function& function, Op* loop, const std::vector<Op*>& loads) {
  Slice slice(loop);
  for (Op* load : loads) slice.add(load);
  std::vector<Carry> needed;
  for (const Carry& carry : carries(loop)) {
    if (slice.contains(carry)) needed.push_back(carry);
  }
  Value* count = loop->trip_count();
  Value* number = loop->regions[0]->arguments[0];

  // The early side has its own copy of each carry that it depends on.
  Builder before = Builder::before(function, loop);
  Value* zero = before.integer(count->type, 0);
  Value* one = before.integer(count->type, 1);
  ValueMap at_start;
  at_start.set(number, zero);
  for (const Carry& carry : needed) at_start.set(carry.argument(), carry.initial());
  EarlyIteration first(loop, slice, std::move(at_start),
                       before.compare(Predicate::gt, count, zero));
  Values early;
  for (const Op* load : loads) early.push_back(load->result());
  for (const Carry& carry : needed) early.push_back(carry.next());
  std::vector<Carry> copies;
  for (Value* value : early) {
    copies.push_back(add_carry(function, loop, first.compute(before, value)));
  }

  Builder start = Builder::before(function, loop->regions[0]->first);
  Value* next_number = start.value(OpKind::add, {number, one});
  ValueMap one_ahead;
  one_ahead.set(number, next_number);
  for (size_t index = 0; index < needed.size(); ++index) {
    one_ahead.set(needed[index].argument(), copies[loads.size() + index].argument());
  }
  EarlyIteration next(loop, slice, std::move(one_ahead),
                      start.compare(Predicate::lt, next_number, count));
  for (size_t index = 0; index < early.size(); ++index) {
    copies[index].set_next(next.compute(start, early[index]));
  }
  for (size_t index = 0; index < loads.size(); ++index) {
    loads[index]->result()->replace_uses_with(copies[index].argument());
    loads[index]->erase();
  }
}

struct Choice {
  Op* loop;
  int copies;
};

std::vector<Choice> choose_loops(Function& function, const Target& target) {
  const MemoryOrder order(function);
  const Liveness liveness(function);
  // The early loads' addresses take as many spare registers again.
  const int available = available_registers(function, target) - 2 * kSpareRegisters;
  const int widening = target.wave_size / kUsualLanes;
  std::vector<Choice> choices;
  for (Op* loop : find_ops(function.body(), OpKind::for_)) {
    const int64_t iterations = constant_integer(loop->trip_count()).value_or(kLeastIterations);
    if (loop->attr<LoopAttr>().num_stages == 1 || iterations < kLeastIterations) continue;
    const std::vector<Op*> loads = loads_that_may_run_ahead(loop, order);
    if (loads.empty()) continue;
    if (function.remarks.declines(loads[0]->location, kDeclined, objection_by_others(loop, loads)))
      continue;
    const int registers = registers_for(loads);
    // With so little in flight, the assembler's own unrolling does better.
    if (may_be_short(loop) && registers <= kFewRegisters && instructions_if_unrollable(loop))
      continue;
    const int budget = std::min(kMostRegisters / widening, available - liveness.peak_within(loop));
    if (registers <= budget) {
      function.remarks.applied(loads[0]->location, "loads run an iteration ahead, in registers");
      choices.push_back({loop, choose_copies(loop, registers, budget, widening)});
      continue;
    }
    function.remarks.declined(loads[0]->location, kDeclined,
                              {absl::StrCat("they would take ", registers, " more registers"),
                               "use smaller tiles or more warps"});
  }
  return choices;
}

}  // namespace

absl::Status prefetch_loads(Function& function, const Target& target) {
  if (find_authored(function)) return absl::OkStatus();
  std::vector<Choice> choices = choose_loops(function, target);
  for (auto& [loop, copies] : choices) {
    if (copies > 1) loop = unroll(function, loop, copies);
  }
  // The analysis knows nothing of the ops that running ahead makes.
  const MemoryOrder order(function);
  std::vector<std::vector<Op*>> loads;
  for (const Choice& choice : choices)
    loads.push_back(loads_that_may_run_ahead(choice.loop, order));
  for (size_t index = 0; index < choices.size(); ++index) {
    run_ahead(function, choices[index].loop, loads[index]);
  }
  return absl::OkStatus();
}

}  // namespace kiln::passes
