// Plays a few iterations for one group of warps, which has a warp on each scheduler. An op blocks
// the group for as long as its unit needs, but an asynchronous dot only joins a queue. The other
// groups have the same work, and fill some of the time in which this one leaves a unit idle.
//
// With tensor memory, all groups wait for the same dots, and so are played together.
#include "analysis/timing.h"

#include <algorithm>
#include <deque>
#include <numeric>
#include <ranges>

#include <absl/container/flat_hash_map.h>

#include "analysis/resources.h"
#include "ir/queries.h"

namespace kiln::analysis {
namespace {

using namespace ir;

// The last two differ by the time of one in the steady state.
constexpr int kPlayedIterations = 3;

double bytes_of(Type type) {
  return static_cast<double>(element_count(type.shape())) * type.element().bytes();
}

double multiply_adds(const Op& dot) {
  return static_cast<double>(element_count(dot.accumulator()->type.shape())) *
         dot.left()->type.shape().back();
}

// In units of one of 16-bit floats.
double products_of(const Op& dot) {
  return multiply_adds(dot) * dot.left()->type.element().bytes() / 2;
}

void add_to(Timing& total, const Timing& part) {
  std::ranges::transform(total.busy, part.busy, total.busy.begin(), std::plus());
}

// Whether a select only puts two tiles side by side in a thread's registers.
bool joins(const Op& select) {
  const Type type = select.result()->type;
  const auto is_repeated = [&](const Value* arm) {
    const Op* broadcast = arm->defined_by(OpKind::broadcast);
    return broadcast &&
           2 * element_count(broadcast->source()->type.shape()) == element_count(type.shape());
  };
  return type.layout() && type.layout()->run_length(type.rank() - 1) > 1 &&
         std::ranges::all_of(select.operands() | std::views::drop(1), is_repeated);
}

// Adds up what ops ask of each unit, for all warps together.
class Work {
 public:
  Work(int warps, const Target& target)
      : lanes_(target.wave_size), threads_(warps * lanes_), model_(target.model) {}

  Timing of(const Op& op) const {
    Timing work;
    add(op, 1, work);
    return work;
  }

 private:
  // Copies that several threads hold are each computed.
  double elements_of(const Value* value) const {
    const Layout* layout = value->type.layout();
    return layout ? static_cast<double>(layout->live_slots()) * threads_ : threads_;
  }

  // Each group reads its own operands. These are the bytes that its products do not outlast.
  double bytes_that_starve(const Op& dot) const {
    constexpr int kRowsOfAGroup = 64;
    const int groups = std::max(threads_ / lanes_ / model_.warp_schedulers, 1);
    const int strips = std::max(dot.accumulator()->type.shape()[0] / kRowsOfAGroup, 1);
    double bytes = bytes_of(dot.right()->type) * strips;
    if (dot.left()->type.is_shared())
      bytes += bytes_of(dot.left()->type) * std::max(groups / strips, 1);
    const double cycles = products_of(dot) / model_.matrix_multiply_adds;
    return std::max(bytes - cycles * model_.shared_bytes, 0.0);
  }

