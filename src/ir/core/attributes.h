// The compile-time parameters of ops. Each struct lists its fields once, in `fields`, for the
// printer and the parser; each enum lists its spellings in `spellings`. The text form leaves
// out an enum that is `none`.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <numeric>
#include <string>
#include <variant>

#include "ir/core/shape.h"
#include "ir/ops/math_list.h"

namespace kiln::ir {

enum class Predicate : uint8_t { eq, ne, lt, le, gt, ge };
constexpr auto spellings(Predicate) { return std::array{"eq", "ne", "lt", "le", "gt", "ge"}; }

#define KILN_MATH_NAME(name, ...) name,
#define KILN_MATH_SPELLING(name, ...) #name,
enum class MathFunction : uint8_t { KILN_MATH_FUNCTIONS(KILN_MATH_NAME) };
constexpr auto spellings(MathFunction) {
  return std::array{KILN_MATH_FUNCTIONS(KILN_MATH_SPELLING)};
}
#undef KILN_MATH_NAME
#undef KILN_MATH_SPELLING

enum class AtomicKind : uint8_t {
  add,
  min,
  max,
  bit_and,
  bit_or,
  bit_xor,
  exchange,
  compare_swap,
  load,   // ignores its value, and writes nothing
  store,  // has an unspecified result
};
constexpr auto spellings(AtomicKind) {
  return std::array{"add", "min", "max", "and", "or", "xor", "xchg", "cas", "load", "store"};
}

// How a tensor store combines with what the memory holds, atomically for each element.
enum class Merge : uint8_t { none, add, min, max, bit_and, bit_or, bit_xor };
constexpr auto spellings(Merge) {
  return std::array{"none", "add", "min", "max", "and", "or", "xor"};
}
// For any but `none`. The two enums have one order.
constexpr AtomicKind atomic_kind(Merge merge) {
  return static_cast<AtomicKind>(static_cast<int>(merge) - 1);
}

// PTX's cache operators (ISA 9.7.9.1). Other vendors take their nearest equivalent.
enum class CacheModifier : uint8_t { none, ca, cg, cv, wb, cs, wt };
constexpr auto spellings(CacheModifier) {
  return std::array{"none", "ca", "cg", "cv", "wb", "cs", "wt"};
}

enum class Eviction : uint8_t { none, evict_first, evict_last };
constexpr auto spellings(Eviction) { return std::array{"none", "evict_first", "evict_last"}; }

// What the user asks of an optimisation. With no wish, the compiler decides.
enum class Wish : uint8_t { none, yes, no };
constexpr auto spellings(Wish) { return std::array{"none", "yes", "no"}; }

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
  registers,      // every thread loads, then stores to shared memory
  async_copy,     // every thread copies straight to shared memory
  engine,         // one thread has the copy engine do it
  producer_copy,  // as async_copy, but by the threads of another partition
  matrix_unit,    // one thread has the matrix unit compute them, in tensor memory
};
constexpr auto spellings(Transport) {
  return std::array{"registers", "async_copy", "engine", "producer_copy", "matrix_unit"};
}
// Whether each slot has signals in shared memory, so that the two ends need no barrier.
constexpr bool is_signalled(Transport transport) { return transport >= Transport::engine; }
// Whether a slot is filled from global memory while the warps go on.
constexpr bool is_copied(Transport transport) {
  return transport != Transport::registers && transport != Transport::matrix_unit;
}
inline constexpr int kSignalBytes = 16;  // for one slot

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

// Promises about integers or pointers, each with an entry for every dimension or with none. A
// scalar has one entry.
struct HintAttr {
  Dims multiple_of;  // of each value that does not count on from its neighbour; bytes for a pointer
  Dims contiguity;   // each aligned group of this many counts up by one
  Dims constancy;    // each aligned group of this many is one value
  // `cpu` lets it be false. Triton's kernels often promise too much where no access relies on it.
  bool is_unchecked = false;
  bool is_non_negative = false;  // every element
  void fields(auto&& visit) {
    visit("multiple_of", multiple_of);
    visit("contiguity", contiguity);
    visit("constancy", constancy);
    visit("is_unchecked", is_unchecked);
    visit("non_negative", is_non_negative);
  }
  bool operator==(const HintAttr&) const = default;
};

struct MapAttr {
  static constexpr int kMaxPack = 64;
  int pack = 1;  // how many elements of each tile one run of the region takes
  void fields(auto&& visit) { visit("pack", pack); }
  bool operator==(const MapAttr&) const = default;
};

// Operands and results come in runs of `pack`, and narrow ones of a run share 32-bit registers.
struct AssemblyAttr {
  std::string text;
  std::string constraints;
  int pack = 1;
  bool is_pure = false;
  void fields(auto&& visit) {
    visit("text", text);
    visit("constraints", constraints);
    visit("pack", pack);
    visit("is_pure", is_pure);
  }
  bool operator==(const AssemblyAttr&) const = default;
};

