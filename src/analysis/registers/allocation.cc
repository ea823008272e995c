// Gives each register a role, and sums the roles' weights at each op for both orders.
#include "analysis/registers/allocation.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "analysis/index_tiles.h"
#include "analysis/registers/index_bases.h"
#include "analysis/registers/live_ranges.h"
#include "analysis/resources.h"
#include "ir/core/carry.h"
#include "ir/hardware/hardware.h"
#include "ir/queries.h"

namespace kiln::analysis {
namespace {

using namespace ir;

struct Registers {
  double budget = 0;
  double eager = 0;
};

// What one of each adds. These are fitted to ptxas; docs/performance.md says how, and how well.
constexpr Registers kKernel{.budget = 7, .eager = 6};
constexpr Registers kHeld{.budget = 1.35, .eager = 1.15};
// What a held tile has over the narrower one that it was cast from, which may be held in its place.
constexpr Registers kWidened{.budget = 0.6, .eager = 1.15};
constexpr Registers kLoaded{.budget = 0.1, .eager = 1.15};
constexpr Registers kReadFromShared{.budget = 0.3, .eager = 0};
constexpr Registers kIntermediate{.budget = 0, .eager = 0.75};
constexpr Registers kIndex{.budget = 0.75, .eager = 0.75};
constexpr Registers kScalar{.budget = 0, .eager = 2};
constexpr Registers kAddress{.budget = 0, .eager = 1.5};
constexpr Registers kAddressInLoop{.budget = 0.2, .eager = 1.5};
// For each element of an op that expands to many instructions.
constexpr Registers kLongOp{.budget = 0, .eager = 4};
constexpr Registers kWideDivision{.budget = 6, .eager = 10};
// The operands that are on their way to a dot that blocks its warp.
constexpr Registers kDot{.budget = 15, .eager = 15};
constexpr double kLeastBudget = 31;

// Whether the assembler finishes with what comes before the op before it starts on what follows.
bool ends_a_run(const Op& op) {
  switch (op.kind) {
    case OpKind::barrier:
    case OpKind::wait:
    case OpKind::mma_async:
    case OpKind::mma_wait:
    case OpKind::fma_dot:
    case OpKind::yield: return true;
    case OpKind::map: return false;
    default: return !op.regions.empty() || op.scratch();
  }
}

bool divides_by_variable(const Op& op) {
  return (op.kind == OpKind::div || op.kind == OpKind::rem) && !constant_bits(op.right());
}

int words_of(const Value* value) { return ceil_div(value->type.element().bytes(), kRegisterBytes); }

class Pressure {
 public:
  explicit Pressure(const Function& function)
      : ranges_(function),
        index_tiles_(function),
        index_bases_(function),
        run_starts_(ranges_.end() + 1),
        changes_(ranges_.end() + 1) {
    walk(function.body(), [&](const Op* op) {
      const int time = ranges_.first(op);
      run_starts_[time + 1] = ends_a_run(*op) ? time + 1 : run_starts_[time];
    });
    add_region(function.body());
  }

  Registers peak() const {
    Registers now = kKernel;
    Registers most = now;
    for (const Registers& change : changes_) {
      now = {now.budget + change.budget, now.eager + change.eager};
      most = {std::max(most.budget, now.budget), std::max(most.eager, now.eager)};
    }
    return most;
  }

 private:
  void add(int from, int to, int count, const Registers& each) {
    changes_[from].budget += count * each.budget;
    changes_[from].eager += count * each.eager;
    changes_[to].budget -= count * each.budget;
    changes_[to].eager -= count * each.eager;
  }

  void add_during(const Op& op, int count, const Registers& each) {
    add(ranges_.first(&op), ranges_.last(&op) + 1, count, each);
  }

  void add_region(const Region& region) {
    for (const Op* op = region.first; op; op = op->next) {
      add_temporaries(*op);
      for (const Value* result : op->results) add_value(result);
      // A combiner's scalars are elements of tiles that have been counted.
      if (!has_carries(op) && op->kind != OpKind::partitions && op->kind != OpKind::per_thread)
        continue;
      for (const Region* nested : op->regions) {
        for (const Value* argument : nested->arguments) add_value(argument);
        add_region(*nested);
      }
    }
  }

  void add_temporaries(const Op& op) {
    if (std::holds_alternative<AccessAttr>(op.attribute) || op.kind == OpKind::atomic) {
      add_addresses(op);
    } else if (op.kind == OpKind::mma || op.kind == OpKind::fma_dot) {
      add_during(op, 1, kDot);
    } else if (is_special_function(op) || op.kind == OpKind::map || divides_by_variable(op)) {
      const Value* result = op.results[0];
      const bool is_wide = result->type.is_integer() && words_of(result) > 1;
      add_during(op, index_bases_.distinct_elements(result), is_wide ? kWideDivision : kLongOp);
    }
  }

  void add_addresses(const Op& access) {
    const Layout* layout = access.pointer()->type.layout();
    if (!layout) return add_during(access, 1, kAddress);
    const auto* attr = std::get_if<AccessAttr>(&access.attribute);
    const int instructions = ceil_div(layout->live_slots(), attr ? attr->vector : 1);
    const int addresses = std::min(index_bases_.bases(access.pointer()), instructions);
    add_during(access, addresses, kAddress);
    if (const Op* loop = enclosing_loop(&access)) add_during(*loop, addresses, kAddressInLoop);
  }

  void add_value(const Value* value) {
    if (only_renames(value->op) || value->defined_by(OpKind::constant)) return;
    if (value->type.is_boolean()) return;
    const int from = ranges_.definition(value);
    const int to = ranges_.last_use(value);
    const bool is_held = !value->op || run_starts_[to] > from + 1;
    if (value->type.is_scalar()) {
      if (is_held || value->defined_by(OpKind::load)) add(from, to, words_of(value), kScalar);
    } else if (index_tiles_.contains(value)) {
      add(from, to, index_bases_.bases(value) * words_of(value), kIndex);
    } else if (is_held) {
      add_held_tile(value, from, to);
    } else {
      add_passing_tile(value, from, to);
    }
  }

  void add_held_tile(const Value* tile, int from, int to) {
    if (const Op* load = tile->defined_by(OpKind::load)) {
      add(run_starts_[from], from, registers_in_flight(*load), kLoaded);
      return add(from, to, registers_in_flight(*load), kHeld);
    }
    const int registers = registers_of(tile);
    int least = registers;
    if (const Op* cast = tile->defined_by(OpKind::cast))
      least = std::min(least, registers_of(cast->source()));
    add(from, to, least, kHeld);
    add(from, to, registers - least, kWidened);
  }

  // One that is made and used up within a run.
  void add_passing_tile(const Value* tile, int from, int to) {
    const Op& op = *tile->op;
    if (op.kind == OpKind::load) {
      add(run_starts_[from], to, registers_in_flight(op), kLoaded);
    } else if (op.kind == OpKind::shared_load) {
      add(from, to, registers_of(tile), kReadFromShared);
    } else {
      const bool streams = is_elementwise(op.kind) || op.kind == OpKind::map;
      add(from, to, registers_of(tile), streams ? kIntermediate : kHeld);
    }
  }

  LiveRanges ranges_;
  IndexTiles index_tiles_;
  IndexBases index_bases_;
  std::vector<int> run_starts_;     // by time
  std::vector<Registers> changes_;  // by time
};

}  // namespace

int predict_allocation(const Function& function) {
  const Registers peak = Pressure(function).peak();
  return static_cast<int>(std::lround(std::min(peak.eager, std::max(peak.budget, kLeastBudget))));
}

}  // namespace kiln::analysis