  void add(const Op& op, double share, Timing& work) const {
    const auto use = [&](Unit unit, double amount, int rate) {
      work.busy_on(unit) += share * amount / rate;
    };
    switch (op.kind) {
      case OpKind::mma:
      case OpKind::mma_scaled:
      case OpKind::tmem_mma: return use(Unit::matrix, products_of(op), model_.matrix_multiply_adds);
      case OpKind::mma_async:
        use(Unit::matrix, products_of(op), model_.matrix_multiply_adds);
        return use(Unit::shared_memory, bytes_that_starve(op), model_.shared_bytes);
      // What the buffer has no room for waits until earlier boxes have left.
      case OpKind::warp_copy_out: {
        const double bytes = bytes_of(op.block_of_warps()->type);
        const double room = bytes_of(op.block()->type) * op.block()->op->attr<AllocAttr>().slots;
        use(Unit::shared_memory, bytes, model_.shared_bytes);
        return use(Unit::shared_memory, std::max(bytes - room, 0.0), model_.global_bytes);
      }
      case OpKind::fma_dot:
        return use(Unit::arithmetic, multiply_adds(op), model_.arithmetic_lanes);
      case OpKind::shared_load:
        return use(Unit::shared_memory,
                   elements_of(op.result()) * op.result()->type.element().bytes(),
                   model_.shared_bytes);
      case OpKind::shared_store:
        return use(Unit::shared_memory, bytes_of(op.stored_tile()->type), model_.shared_bytes);
      // The threads that make it are held up until the cache has read and written it.
      case OpKind::atomic:
        use(Unit::shared_memory, 2 * bytes_of(op.stored_value()->type), model_.global_bytes);
        [[fallthrough]];
      case OpKind::load:
      case OpKind::store:
        return use(Unit::global_memory, bytes_of(op.stored_value()->type), model_.global_bytes);
      // Copies are counted where they arrive, since they may be made in another partition.
      case OpKind::wait:
        if (!is_copied(op.channel()->attr<ChannelAttr>().transport)) return;
        for (const Value* slot : op.results) {
          use(Unit::global_memory, bytes_of(slot->type), model_.global_bytes);
        }
        return;
      case OpKind::if_:
        for (const Region* arm : op.regions) {
          for (const Op* part = arm->first; part; part = part->next) add(*part, share / 2, work);
        }
        return;
      case OpKind::reduce:
      case OpKind::scan:
        return use(Unit::arithmetic, elements_of(op.source()), model_.arithmetic_lanes);
      case OpKind::convert_layout:
        if (!op.scratch()) return;
        return use(Unit::shared_memory, 2 * bytes_of(op.result()->type), model_.shared_bytes);
      default:
        if (is_special_function(op)) {
          return use(Unit::special_function, elements_of(op.result()),
                     model_.special_function_lanes);
        }
        // Most of a tile's addresses and masks fold into constants.
        if (!is_elementwise(op.kind) || !op.result()->type.is_float()) return;
        if (op.kind == OpKind::bitcast || (op.kind == OpKind::select && joins(op))) return;
        return use(Unit::arithmetic, elements_of(op.result()) * instructions_per_element(op),
                   model_.arithmetic_lanes);
    }
  }

