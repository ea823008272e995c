// Traces a kernel's lambda, and checks that the result depends on no host state that a body
// changes.
//
// A trace sees only tiles. So here the IR would store 0 on every iteration:
//
//   int count = 0;
//   for (Tile i : tl::range(n)) tl::store(out + i, count++);
//
// The lambda is therefore called again with the body run twice, and the second pass stores 1. Any
// such difference from the real trace is an error. variations.h chooses the paths to try,
// user_body.h takes them, and same_trace.h compares.
//
// That misses a variable from outside the lambda which a body sets, since it stays set for all
// later calls. So scouts go around the bodies before the real trace, and again after it, and must
// agree. The first scout is the real trace if it finds nothing to go around. Others enter one body
// each, from the last to the first, so that each body is seen before any earlier one has run. A
// scout may so lack a tile that such a body makes. It is then compared by what it has asked for.
#include <algorithm>

#include "frontend/explicit/tensor_memory.h"
#include "frontend/host_state/crash_guard.h"
#include "frontend/host_state/same_trace.h"
#include "frontend/host_state/variations.h"

namespace kiln::frontend {
namespace {

void call_lambda(Trace& trace, const Definition& definition) {
  trace.function().attr.num_warps = definition.options.num_warps;
  trace.function().attr.num_stages = definition.options.num_stages;
  trace.function().attr.launch_pdl = definition.options.launch_pdl;
  trace.function().attr.warps_are_hint = definition.options.are_hints;
  trace.function().attr.schedule_rank = definition.options.schedule_rank;
  trace.function().attr.is_cooperative = definition.options.is_cooperative;
  trace.function().attr.num_ctas = definition.options.num_ctas;
  std::vector<Tile> tiles;
  tiles.reserve(definition.parameters.size());
  for (const detail::ParameterType& parameter : definition.parameters) {
    const ir::Element element{parameter.dtype, parameter.is_pointer, parameter.is_const};
    tiles.push_back(trace.tile(trace.function().add_parameter(ir::Type::tile(element))));
  }
  Body body(trace, Body::Kind::kernel);
  definition.body(tiles);
  body.close();
  finish_tensor_memory(trace);
}

// Null if the lambda makes a mistake or does not come to its end.
std::unique_ptr<ir::Function> try_trace(const Definition& definition, const TargetInfo& target,
                                        BodyLog& log) {
  Trace trace(definition, target);
  trace.log = &log;
  if (!runs_to_its_end([&] { call_lambda(trace, definition); })) return nullptr;
  Traced traced = trace.finish();
  return traced.status.ok() ? std::move(traced.function) : nullptr;
}

struct Scout {
  Scouting path;
  std::vector<int> entered;
  std::vector<BodyRole> choices;
  size_t digest;  // since to keep every scout's IR would take memory by the square of the bodies
};

Scout finish_scout(const Trace& trace, bool has_ended) {
  const BodyLog& log = *trace.log;
  const bool is_whole = has_ended && trace.failures() == 0;
  return {
      log.scouting, log.entered, log.choices,
      absl::HashOf(has_ended ? digest_of(trace.function()) : 0, is_whole ? 0 : trace.transcript())};
}

Scout send_scout(const Definition& definition, const TargetInfo& target, Scouting path,
                 const std::vector<int>& entered = {}) {
  std::vector<BodyRecord> records;
  BodyLog log{.records = records, .scouting = path, .entered = entered, .has_left_out = true};
  Trace trace(definition, target);
  trace.log = &log;
  return finish_scout(trace, runs_to_its_end([&] { call_lambda(trace, definition); }));
}

// Enters each of the `count` bodies that scout `outer` left out after the last that it entered, and
// then those within it.
void scout_each_body(const Definition& definition, const TargetInfo& target, size_t outer,
                     int count, std::vector<Scout>& scouts) {
  const std::vector<BodyRole> choices = scouts[outer].choices;
  std::vector<int> entered = scouts[outer].entered;
  const int first = entered.empty() ? 0 : entered.back() + 1;
  const int end = std::min<int>(first + count, std::ssize(choices));
  entered.push_back(0);
  for (int place = end - 1; place >= first; --place) {
    entered.back() = place;
    scouts.push_back(send_scout(definition, target, Scouting::around_all, entered));
    // Once a first arm is entered, its second is no longer a choice.
    const bool has_second_arm = place + 1 < end && choices[place + 1] == BodyRole::second_arm;
    const int within = std::ssize(scouts.back().choices) - std::ssize(choices) + has_second_arm;
    scout_each_body(definition, target, scouts.size() - 1, within, scouts);
  }
}

class HostStateCheck {
 public:
  HostStateCheck(const Definition& definition, const TargetInfo& target, const ir::Function& real,
                 const BodyLog& real_log)
      : definition_(definition),
        target_(target),
        real_(real),
        real_log_(real_log),
        records_(real_log.records) {}

