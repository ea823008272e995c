// Exchanges between the lanes of a wave. A row is 16 lanes, and a bank is a quarter of a row.
#include <absl/strings/match.h>
#include <absl/strings/str_format.h>

#include "sim/machine/amd/families.h"
#include "sim/machine/step.h"
#include "status_macros.h"

namespace kiln::sim::amd {
namespace {

constexpr int kRowLanes = 16;
constexpr int kNoLane = -1;

bool is_active(const Step& step, int lane) {
  return lane >= 0 && lane < step.grid.chip.lanes && has_lane(step.mask, lane);
}

// Emits `exchange(step, lane)` for each register of the result. The step's inputs are that
// register of each of the `data` arguments, and then the `controls`.
template <class Exchange>
absl::Status emit_exchange(Builder& builder, const Call& call, std::initializer_list<int> data,
                           std::initializer_list<int> controls, Exchange exchange) {
  const Registers& results = call.results[0].registers;
  for (size_t part = 0; part < results.size(); ++part) {
    Registers inputs;
    for (int argument : data) inputs.push_back(call.arguments[argument].registers[part]);
    for (int argument : controls) inputs.push_back(call.argument(argument));
    builder.emit({results[part]}, inputs, [exchange](Step& step) {
      for (int lane : step.lanes()) step.output(0)[lane] = exchange(step, lane);
    });
  }
  return absl::OkStatus();
}

absl::Status decode_readfirstlane(Builder& builder, const Call& call) {
  return emit_exchange(builder, call, {0}, {},
                       [](Step& step, int) { return step.input(0)[first_lane(step.mask)]; });
}

absl::Status decode_readlane(Builder& builder, const Call& call) {
  return emit_exchange(builder, call, {0}, {1}, [](Step& step, int lane) {
    const uint64_t source =
        lane == first_lane(step.mask) ? step.uniform_input(1) : step.input(1)[lane];
    return step.input(0)[source % step.grid.chip.lanes];
  });
}

// The LDS crossbar gives zero for a lane that is not active.
uint64_t read_or_zero(const Step& step, int source) {
  return is_active(step, source) ? step.input(0)[source] : 0;
}

absl::Status decode_bpermute(Builder& builder, const Call& call) {
  return emit_exchange(builder, call, {1}, {0}, [](Step& step, int lane) {
    return read_or_zero(step, static_cast<int>(step.input(1)[lane] / 4 % step.grid.chip.lanes));
  });
}

int quad_source(int lane, uint64_t selects) {
  return (lane & ~3) | static_cast<int>(bit_field(selects, 2 * (lane & 3), 2));
}

absl::Status decode_swizzle(Builder& builder, const Call& call) {
  constexpr uint64_t kQuadMode = 0x8000;
  KILN_ASSIGN_OR_RETURN(const uint64_t pattern, builder.immediate(call.argument(1)));
  if (pattern > kQuadMode + 0xff) return not_modelled("ds_swizzle's rotate and FFT modes");
  return emit_exchange(builder, call, {0}, {}, [pattern](Step& step, int lane) {
    if (pattern >= kQuadMode) return read_or_zero(step, quad_source(lane, pattern));
    const uint64_t kept = lane & bit_field(pattern, 0, 5);
    const uint64_t source = (kept | bit_field(pattern, 5, 5)) ^ bit_field(pattern, 10, 5);
    return read_or_zero(step, (lane & 32) | static_cast<int>(source));
  });
}

// A range of values of dpp_ctrl.
struct DppPattern {
  uint64_t first;
  uint64_t last;
  int (*source)(int lane, int amount);  // the amount is dpp_ctrl's low byte or low four bits
  Generations generations = kAll;
};

int in_row_of(int lane, int position) {
  return position >= 0 && position < kRowLanes ? (lane & ~15) | position : kNoLane;
}

constexpr DppPattern kDppPatterns[] = {
    {0x000, 0x0ff, [](int lane, int selects) { return quad_source(lane, selects); }},  // quad_perm
    {0x101, 0x10f, [](int lane, int n) { return in_row_of(lane, (lane & 15) + n); }},  // row_shl
    {0x111, 0x11f, [](int lane, int n) { return in_row_of(lane, (lane & 15) - n); }},  // row_shr
    {0x121, 0x12f, [](int lane, int n) { return in_row_of(lane, (lane - n) & 15); }},  // row_ror
    {0x130, 0x130, [](int lane, int) { return lane + 1; }, kGfx9},                     // wave_shl
    {0x134, 0x134, [](int lane, int) { return (lane + 1) & 63; }, kGfx9},              // wave_rol
    {0x138, 0x138, [](int lane, int) { return lane - 1; }, kGfx9},                     // wave_shr
    {0x13c, 0x13c, [](int lane, int) { return (lane - 1) & 63; }, kGfx9},              // wave_ror
    {0x140, 0x140, [](int lane, int) { return lane ^ 15; }},                           // row_mirror
    {0x141, 0x141, [](int lane, int) { return lane ^ 7; }},                 // row_half_mirror
    {0x142, 0x142, [](int lane, int) { return (lane & ~15) - 1; }, kGfx9},  // row_bcast:15
    {0x143, 0x143, [](int lane, int) { return (lane & ~31) - 1; }, kGfx9},  // row_bcast:31
    {0x150, 0x15f, [](int lane, int n) { return in_row_of(lane, n); }},     // row_share
    {0x160, 0x16f, [](int lane, int n) { return lane ^ n; }, kWave32},      // row_xmask
};

// What a lane gets from `source`. Input 0 is its old value and input 1 the data.
uint64_t read_or_keep(const Step& step, int lane, int source, bool zeroes) {
  if (is_active(step, source)) return step.input(1)[source];
  return zeroes ? 0 : step.input(0)[lane];
}

absl::Status decode_dpp(Builder& builder, const Call& call) {
  KILN_ASSIGN_OR_RETURN(const uint64_t control, builder.immediate(call.argument(2)));
  KILN_ASSIGN_OR_RETURN(const uint64_t rows, builder.immediate(call.argument(3)));
  KILN_ASSIGN_OR_RETURN(const uint64_t banks, builder.immediate(call.argument(4)));
  KILN_ASSIGN_OR_RETURN(const uint64_t zeroes, builder.immediate(call.argument(5)));
  const DppPattern* pattern = std::ranges::find_if(kDppPatterns, [&](const DppPattern& row) {
    return row.first <= control && control <= row.last &&
           is_one_of(builder.chip(), row.generations);
  });
  if (pattern == std::end(kDppPatterns)) {
    return chip_lacks(builder.chip(), absl::StrFormat("the DPP control %#x", control));
  }
  const int amount = static_cast<int>(pattern->first == 0 ? control : control % kRowLanes);
  return emit_exchange(builder, call, {0, 1}, {}, [=](Step& step, int lane) {
    const bool writes = has_lane(rows, lane / kRowLanes) && has_lane(banks, lane % kRowLanes / 4);
    if (!writes) return step.input(0)[lane];
    return read_or_keep(step, lane, pattern->source(lane, amount), zeroes != 0);
  });
}

// permlane16 picks from a lane's own row and permlanex16 from the other, by four bits for each
// lane.
absl::Status decode_permlane(Builder& builder, const Call& call) {
  KILN_ASSIGN_OR_RETURN(const uint64_t reads_inactive, builder.immediate(call.argument(4)));
  KILN_ASSIGN_OR_RETURN(const uint64_t zeroes, builder.immediate(call.argument(5)));
  const int flip = absl::EndsWith(call.name, "x16") ? kRowLanes : 0;
  return emit_exchange(builder, call, {0, 1}, {2, 3}, [=](Step& step, int lane) {
    const int first = first_lane(step.mask);
    const uint64_t selects = step.input(2)[first] | step.input(3)[first] << 32;
    const int source =
        in_row_of(lane ^ flip, static_cast<int>(bit_field(selects, 4 * (lane % kRowLanes), 4)));
    return reads_inactive != 0 ? step.input(1)[source]
                               : read_or_keep(step, lane, source, zeroes != 0);
  });
}

// Swaps the odd groups of `kGroup` lanes of the first operand with the even ones of the second.
template <int kGroup>
absl::Status decode_swap(Builder& builder, const Call& call) {
  builder.emit(flatten(call.results), {call.argument(0), call.argument(1)}, [](Step& step) {
    if (!step.converge_warp()) return;
    for (int lane : step.lanes()) {
      const bool is_odd = (lane & kGroup) != 0;
      step.output(0)[lane] = is_odd ? step.input(1)[lane ^ kGroup] : step.input(0)[lane];
      step.output(1)[lane] = is_odd ? step.input(1)[lane] : step.input(0)[lane ^ kGroup];
    }
  });
  return absl::OkStatus();
}

absl::Status decode_ballot(Builder& builder, const Call& call) {
  return emit_exchange(builder, call, {}, {0}, [bits = call.results[0].type.bits](Step& step, int) {
    uint64_t ballot = 0;
    for (int lane : step.lanes()) ballot |= step.input(0)[lane] << lane;
    return ballot & low_bits(bits);
  });
}

// Adds the number of mask bits below the lane, for a mask of the 32 lanes from `kFirst` on.
template <int kFirst>
absl::Status decode_mbcnt(Builder& builder, const Call& call) {
  return emit_exchange(builder, call, {0, 1}, {}, [](Step& step, int lane) {
    const int below = std::popcount(step.input(0)[lane] << kFirst & low_bits(lane));
    return (step.input(1)[lane] + below) & low_bits(32);
  });
}

constexpr Intrinsic kIntrinsics[] = {
    {"readfirstlane", decode_readfirstlane},
    {"readlane", decode_readlane},
    {"ds.bpermute", decode_bpermute},
    {"ds.swizzle", decode_swizzle},
    {"update.dpp", decode_dpp},
    {"permlane16", decode_permlane, kWave32},
    {"permlanex16", decode_permlane, kWave32},
    {"permlane16.swap", decode_swap<16>, kGfx950 | kGfx1250},
    {"permlane32.swap", decode_swap<32>, kGfx950},
    {"ballot", decode_ballot},
    {"mbcnt.lo", decode_mbcnt<0>},
    {"mbcnt.hi", decode_mbcnt<32>},
};

}  // namespace

Family lane_intrinsics() { return kIntrinsics; }

}  // namespace kiln::sim::amd
