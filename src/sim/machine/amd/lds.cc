// The local data share, which is AMD's shared memory: its banks, its transposing reads, and loads
// that fill it straight from global memory.
#include <cstring>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "sim/machine/amd/buffer.h"
#include "sim/machine/amd/families.h"
#include "sim/machine/amd/workgroup.h"
#include "sim/machine/transfers.h"
#include "status_macros.h"

namespace kiln::sim::amd {
namespace {

template <int kLanes>
constexpr std::array<LaneMask, kMaxLanes / kLanes> kConsecutive = [] {
  std::array<LaneMask, kMaxLanes / kLanes> groups{};
  for (size_t index = 0; index < groups.size(); ++index) {
    groups[index] = low_bits(kLanes) << (index * kLanes);
  }
  return groups;
}();

// Lanes 0-3 with 20-23, 4-7 with 16-19, 8-11 with 28-31 and 12-15 with 24-27, in each half.
constexpr LaneMask kPairedQuads[] = {0x00f0000f,         0x000f00f0,         0xf0000f00,
                                     0x0f00f000,         0x00f0000f00000000, 0x000f00f000000000,
                                     0xf0000f0000000000, 0x0f00f00000000000};
// Lanes 0-3, 12-15 and 20-27 and then the others, in each half.
constexpr LaneMask kFourQuads[] = {0x0ff0f00f, 0xf00f0ff0, 0x0ff0f00f00000000, 0xf00f0ff000000000};

struct BankRow {
  Generations generations;
  bool for_stores;
  int banks;
  std::span<const LaneMask> up_to_4_bytes;
  std::span<const LaneMask> of_8_bytes;
  std::span<const LaneMask> of_16_bytes;
};

// docs/simulator.md gives the source of each row, and says which are assumed.
constexpr BankRow kBankRows[] = {
    {kGfx90a | kGfx942 | kGfx11, false, 32, kConsecutive<32>, kConsecutive<16>, kPairedQuads},
    {kGfx950, false, 64, kConsecutive<64>, kConsecutive<32>, kFourQuads},
    {kGfx12, false, 32, kConsecutive<32>, kConsecutive<16>, kConsecutive<8>},
    {kGfx1250, false, 64, kConsecutive<32>, kConsecutive<32>, kConsecutive<16>},
    {kAll & ~kGfx1250, true, 32, kConsecutive<32>, kConsecutive<16>, kConsecutive<8>},
    {kGfx1250, true, 64, kConsecutive<32>, kConsecutive<32>, kConsecutive<16>},
};

// Which element of which lane's own read a transposing read delivers.
struct Source {
  int lane;
  int element;
};
using Transposition = Source (*)(int lane, int element);

// The four forms are as in ds_transpose.h of AMD's emulator, rocjitsu.
Source transpose_4x16_halves(int lane, int element) {
  return {(lane & ~15) + 4 * element + lane % 16 / 4, lane % 4};
}
Source transpose_8x16_bytes(int lane, int element) {
  return {(lane & ~15) + 2 * element + lane % 16 / 8, lane % 8};
}
Source transpose_8x8_halves(int lane, int element) { return {(lane & ~7) + element, lane % 8}; }
Source transpose_8x16_bytes_in_quads(int lane, int element) {
  return {(lane & ~15) + element / 4 * 8 + lane % 16 / 8 * 4 + element % 4, lane % 8};
}

template <int kElementBits, int kBits, Transposition kTransposition>
absl::Status decode_transposing_read(Builder& builder, const Call& call) {
  if (call.results[0].bits() != kBits) return not_modelled(call.name + " of this type");
  const Registers own = builder.fresh(kBits / kElementBits);
  const Value transposed{builder.fresh(own.size()), {.bits = kElementBits}};
  const Transfer transfer{.space = Space::shared,
                          .address = call.argument(0),
                          .element_bits = kElementBits,
                          .alignment = kBits / 8};
  emit_load(builder, transfer, own);
  builder.emit(transposed.registers, own, [](Step& step) {
    if (step.mask != low_bits(step.grid.chip.lanes)) {
      step.fail(Finding::divergence, step.mask, "a transposing read needs every lane of the wave");
    }
    for (int element = 0; element < kBits / kElementBits; ++element) {
      for (int lane : step.lanes()) {
        const Source source = kTransposition(lane, element);
        step.output(element)[lane] = step.input(source.element)[source.lane];
      }
    }
  });
  builder.emit_repack(call.results[0], transposed);
  return absl::OkStatus();
}

// A copy from global memory to LDS. The last input is the LDS address, and those before it are a
// global address or a buffer's.
struct LdsLoad {
  Counter counter = Counter::vector_memory;
  bool from_buffer = false;
  uint64_t bytes = 0;
  int64_t offset = 0;  // adds to both addresses

