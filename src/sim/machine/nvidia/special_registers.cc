// PTX's special registers (section 10).
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include "sim/machine/nvidia/chips.h"
#include "sim/machine/nvidia/families.h"

namespace kiln::sim::nvidia {
namespace {

// The most warps that any of the chips keeps on a multiprocessor.
constexpr uint64_t kWarpSlots = 64;

struct SpecialRegister {
  const char* name;
  Identity identity;
  uint64_t (*derive)(uint64_t value) = nullptr;
};

constexpr SpecialRegister kRegisters[] = {
    {"tid", Identity::thread},
    {"ntid", Identity::block_size},
    {"ctaid", Identity::block},
    {"nctaid", Identity::grid_size},
    {"laneid", Identity::lane},
    {"warpid", Identity::warp},
    {"nwarpid", Identity::warp, [](uint64_t /*warp*/) { return kWarpSlots; }},
    {"smid", Identity::multiprocessor},
    {"nsmid", Identity::multiprocessor_count},
    {"cluster_ctarank", Identity::rank},
    {"cluster_ctaid", Identity::rank},
    {"cluster_nctarank", Identity::cluster_size},
    {"cluster_nctaid", Identity::cluster_size},
    {"clusterid", Identity::cluster},
    {"nclusterid", Identity::cluster_count},
    {"lanemask_eq", Identity::lane, [](uint64_t lane) { return lane_bit(lane); }},
    {"lanemask_lt", Identity::lane, [](uint64_t lane) { return low_bits(lane); }},
    {"lanemask_le", Identity::lane, [](uint64_t lane) { return low_bits(lane + 1); }},
    {"lanemask_ge", Identity::lane,
     [](uint64_t lane) { return low_bits(kWarpLanes) ^ low_bits(lane); }},
    {"lanemask_gt", Identity::lane,
     [](uint64_t lane) { return low_bits(kWarpLanes) ^ low_bits(lane + 1); }},
    {"clock", Identity::time, [](uint64_t time) { return bit_field(time, 0, 32); }},
    {"clock64", Identity::time},
    {"globaltimer", Identity::time},
};

}  // namespace

absl::Status emit_special_register(Builder& builder, Register output, absl::string_view name) {
  if (absl::StrContains(name, "cluster") && builder.chip().max_cluster_size == 1) {
    return chip_lacks(builder.chip(), absl::StrCat("%", name));
  }
  int axis = 0;
  if (absl::ConsumeSuffix(&name, ".y")) axis = 1;
  if (absl::ConsumeSuffix(&name, ".z")) axis = 2;
  const SpecialRegister* row = find_row(kRegisters, absl::StripSuffix(name, ".x"));
  if (row == nullptr) return not_modelled(absl::StrCat("the special register %", name));
  emit_identity(builder, output, row->identity, axis);
  if (row->derive == nullptr) return absl::OkStatus();
  emit_lanewise(builder, output, {output},
                [row](uint64_t value, uint64_t, uint64_t) { return row->derive(value); });
  return absl::OkStatus();
}

}  // namespace kiln::sim::nvidia
