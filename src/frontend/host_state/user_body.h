// The bodies of the user's loops, branches, combiners and mapped functions, as the check for host
// state needs them (see trace_kernel.cc).
//
// The real trace records what each body did to the tiles. A checking trace then runs some bodies
// more often or not at all, in such a way that the IR around them comes out the same:
//
//  - A body is *rehearsed* by tracing its whole construct, and then forgetting that op.
//  - A body is *skipped* by tracing a stand-in, which assigns the same tiles and has the same exit.
//
// A *scout* comes before the real trace, and so has no records. It leaves whole constructs out, and
// can be compared only with another scout.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "frontend/branches.h"

namespace kiln::frontend {

// How often the device may run a body, each time that it comes to it.
enum class BodyRole : uint8_t {
  arm,            // never or once
  second_arm,     // whenever the arm before it does not run
  loop,           // any number of times
  nonempty_loop,  // at least once
  function,       // at least once, and nothing can stand in for it
};

struct BodyRecord {
  struct Assignment {
    uint64_t variable;             // as Tally::variables counts them
    std::optional<ir::Type> type;  // nothing if the tile is left with no usable value
  };

  BodyRole role;
  const char* construct;
  ir::Location location;
  int depth;  // how many of the user's bodies are around it
  std::vector<Assignment> assignments;
  ExitCode furthest_exit = ExitCode::none;
  Tally tally_after;
};

// How a checking trace departs from the real one.
struct Variation {
  std::vector<int> bodies;  // their places among the records, in order
  int rehearsals = 0;       // of each; with none, they are skipped

  bool operator==(const Variation&) const = default;
};

// The path of a scout. The first leaves out all that may not run, but for the bodies that it is
// told to enter. The others take each branch as if its condition were false, since what follows may
// need the tiles that either arm gives.
enum class Scouting : uint8_t { none, around_all, around_loops, through_loops };

// What a trace knows and notes about the user's bodies.
struct BodyLog {
  std::vector<BodyRecord>& records;    // which the real trace writes, and the others read
  std::optional<Variation> variation;  // nothing in the real trace

  Scouting scouting = Scouting::none;
  std::vector<int> entered;  // places among `choices`
  int prints_shown = 0;      // how many calls of static_print an earlier trace has shown

  bool has_left_out = false;  // until then, a scout is as good as the real trace
  bool has_left_out_second_arm = false;
  std::vector<BodyRole> choices;  // the bodies that a scout has come to, and could leave out
  int prints = 0;
  int depth = 0;
  absl::flat_hash_map<int, std::vector<Variables>> carried_in_rehearsals;  // of each body
  // Ops that comparisons pass over: rehearsals, and those of `note_derived`.
  absl::flat_hash_set<const ir::Op*> uncompared;
  absl::flat_hash_set<const ir::Region*> skipped;
};

// Whether this trace is a scout that goes around the construct that comes next.
bool leaves_out(Trace& trace, BodyRole role);

// For an op with no results that Kiln adds or not by what the bodies traced so far hold. It changes
// when one is skipped, through no state of the user's.
void note_derived(Trace& trace, const ir::Op* op);

// One pass through one body. It does nothing for those of the language's own functions, which it
// knows by the Call in progress.
class UserBody {
 public:
  UserBody(Trace& trace, BodyRole role, const char* construct, SourceLine line);

  // Call it once the Body is open. If it gives false, it has traced the stand-in.
  [[nodiscard]] bool enter();
  // Call it once the Body has closed its branches, but before its region is closed.
  void leave(Exit exit = {});
  // If this pass was a rehearsal, forgets `op` and gives true: trace the construct again.
  // A loop says which tiles it has carried.
  [[nodiscard]] bool rewind(const ir::Op* op, const Variables& carried = {});

 private:
  bool is_varied() const;
  void trace_stand_in(const BodyRecord& record);

  Trace* trace_;
  BodyLog* log_;
  Tally tally_before_;
  std::vector<std::pair<uint64_t, detail::Handle>> bindings_before_;
};

}  // namespace kiln::frontend