  void operator()(Step& step) const {
    const AgentId agent = count_instruction(step, counter).agent();
    const size_t lds = step.input_count() - 1;
    // gfx9 has one address for the wave, after which its lanes' data follow one another.
    const bool is_packed = counter == Counter::vector_memory;
    const uint64_t base = is_packed ? step.uniform_input(lds) : 0;
    LaneAddresses addresses;
    for (int lane : step.lanes()) {
      addresses[lane] =
          offset + (is_packed ? base + lane * std::bit_ceil(bytes) : step.input(lds)[lane]);
      const Range source = from_buffer ? buffer_range(step, lane, offset, bytes)
                                       : Range{Space::global, step.input(0)[lane] + offset, bytes};
      uint8_t* to =
          touch(step, {Space::shared, addresses[lane], bytes, std::min<uint64_t>(bytes, 4)},
                access_by(step, lane_bit(lane), AccessKind::write, agent));
      if (to == nullptr) return;
      std::memset(to, 0, bytes);
      if (source.bytes == 0) continue;
      const uint8_t* from =
          touch(step, source, access_by(step, lane_bit(lane), AccessKind::read, agent));
      if (from == nullptr) return;
      std::memcpy(to, from, source.bytes);
    }
    if (is_packed) return;
    count_bank_conflicts(step, bank_rule(step.grid.chip, bytes, /*is_store=*/true), addresses,
                         step.mask, bytes);
  }
};

// Section 9.1.9 of the CDNA4 ISA manual.
absl::Status decode_direct_load(Builder& builder, const Call& call) {
  const bool from_buffer = absl::StrContains(call.name, "buffer");
  KILN_ASSIGN_OR_RETURN(const uint64_t bytes, builder.immediate(call.argument(2)));
  KILN_ASSIGN_OR_RETURN(const uint64_t offset,
                        builder.immediate(call.argument(from_buffer ? 5 : 3)));
  if (bytes < 4) return not_modelled("a direct load to LDS of less than a dword");
  if (bytes != 4 && !((bytes == 12 || bytes == 16) && is_one_of(builder.chip(), kGfx950))) {
    return chip_lacks(builder.chip(), absl::StrCat("direct loads to LDS of ", bytes, " bytes"));
  }
  Registers inputs = from_buffer ? buffer_inputs(call, 0, 3) : Registers{call.argument(0)};
  inputs.push_back(call.argument(1));
  builder.emit(
      {}, inputs,
      LdsLoad{.from_buffer = from_buffer, .bytes = bytes, .offset = sign_extend(offset, 32)});
  return absl::OkStatus();
}

template <uint64_t kBytes>
absl::Status decode_async_load(Builder& builder, const Call& call) {
  KILN_ASSIGN_OR_RETURN(const uint64_t offset, builder.immediate(call.argument(2)));
  builder.emit(
      {}, {call.argument(0), call.argument(1)},
      LdsLoad{.counter = Counter::async, .bytes = kBytes, .offset = sign_extend(offset, 32)});
  return absl::OkStatus();
}

constexpr Intrinsic kIntrinsics[] = {
    {"ds.read.tr16.b64", decode_transposing_read<16, 64, transpose_4x16_halves>, kGfx950},
    {"ds.read.tr8.b64", decode_transposing_read<8, 64, transpose_8x16_bytes>, kGfx950},
    {"ds.load.tr16.b128", decode_transposing_read<16, 128, transpose_8x8_halves>, kGfx1250},
    {"ds.load.tr8.b64", decode_transposing_read<8, 64, transpose_8x16_bytes_in_quads>, kGfx1250},
    {"global.load.lds", decode_direct_load, kGfx9},
    {"load.to.lds", decode_direct_load, kGfx9},
    {"raw.ptr.buffer.load.lds", decode_direct_load, kGfx9},
    {"global.load.async.to.lds.b8", decode_async_load<1>, kGfx1250},
    {"global.load.async.to.lds.b32", decode_async_load<4>, kGfx1250},
    {"global.load.async.to.lds.b64", decode_async_load<8>, kGfx1250},
    {"global.load.async.to.lds.b128", decode_async_load<16>, kGfx1250},
};

}  // namespace

Family lds_intrinsics() { return kIntrinsics; }

BankRule bank_rule(const Chip& chip, int bytes, bool is_store) {
  const BankRow& row = *std::ranges::find_if(kBankRows, [&](const BankRow& candidate) {
    return is_one_of(chip, candidate.generations) && candidate.for_stores == is_store;
  });
  if (bytes <= 4) return {row.banks, row.up_to_4_bytes};
  return {row.banks, bytes == 8 ? row.of_8_bytes : row.of_16_bytes};
}

}  // namespace kiln::sim::amd
