// The compile-time parameters of ops. Each struct lists its fields once, in `fields`, for the
// printer and the parser; each enum lists its spellings in `spellings`.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <variant>

#include "ir/shape.h"

namespace kiln::ir {

enum class Predicate : uint8_t { eq, ne, lt, le, gt, ge };
constexpr auto spellings(Predicate) { return std::array{"eq", "ne", "lt", "le", "gt", "ge"}; }

enum class MathFunction : uint8_t { exp, exp2, log, log2, sqrt, rsqrt, floor, ceil, sin, cos, erf };
constexpr auto spellings(MathFunction) {
  return std::array{"exp",   "exp2", "log", "log2", "sqrt", "rsqrt",
                    "floor", "ceil", "sin", "cos",  "erf"};
}

enum class AtomicKind : uint8_t { add, min, max, bit_and, bit_or, bit_xor, exchange, compare_swap };
constexpr auto spellings(AtomicKind) {
  return std::array{"add", "min", "max", "and", "or", "xor", "xchg", "cas"};
}

enum class Ordering : uint8_t { relaxed, acquire, release, acq_rel };
constexpr auto spellings(Ordering) {
  return std::array{"relaxed", "acquire", "release", "acq_rel"};
}
constexpr bool acquires(Ordering order) {
  return order == Ordering::acquire || order == Ordering::acq_rel;
}
constexpr bool releases(Ordering order) {
  return order == Ordering::release || order == Ordering::acq_rel;
}

enum class Scope : uint8_t { cta, gpu, sys };
constexpr auto spellings(Scope) { return std::array{"cta", "gpu", "sys"}; }

// Whether a dot may round fp32 operands to tf32.
enum class Precision : uint8_t { tf32, ieee };
constexpr auto spellings(Precision) { return std::array{"tf32", "ieee"}; }

// How a channel's slots are filled, which decides how a consumer learns that one is ready.
enum class Transport : uint8_t {
  registers,   // every thread loads, then stores to shared memory
  async_copy,  // every thread copies straight to shared memory
  engine,      // one thread has the copy engine do it
};
constexpr auto spellings(Transport) { return std::array{"registers", "async_copy", "engine"}; }

enum class Space : uint8_t { shared, global };
constexpr auto spellings(Space) { return std::array{"shared", "global"}; }

template <class Enum>
const char* spelling(Enum value) {
  return spellings(value)[static_cast<size_t>(value)];
}

struct NoAttr {
  void fields(auto&&) {}
  bool operator==(const NoAttr&) const = default;
};

// The text form writes this as a number of the result's dtype.
struct ConstantAttr {
  uint64_t bits = 0;
  void fields(auto&&) {}
  bool operator==(const ConstantAttr&) const = default;
};

struct AxisAttr {
  int axis = 0;
  void fields(auto&& visit) { visit("axis", axis); }
  bool operator==(const AxisAttr&) const = default;
};

struct ScanAttr {
  int axis = 0;
  bool reverse = false;
  void fields(auto&& visit) {
    visit("axis", axis);
    visit("reverse", reverse);
  }
  bool operator==(const ScanAttr&) const = default;
};

struct OrderAttr {
  Dims order;
  void fields(auto&& visit) { visit("order", order); }
  bool operator==(const OrderAttr&) const = default;
};

// Where element zero of the result, or of the tile that is stored, lies in the source or buffer.
// No coordinates stand for all zeros.
struct OriginAttr {
  Dims origin;
  int along(int dim) const { return origin.empty() ? 0 : origin[dim]; }
  void fields(auto&& visit) { visit("origin", origin); }
  bool operator==(const OriginAttr&) const = default;
};

struct CompareAttr {
  Predicate predicate = Predicate::eq;
  void fields(auto&& visit) { visit("predicate", predicate); }
  bool operator==(const CompareAttr&) const = default;
};

struct MinMaxAttr {
  bool propagate_nan = false;
  void fields(auto&& visit) { visit("propagate_nan", propagate_nan); }
  bool operator==(const MinMaxAttr&) const = default;
};

struct MathAttr {
  MathFunction function = MathFunction::exp;
  void fields(auto&& visit) { visit("function", function); }
  bool operator==(const MathAttr&) const = default;
};

// Index analysis proved that aligned groups of `vector` elements along `axis` are contiguous,
// aligned in memory and under one mask.
struct AccessAttr {
  int axis = 0;
  int vector = 1;
  void fields(auto&& visit) {
    visit("axis", axis);
    visit("vector", vector);
  }
  bool operator==(const AccessAttr&) const = default;
};

struct AtomicAttr {
  AtomicKind kind = AtomicKind::add;
  Ordering ordering = Ordering::acq_rel;
  Scope scope = Scope::gpu;
  void fields(auto&& visit) {
    visit("kind", kind);
    visit("ordering", ordering);
    visit("scope", scope);
  }
  bool operator==(const AtomicAttr&) const = default;
};

struct DotAttr {
  Precision precision = Precision::tf32;
  void fields(auto&& visit) { visit("precision", precision); }
  bool operator==(const DotAttr&) const = default;
};

struct MmaAttr {
  std::string instruction;  // a row of the target's table
  Dims warps;               // how many copies of the instruction's warps tile each dimension
  void fields(auto&& visit) {
    visit("instruction", instruction);
    visit("warps", warps);
  }
  bool operator==(const MmaAttr&) const = default;
};

struct LoopAttr {
  int num_stages = 0;  // 0 leaves it to the kernel's option
  bool disable_licm = false;
  void fields(auto&& visit) {
    visit("num_stages", num_stages);
    visit("disable_licm", disable_licm);
  }
  bool operator==(const LoopAttr&) const = default;
};

struct AllocAttr {
  int slots = 1;    // the depth of the channel that the buffer belongs to
  int offset = -1;  // in bytes, once allocated
  void fields(auto&& visit) {
    visit("slots", slots);
    visit("offset", offset);
  }
  bool operator==(const AllocAttr&) const = default;
};

struct ChannelAttr {
  Transport transport = Transport::registers;
  int signals = -1;  // the byte offset of its mbarriers, if it has any, once allocated
  // A bit for each buffer that all blocks of a cluster fill alike, and so fill together.
  int multicast = 0;
  void fields(auto&& visit) {
    visit("transport", transport);
    visit("multicast", multicast);
    visit("signals", signals);
  }
  bool operator==(const ChannelAttr&) const = default;
};

// A wait may leave this many later commits, or matrix products, unfinished.
struct WaitAttr {
  int in_flight = 0;
  void fields(auto&& visit) { visit("in_flight", in_flight); }
  bool operator==(const WaitAttr&) const = default;
};

struct SpaceAttr {
  Space space = Space::shared;
  void fields(auto&& visit) { visit("space", space); }
  bool operator==(const SpaceAttr&) const = default;
};

// A round of turns starts with the first group. Each `take`s its turn and `pass`es it on, and the
// round must `end` before the next begins.
enum class TurnStep : uint8_t { take, pass, end };
constexpr auto spellings(TurnStep) { return std::array{"take", "pass", "end"}; }

struct TurnAttr {
  TurnStep step = TurnStep::take;
  void fields(auto&& visit) { visit("step", step); }
  bool operator==(const TurnAttr&) const = default;
};

struct RelaxedAttr {
  bool relaxed = false;  // it orders no accesses to memory
  void fields(auto&& visit) { visit("relaxed", relaxed); }
  bool operator==(const RelaxedAttr&) const = default;
};

// One entry for each region. A register count of 0 leaves that to the assembler.
struct PartitionAttr {
  Dims warps;
  Dims registers;
  void fields(auto&& visit) {
    visit("warps", warps);
    visit("registers", registers);
  }
  bool operator==(const PartitionAttr&) const = default;
};

using Attribute =
    std::variant<NoAttr, ConstantAttr, AxisAttr, ScanAttr, OrderAttr, OriginAttr, CompareAttr,
                 MinMaxAttr, MathAttr, AccessAttr, AtomicAttr, DotAttr, MmaAttr, LoopAttr,
                 AllocAttr, ChannelAttr, WaitAttr, SpaceAttr, TurnAttr, RelaxedAttr, PartitionAttr>;

}  // namespace kiln::ir