struct CallAttr {
  std::string symbol;
  std::string library;  // the path of a bitcode file; empty for the vendor's math library
  bool is_pure = false;
  void fields(auto&& visit) {
    visit("symbol", symbol);
    visit("library", library);
    visit("is_pure", is_pure);
  }
  bool operator==(const CallAttr&) const = default;
};

// How the host shows each word of a report: not at all, as an int64, uint64 or double, or in hex.
enum class ReportFormat : uint8_t { none, signed_integer, unsigned_integer, floating, hex };
constexpr auto spellings(ReportFormat) {
  return std::array{"none", "signed", "unsigned", "float", "hex"};
}

// An assertion, or one operand of a print. Sites are numbered from 0 in program order.
struct ReportAttr {
  std::string text;
  Dims shape;
  ReportFormat format = ReportFormat::none;
  int hex_digits = 0;
  void fields(auto&& visit) {
    visit("text", text);
    visit("shape", shape);
    visit("format", format);
    visit("hex_digits", hex_digits);
  }
  bool operator==(const ReportAttr&) const = default;
};

struct CachePolicy {
  CacheModifier modifier = CacheModifier::none;
  Eviction eviction = Eviction::none;
  bool is_volatile = false;   // a load reads memory anew each time, where the program has it
  bool is_read_only = false;  // nothing writes a load's memory while the kernel runs
  bool operator==(const CachePolicy&) const = default;
};

// Index analysis proved that aligned groups of `vector` elements along `axis` are contiguous,
// aligned in memory and under one mask.
struct AccessAttr {
  int axis = 0;
  int vector = 1;
  CachePolicy policy;
  void fields(auto&& visit) {
    visit("axis", axis);
    visit("vector", vector);
    visit("cache", policy.modifier);
    visit("eviction", policy.eviction);
    visit("volatile", policy.is_volatile);
    visit("read_only", policy.is_read_only);
  }
  bool operator==(const AccessAttr&) const = default;
};

struct AtomicAttr {
  AtomicKind kind = AtomicKind::add;
  Ordering ordering = Ordering::acq_rel;
  Scope scope = Scope::gpu;
  // As those of AccessAttr, if the chip updates several elements with one instruction.
  int axis = 0;
  int vector = 1;
  void fields(auto&& visit) {
    visit("kind", kind);
    visit("ordering", ordering);
    visit("scope", scope);
    visit("axis", axis);
    visit("vector", vector);
  }
  bool operator==(const AtomicAttr&) const = default;
};

struct TensorAttr {
  Merge merge = Merge::none;
  // An access that was promoted from pointers treats negative indices as they did. These have a bit
  // for each dimension: where such an index is inside the tensor, and where it first wraps with %.
  int open = 0;
  int wrapping = 0;
  // Likewise, where only a launch can prove that an int64 offset fits the engine's int32.
  int unproven = 0;
  Eviction eviction = Eviction::none;  // of what a load brings into L2
  void fields(auto&& visit) {
    visit("merge", merge);
    visit("open", open);
    visit("wrapping", wrapping);
    visit("unproven", unproven);
    visit("eviction", eviction);
  }
  bool operator==(const TensorAttr&) const = default;
};

struct ScaledDotAttr {
  bool fast_math = false;  // a scale that is NaN need not give NaN
  void fields(auto&& visit) { visit("fast_math", fast_math); }
  bool operator==(const ScaledDotAttr&) const = default;
};

// How many dots of 8-bit floats cuBLAS lets a matrix unit add up between full additions.
inline constexpr int kDefaultImpreciseTerms = 128;
inline constexpr int kNeverPromote = std::numeric_limits<int>::max();

struct DotAttr {
  Precision precision = Precision::tf32;
  // For 8-bit floats, on a matrix unit that sums with fewer digits than float32: how many terms it
  // may add up before a full addition. With kNeverPromote it adds all to the accumulator itself.
  int imprecise_terms = kDefaultImpreciseTerms;
  void fields(auto&& visit) {
    visit("precision", precision);
    visit("imprecise_terms", imprecise_terms);
  }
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
  int unroll = 1;
  bool disallow_acc_multi_buffer = false;
  bool flatten = false;
  Wish warp_specialize = Wish::none;
  bool always_ends = false;  // so a `while` whose results are unused can go
  // Its bounds may be so far apart that its int32 count is the largest there is, or has wrapped.
  bool may_be_too_long = false;
  void fields(auto&& visit) {
    visit("num_stages", num_stages);
    visit("disable_licm", disable_licm);
    visit("unroll", unroll);
    visit("disallow_acc_multi_buffer", disallow_acc_multi_buffer);
    visit("flatten", flatten);
    visit("warp_specialize", warp_specialize);
    visit("always_ends", always_ends);
    visit("may_be_too_long", may_be_too_long);
  }
  bool operator==(const LoopAttr&) const = default;
};