  int lanes_;
  int threads_;
  const MachineModel& model_;
};

bool uses_tensor_memory(const Op* op) {
  return op->kind == OpKind::tmem_mma || op->kind == OpKind::tmem_load;
}

// A branch around a dot's start or end skips it only in the first or the last iteration.
std::vector<Step> in_steady_state(std::span<const Step> steps) {
  std::vector<Step> steady;
  for (const Step& step : steps) {
    const std::vector<Op*> arm =
        step.op->kind == OpKind::if_ ? step.op->regions[0]->ops() : std::vector<Op*>();
    if (std::ranges::none_of(arm, uses_tensor_memory)) {
      steady.push_back(step);
      continue;
    }
    for (Op* op : arm) steady.push_back({op});
  }
  return steady;
}

// Whether the op waits for data that it has only just asked for.
bool waits_for_memory(const Op* op) {
  if (op->kind == OpKind::wait) {
    return op->channel()->attr<ChannelAttr>().transport != Transport::matrix_unit &&
           channel_stages(op->channel()) == 1;
  }
  const auto is_used_now = [](const Use& use) { return use.user->kind != OpKind::yield; };
  return op->kind == OpKind::load && std::ranges::any_of(op->result()->uses, is_used_now);
}

// The cycles of an iteration, if one group had the multiprocessor to itself.
double play(std::span<const Step> steps, std::span<const Timing> work, int groups,
            const MachineModel& model) {
  double clock = 0;
  double start = 0;
  double matrix_is_free = 0;
  std::deque<double> ends;  // of the dots in flight
  for (int iteration = 0; iteration < kPlayedIterations; ++iteration) {
    start = clock;
    for (size_t index = 0; index < steps.size(); ++index) {
      const auto& [op, in_flight] = steps[index];
      const auto& busy = work[index].busy;
      const double memory = work[index].busy_on(Unit::global_memory);
      const double cycles = (std::reduce(busy.begin(), busy.end()) - memory) / groups;
      if (op->kind == OpKind::mma_async) {
        matrix_is_free = std::max(clock, matrix_is_free) + cycles;
        ends.push_back(matrix_is_free);
      } else if (op->kind == OpKind::mma_wait) {
        for (; std::ssize(ends) > in_flight; ends.pop_front()) {
          clock = std::max(clock, ends.front() + model.matrix_latency);
        }
      } else {
        clock += cycles;
      }
    }
  }
  return clock - start;
}

// The cycles of an iteration of all groups, whose work overlaps only from one meeting to the next.
double play_together(std::span<const Step> steps, std::span<const Timing> work, int groups,
                     const MachineModel& model) {
  double clock = 0;
  double start = 0;
  double matrix_is_free = 0;
  absl::flat_hash_map<const Op*, double> ends;  // of each channel's last dot
  Timing stretch;
  const auto now = [&] {
    const auto first = stretch.busy.begin(), last = stretch.busy.end() - 1;
    const double busiest = *std::max_element(first, last);
    return clock + busiest + (std::reduce(first, last) - busiest) / groups;
  };
  const auto meet = [&] {
    clock = now();
    stretch = {};
  };
  for (int iteration = 0; iteration < kPlayedIterations; ++iteration) {
    start = clock;
    for (size_t index = 0; index < steps.size(); ++index) {
      const Op* op = steps[index].op;
      if (op->kind == OpKind::tmem_mma) {
        meet();
        matrix_is_free = std::max(clock, matrix_is_free) + work[index].busy_on(Unit::matrix);
        ends[channel_of(op->accumulator())] = matrix_is_free + model.matrix_latency;
        continue;
      }
      add_to(stretch, work[index]);
      if (op->kind == OpKind::barrier || op->scratch()) meet();
      if (op->kind != OpKind::wait || ends[op->channel()] <= now()) continue;
      meet();
      clock = ends[op->channel()];
    }
    meet();
  }
  return clock - start;
}

// A tile that one group stores for all to read makes them meet in each iteration.
bool makes_groups_meet(const Op* op) { return op->kind == OpKind::shared_store || op->scratch(); }

// Of an iteration with asynchronous dots whose sums are in registers, whatever its order.
struct Overlap {
  double longer;    // of the time for the dots, and that for all other instructions
  double unhidden;  // of the shorter one
};

// Groups are staggered, so the units that serve their own instructions work one after another.
Overlap overlap_of(std::span<const Step> steps, const Timing& timing, int groups) {
  // Both are fitted to an H100's times for attention, where dots and arithmetic compete for the
  // registers.
  constexpr double kUnhiddenIfStaggered = 0.3, kUnhiddenIfInStep = 0.9;
  const double multiplying = timing.busy_on(Unit::matrix);
  const double computing = timing.busy_on(Unit::arithmetic) +
                           timing.busy_on(Unit::special_function) +
                           timing.busy_on(Unit::shared_memory);
  const bool are_in_step = groups > 1 && std::ranges::any_of(steps, makes_groups_meet, &Step::op);
  const double share = are_in_step ? kUnhiddenIfInStep : kUnhiddenIfStaggered;
  return {std::max(multiplying, computing), share * std::min(multiplying, computing)};
}

}  // namespace

double Timing::cycles() const { return std::max(computing, busy_on(Unit::global_memory)); }

Unit Timing::busiest() const {
  return static_cast<Unit>(std::ranges::max_element(busy) - busy.begin());
}

Timing estimate_timing(std::span<const Step> given, int warps, const Target& target) {
  const std::vector<Step> steps = in_steady_state(given);
  const Work work_of(warps, target);
  std::vector<Timing> work;
  Timing timing;
  for (const Step& step : steps) add_to(timing, work.emplace_back(work_of.of(*step.op)));
  const MachineModel& model = target.model;
  const int groups = std::max(warps / model.warp_schedulers, 1);
  const double busiest = *std::max_element(timing.busy.begin(), timing.busy.end() - 1);
  // An iteration's loads are in flight together.
  const int latency =
      std::ranges::any_of(steps, waits_for_memory, &Step::op) ? model.global_latency : 0;
  if (std::ranges::any_of(steps, uses_tensor_memory, &Step::op)) {
    timing.computing = std::max(play_together(steps, work, groups, model) + latency, busiest);
    return timing;
  }
  const auto is_asynchronous = [](const Op* op) { return op->kind == OpKind::mma_async; };
  const auto [longer, unhidden] = std::ranges::any_of(steps, is_asynchronous, &Step::op)
                                      ? overlap_of(steps, timing, groups)
                                      : Overlap{busiest, 0};
  const double idle = std::max(play(steps, work, groups, model) + latency - longer / groups, 0.0);
  timing.computing = longer + unhidden + idle / groups;
  return timing;
}

std::vector<Step> steps_of(const Op* loop) {
  std::vector<Step> steps;
  for (Op* op : loop->regions.back()->ops()) {
    steps.push_back({op, op->kind == OpKind::mma_wait ? op->attr<WaitAttr>().in_flight : 0});
  }
  return steps;
}

}  // namespace kiln::analysis