  absl::Status run(const std::vector<Scout>& scouts) const {
    for (const Variation& variation : choose_variations(records_)) {
      if (!gives_real_trace(variation)) return error_for(variation);
    }
    for (const Scout& scout : scouts) {
      if (!finds_the_same_again(scout)) return unrepeatable(records_.front());
    }
    return absl::OkStatus();
  }

 private:
  bool gives_real_trace(const Variation& variation) const {
    BodyLog log{.records = records_, .variation = variation, .uncompared = real_log_.uncompared};
    const std::unique_ptr<ir::Function> check = try_trace(definition_, target_, log);
    return check && is_same_trace(real_, *check, log);
  }

  bool finds_the_same_again(const Scout& before) const {
    return send_scout(definition_, target_, before.path, before.entered).digest == before.digest;
  }

  // Halves the bodies for as long as one half is enough to change the trace.
  const BodyRecord& culprit_of(const Variation& variation) const {
    const auto& [bodies, rehearsals] = variation;
    const auto middle = bodies.begin() + std::ssize(bodies) / 2;
    if (bodies.size() > 1) {
      for (const Variation& half : {Variation{{bodies.begin(), middle}, rehearsals},
                                    Variation{{middle, bodies.end()}, rehearsals}}) {
        if (!gives_real_trace(half)) return culprit_of(half);
      }
    }
    return records_[bodies.front()];
  }

  static absl::Status unrepeatable(const BodyRecord& first) {
    return ir::error_at(
        first.location, first.construct,
        ": the lambda traces another kernel when it is called again, so it depends on a C++ value "
        "that it changes. This body and the later ones carry only tiles: keep that value in a "
        "Tile, or if no body changes it, call tl::trace_once()");
  }

  absl::Status error_for(const Variation& variation) const {
    if (!gives_real_trace(Variation())) return unrepeatable(records_.front());
    const BodyRecord& culprit = culprit_of(variation);
    return ir::error_at(
        culprit.location, culprit.construct,
        ": the kernel depends on a C++ value that this body changes, such as a number, a "
        "std::vector, options or a block shape. A body carries only tiles: assign to a Tile or a "
        "std::array of them, or use a C++ `for` or `if`");
  }

  const Definition& definition_;
  const TargetInfo& target_;
  const ir::Function& real_;
  const BodyLog& real_log_;
  std::vector<BodyRecord>& records_;
};

// Nothing if it has become a scout, or has not come to its end. It leaves no records if the lambda
// asks not to be checked.
std::optional<Traced> trace_for_real(const Definition& definition, const TargetInfo& target,
                                     BodyLog& log, std::vector<Scout>& scouts) {
  Trace trace(definition, target);
  trace.log = &log;
  const auto call = [&] { call_lambda(trace, definition); };
  if (log.scouting == Scouting::none) {
    call();
  } else if (!runs_to_its_end(call)) {
    scouts.push_back(finish_scout(trace, false));
    return std::nullopt;
  }
  if (trace.is_traced_once) log.records.clear();
  if (!log.has_left_out) return trace.finish();
  scouts.push_back(finish_scout(trace, true));
  return std::nullopt;
}

}  // namespace

Traced trace_kernel(const Definition& definition, const TargetInfo& target) {
  std::vector<BodyRecord> records;
  std::vector<Scout> scouts;
  BodyLog first{.records = records, .scouting = Scouting::around_all};
  BodyLog second{.records = records};
  std::optional<Traced> traced = trace_for_real(definition, target, first, scouts);
  const BodyLog& real_log = traced ? first : second;
  if (!traced) {
    scout_each_body(definition, target, 0, static_cast<int>(first.choices.size()), scouts);
    if (first.has_left_out_second_arm) {
      scouts.push_back(send_scout(definition, target, Scouting::around_loops));
    }
    scouts.push_back(send_scout(definition, target, Scouting::through_loops));
    records.clear();
    second.prints_shown = first.prints;
    traced = trace_for_real(definition, target, second, scouts);
  }
  if (traced->status.ok() && !records.empty()) {
    traced->status = HostStateCheck(definition, target, *traced->function, real_log).run(scouts);
  }
  return *std::move(traced);
}

}  // namespace kiln::frontend
