// What a launch must know of a kernel's parameters, and what it learns from its arguments.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <absl/container/inlined_vector.h>
#include <absl/status/statusor.h>
#include <absl/strings/str_cat.h>

#include "runtime/footprints.h"

namespace kiln::runtime {

// So many arguments fit on the stack, and a launch with no more allocates nothing.
inline constexpr size_t kInlineArguments = 48;

// The bits of each argument, zero-extended.
using Arguments = absl::InlinedVector<uint64_t, kInlineArguments>;

// For each argument, the largest power of two up to kMaxDivisor that divides it, or kEqualsOne.
using Facts = absl::InlinedVector<uint8_t, kInlineArguments>;
inline constexpr uint8_t kEqualsOne = 0;
// No access or copy needs more than 16 bytes' alignment, so no larger divisor is worth a variant.
inline constexpr uint8_t kMaxDivisor = 16;

// The iterations of each of driver/launching/short_loops.h's loops, if they are few.
inline constexpr size_t kMostCountedLoops = 8;
using LoopCounts = std::array<std::optional<uint8_t>, kMostCountedLoops>;

struct Parameter {
  enum class Kind : uint8_t { pointer, integer, other };

  Kind kind = Kind::other;
  int pointee_bytes = 1;
  std::string type;  // for messages
  // Unless this is 0, the argument's facts say no more. An export has no use for it.
  int most_divisor = 0;
};

struct Signature {
  std::string label;  // such as "add.cc:12: kernel `add`"
  std::vector<Parameter> parameters;
  Footprints footprints;
  SignProof signs;

  absl::StatusOr<Facts> facts_of(std::span<const uint64_t> arguments) const;

  template <class... Pieces>
  absl::Status error(const Pieces&... pieces) const {
    return absl::InvalidArgumentError(absl::StrCat(label, ": ", pieces...));
  }
};

// One of the ways in which a kernel is compiled for a chip.
struct Variant {
  Facts facts;
  bool use_copy_engine = true;
  // Its code keeps the order of accesses through these, and so is right for any fewer too.
  ArgumentSet overlapping = 0;
  // Its code is right whether or not the signature's `signs` hold.
  bool signs_unproved = false;
  // Its code takes accesses through any other argument to lie within kNearBytes of it.
  ArgumentSet far_reaching = kAllArguments;
  LoopCounts loop_counts{};

  // Whether its code is right for a launch that wants `other`, given the facts, the counts and the
  // engine.
  bool assumes_no_more_than(const Variant& other) const {
    return (other.overlapping & ~overlapping) == 0 && (other.far_reaching & ~far_reaching) == 0 &&
           (signs_unproved || !other.signs_unproved);
  }

  bool operator==(const Variant&) const = default;
};

}  // namespace kiln::runtime
