// Starts and ends a block, and words its findings.
#include "sim/machine/state.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

namespace kiln::sim {
namespace {

// As a float of any width this is a NaN, and as an address it is out of bounds.
constexpr uint8_t kPoisonByte = 0xff;

const char* name_of(Finding finding) {
  switch (finding) {
    case Finding::race: return "race";
    case Finding::missing_wait: return "missing wait";
    case Finding::missing_proxy_fence: return "missing proxy fence";
    case Finding::missing_register_fence: return "missing register fence";
    case Finding::unwritten_read: return "read of unwritten memory";
    case Finding::out_of_bounds: return "out of bounds";
    case Finding::misaligned: return "misaligned access";
    case Finding::deadlock: return "deadlock";
    case Finding::divergence: return "divergence";
    case Finding::unfinished_work: return "unfinished work";
    case Finding::absent_block: return "absent block";
    case Finding::invalid_operand: return "invalid operand";
    case Finding::trap: return "trap";
  }
  return "";
}

int warp_count(const Grid& grid) { return (grid.threads + grid.chip.lanes - 1) / grid.chip.lanes; }

}  // namespace

void Grid::report(Finding finding, uint32_t location, const Block& block,
                  const std::string& message) {
  status.Update(absl::FailedPreconditionError(
      absl::StrFormat("%s: %s in block (%d, %d, %d): %s", program.locations[location],
                      name_of(finding), block.index[0], block.index[1], block.index[2], message)));
}

Cluster::Cluster(Grid& grid, std::array<uint32_t, 3> first)
    : ordering(warp_count(grid) * grid.cluster_size, grid.chip.lanes, grid.chip.lockstep),
      global_shadow(ordering, Region::global) {
  for (int rank = 0; rank < grid.cluster_size; ++rank, ++first[0]) {
    blocks.push_back(std::make_unique<Block>(grid, *this, rank, first));
  }
}

std::string Cluster::describe_threads(const Access& access, const Block& viewer) const {
  const auto [rank, warp] = std::div(access.warp, static_cast<int>(viewer.warps.size()));
  const std::string threads = viewer.describe_threads(warp, access.lanes);
  return rank == viewer.rank ? threads : absl::StrCat(threads, " of the block of rank ", rank);
}

Block::Block(Grid& grid, Cluster& cluster, int rank, std::array<uint32_t, 3> index)
    : grid(grid),
      cluster(cluster),
      rank(rank),
      index(index),
      warps(warp_count(grid)),
      live_warps(warp_count(grid)),
      shared_memory(grid.shared_bytes, kPoisonByte),
      local_memory(grid.program.local_bytes * grid.threads, kPoisonByte),
      ordering(cluster.ordering),
      shared_shadow(ordering, Region::shared) {
  const int lanes = grid.chip.lanes;
  for (int number = 0; number < live_warps; ++number) {
    Warp& warp = warps[number];
    warp.index = number;
    warp.id = rank * live_warps + number;
    warp.launched = low_bits(std::min(lanes, grid.threads - number * lanes));
    warp.live = warp.launched;
    warp.paths = {{.next = 0, .lanes = warp.launched}};
    warp.registers.resize(size_t{grid.program.register_count} * lanes);
    if (grid.program.has_asynchronous_registers) warp.stamps.resize(grid.program.register_count);
  }
}

void Block::finish() {
  for (const std::unique_ptr<Unit>& unit : units) {
    if (unit) unit->finish(*this);
  }
  for (auto& [key, visit] : visits) {
    for (const Warp& warp : warps) {
      const Access exit{
          .lanes = warp.launched, .time = ordering.now(), .warp = static_cast<uint16_t>(warp.id)};
      visit.lanes = ordering.unordered_lanes(visit, exit);
    }
    if (visit.lanes == 0) continue;
    grid.report(Finding::absent_block, visit.location, *this,
                absl::StrCat(cluster.describe_threads(visit, *this),
                             ": nothing keeps this block from exiting before this access to its "
                             "shared memory"));
    return;
  }
}

size_t Block::new_unit_slot() {
  static std::atomic<size_t> count = 0;
  return count++;
}

std::string Block::describe_threads(int warp, LaneMask lanes) const {
  std::string text = std::has_single_bit(lanes) ? "thread " : "threads ";
  const int base = warp * grid.chip.lanes;
  while (lanes != 0) {
    const int first = first_lane(lanes);
    const int count = std::countr_one(lanes >> first);
    lanes &= ~low_bits(first + count);
    absl::StrAppend(&text, base + first);
    if (count > 1) absl::StrAppend(&text, "-", base + first + count - 1);
    if (lanes != 0) text += ", ";
  }
  return text;
}

}  // namespace kiln::sim