struct AllocAttr {
  int slots = 1;             // the depth of the channel that the buffer belongs to
  int offset = -1;           // in bytes, once allocated
  bool is_authored = false;  // the kernel's author made it, and it lasts until the kernel ends
  void fields(auto&& visit) {
    visit("slots", slots);
    visit("offset", offset);
    visit("is_authored", is_authored);
  }
  bool operator==(const AllocAttr&) const = default;
};

struct ChannelAttr {
  Transport transport = Transport::registers;
  int signals = -1;  // the byte offset of its mbarriers, if it has any, once allocated
  // A bit for each buffer that all blocks of a cluster fill alike, and so fill together.
  int multicast = 0;
  // The matrix unit releases each slot when it has read it, and no warp waits for that.
  bool released_by_unit = false;
  // The first of two blocks drives both matrix units, and holds that end's signals for both.
  bool is_paired = false;
  // Its loads run an iteration ahead even with one slot, and wait in registers until that is free.
  bool waits_in_registers = false;
  // Whether other blocks write its memory or its signals.
  bool spans_blocks() const { return multicast != 0 || is_paired; }
  void fields(auto&& visit) {
    visit("transport", transport);
    visit("waits_in_registers", waits_in_registers);
    visit("multicast", multicast);
    visit("released_by_unit", released_by_unit);
    visit("is_paired", is_paired);
    visit("signals", signals);
  }
  bool operator==(const ChannelAttr&) const = default;
};

// A wait may leave this many later commits, or matrix dots, unfinished.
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

// One entry for each region. A register count of 0 leaves that to the assembler.
struct PartitionAttr {
  Dims warps;
  Dims registers;
  int resident = 1;  // how many blocks that trade registers share a multiprocessor's
  int teams = 1;     // how many sets of warps, each as large as it asks, run the first region

  int all_warps() const { return std::reduce(warps.begin(), warps.end(), (teams - 1) * warps[0]); }
  bool trades_registers() const { return std::ranges::max(registers) != 0; }
  void fields(auto&& visit) {
    visit("warps", warps);
    visit("registers", registers);
    visit("resident", resident);
    visit("teams", teams);
  }
  bool operator==(const PartitionAttr&) const = default;
};

// The bases of a layout that the kernel's author has chosen.
struct LayoutAttr {
  Dims registers;
  Dims lanes;
  Dims warps;
  bool converts = false;  // the author expects a conversion to it
  void fields(auto&& visit) {
    visit("registers", registers);
    visit("lanes", lanes);
    visit("warps", warps);
    visit("converts", converts);
  }
  bool operator==(const LayoutAttr&) const = default;
};

struct ThreadsAttr {
  bool one = false;
  void fields(auto&& visit) { visit("one", one); }
  bool operator==(const ThreadsAttr&) const = default;
};

struct IntrinsicAttr {
  std::string name;    // of its rows
  std::string opcode;  // with all of its modifiers, or the function that it calls
  std::string text;    // a format, or that function's source
  void fields(auto&& visit) {
    visit("name", name);
    visit("opcode", opcode);
    visit("text", text);
  }
  bool operator==(const IntrinsicAttr&) const = default;
};

struct TensorMapAttr {
  Dims box;
  int swizzle_bytes = 0;
  void fields(auto&& visit) {
    visit("box", box);
    visit("swizzle_bytes", swizzle_bytes);
  }
  bool operator==(const TensorMapAttr&) const = default;
};

// A buffer has `padding` free elements after every `interval`.
struct PaddingAttr {
  int interval = 0;
  int padding = 0;
  void fields(auto&& visit) {
    visit("interval", interval);
    visit("padding", padding);
  }
  bool operator==(const PaddingAttr&) const = default;
};

using Attribute =
    std::variant<NoAttr, ConstantAttr, AxisAttr, ScanAttr, OrderAttr, OriginAttr, CompareAttr,
                 MinMaxAttr, MathAttr, HintAttr, MapAttr, AssemblyAttr, CallAttr, ReportAttr,
                 AccessAttr, AtomicAttr, TensorAttr, ScaledDotAttr, DotAttr, MmaAttr, LoopAttr,
                 AllocAttr, ChannelAttr, WaitAttr, SpaceAttr, TurnAttr, PartitionAttr, LayoutAttr,
                 ThreadsAttr, IntrinsicAttr, TensorMapAttr, PaddingAttr>;

}  // namespace kiln::ir
