// The table of AMD's chips, and the way from a call to the family that models it.
#include "sim/machine/amd/chips.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "sim/machine/amd/families.h"

namespace kiln::sim::amd {
namespace {

struct ChipRow {
  const char* name;
  Generations generation;
  int lds_kib = 64;  // for one workgroup
};

constexpr ChipRow kChips[] = {
    {"gfx90a", kGfx90a}, {"gfx942", kGfx942},        {"gfx950", kGfx950, 160},
    {"gfx1100", kGfx11}, {"gfx1101", kGfx11},        {"gfx1102", kGfx11},
    {"gfx1103", kGfx11}, {"gfx1150", kGfx11},        {"gfx1151", kGfx11},
    {"gfx1152", kGfx11}, {"gfx1153", kGfx11},        {"gfx1200", kGfx12},
    {"gfx1201", kGfx12}, {"gfx1250", kGfx1250, 320}, {"gfx1251", kGfx1250, 320},
};

// Assembly without text hides a value from the optimiser, and passes its tied operands through.
absl::Status decode_assembly(Builder& builder, const Call& call) {
  if (!absl::StripAsciiWhitespace(call.text).empty()) {
    return not_modelled("AMD's inline assembly: " + call.text);
  }
  auto argument = call.arguments.begin();
  for (absl::string_view constraint : absl::StrSplit(call.constraints, ',', absl::SkipEmpty())) {
    if (constraint[0] == '=' || constraint[0] == '~' || argument == call.arguments.end()) continue;
    if (size_t output = 0; absl::SimpleAtoi(constraint, &output) && output < call.results.size()) {
      builder.emit_repack(call.results[output], *argument);
    }
    ++argument;
  }
  return absl::OkStatus();
}

absl::Status decode(Builder& builder, const Call& call) {
  if (call.name == "asm") return decode_assembly(builder, call);
  if (absl::StartsWith(call.name, "fence.")) return decode_fence(builder, call);
  const absl::string_view name = absl::StripPrefix(call.name, "amdgcn.");
  for (Family family : {buffer_intrinsics(), lane_intrinsics(), lds_intrinsics(), math_intrinsics(),
                        matrix_intrinsics(), tensor_intrinsics(), workgroup_intrinsics()}) {
    for (const Intrinsic& intrinsic : family) {
      const bool is_prefix = absl::EndsWith(intrinsic.name, ".");
      if (is_prefix ? !absl::StartsWith(name, intrinsic.name) : name != intrinsic.name) continue;
      if (!is_one_of(builder.chip(), intrinsic.generations)) {
        return chip_lacks(builder.chip(), "llvm." + call.name);
      }
      return intrinsic.decode(builder, call);
    }
  }
  return not_modelled("llvm." + call.name);
}

}  // namespace

std::optional<Chip> find_chip(const std::string& name) {
  const ChipRow* row = find_row(kChips, name);
  if (row == nullptr) return std::nullopt;
  return Chip{.name = name,
              .version = row->generation,
              .lanes = (row->generation & kWave32) != 0 ? 32 : 64,
              .lockstep = true,
              .shared_capacity = row->lds_kib * 1024,
              .bank_rule = bank_rule,
              .decode = decode};
}

}  // namespace kiln::sim::amd
