// What the blocks of a cluster do together: barrier.cluster, mapa, st.async and the fences that
// they pair with (sections 9.7.13.3, 9.7.9.23, 9.7.9.12 and 9.7.13.4).
#include <cstring>
#include <utility>

#include <absl/strings/str_cat.h>

#include "sim/machine/memory.h"
#include "sim/machine/nvidia/families.h"
#include "sim/machine/nvidia/mbarrier.h"
#include "status_macros.h"

namespace kiln::sim::nvidia {
namespace {

// A unit of the cluster's first block.
class ClusterBarrier : public Unit {
 public:
  explicit ClusterBarrier(Block& block)
      : cluster_(block.cluster), members_(block.warps.size() * block.cluster.blocks.size()) {}

  static ClusterBarrier& of(Step& step) {
    return step.block.cluster.blocks.front()->unit<ClusterBarrier>();
  }

  // A fence and a later relaxed arrival make a release together (section 8.8).
  void fence(Step& step) {
    cluster_.ordering.release(step.warp.id, step.mask, members_[step.warp.id].fenced);
  }

  void arrive(Step& step, bool releases) {
    Member& member = members_[step.warp.id];
    if (member.arrivals != member.waits) {
      step.fail(Finding::divergence, step.mask,
                "a second arrival at the cluster barrier with no wait for the first");
      return;
    }
    ++member.arrivals;
    member.arrived_at = step.now();
    released_.join(member.fenced);
    if (releases) cluster_.ordering.release(step.warp.id, step.mask, released_);
  }

  void wait(Step& step) {
    Member& member = members_[step.warp.id];
    if (member.waits == phase_) {
      const int missing = count_missing();
      if (missing != 0) {
        step.stall(
            [&] { return absl::StrCat("the cluster barrier, which lacks ", missing, " warps"); });
        return;
      }
      end_phase();
    }
    ++member.waits;
    cluster_.ordering.acquire(step.warp.id, step.mask, ended_);
    step.block.has_met_cluster = true;
    // Even a relaxed arrival, or an exit, shows that a warp is done with this block's memory.
    std::erase_if(step.block.visits, [&](const auto& entry) {
      const Access& visit = entry.second;
      return visit.agent == visit.warp && visit.time <= members_[visit.warp].done_until;
    });
  }

 private:
  struct Member {
    uint64_t arrivals = 0;
    uint64_t waits = 0;
    Time arrived_at = 0;
    Time done_until = 0;  // when it arrived or exited, in the last phase that ended
    Clock fenced;
  };

  // Warps that have exited count as arrived.
  int count_missing() const {
    int missing = 0;
    for (const std::unique_ptr<Block>& block : cluster_.blocks) {
      for (const Warp& warp : block->warps) {
        if (warp.live != 0 && members_[warp.id].arrivals == phase_) ++missing;
      }
    }
    return missing;
  }

  void end_phase() {
    for (Member& member : members_) {
      member.done_until = member.arrivals > phase_ ? member.arrived_at : cluster_.ordering.now();
    }
    ++phase_;
    ended_ = released_;
  }

  Cluster& cluster_;
  std::vector<Member> members_;  // by Warp::id
  uint64_t phase_ = 0;           // how many have ended
  Clock released_;
  Clock ended_;
};

// The inputs are the address and the rank.
void map_address(Step& step) {
  for (int lane : step.lanes()) {
    const uint64_t rank = step.input(1)[lane];
    if (rank >= step.block.cluster.blocks.size()) {
      step.fail(Finding::invalid_operand, lane_bit(lane),
                absl::StrCat("a cluster of ", step.grid.cluster_size, " has no rank ", rank));
      return;
    }
    step.output(0)[lane] = map_to_rank(step.input(0)[lane], rank);
  }
}

// The inputs are the address, the mbarrier and the elements.
void store_async(Step& step, size_t element_bytes) {
  if (step.grid.cluster_size == 1) {
    step.fail(Finding::invalid_operand, step.mask, "st.async needs a cluster of several blocks");
    return;
  }
  const size_t count = step.input_count() - 2;
  const uint64_t bytes = count * element_bytes;
  for (int lane : step.lanes()) {
    const uint64_t address = step.input(0)[lane];
    const uint64_t barrier = step.input(1)[lane];
    if (!check_same_block(step, lane, address, barrier)) return;
    const std::optional<AgentId> agent =
        start_transaction(step, lane, {Space::cluster, barrier}, bytes, Proxy::generic);
    if (!agent) return;
    uint8_t* data = touch(step, {Space::cluster, address, bytes, bytes},
                          access_by(step, lane_bit(lane), AccessKind::write, agent));
    if (data == nullptr) return;
    for (size_t index = 0; index < count; ++index) {
      std::memcpy(data + index * element_bytes, &step.input(2 + index)[lane], element_bytes);
    }
    // Stores complete one by one, and only their times tell them apart.
    step.block.ordering.tick();
  }
}

}  // namespace

// Memory is sequentially consistent here, and a fence alone orders nothing between threads.
void emit_fence(Builder& builder, bool releases_to_cluster) {
  builder.emit({}, {}, [releases_to_cluster](Step& step) {
    if (releases_to_cluster) ClusterBarrier::of(step).fence(step);
  });
}

absl::Status decode_initialization_fence(Builder& builder, Statement& statement) {
  if (!statement.take("release") || !statement.take("cluster")) {
    return statement.malformed("needs .release.cluster");
  }
  builder.emit({}, {}, [](Step& step) {
    fence_initializations(step);
    ClusterBarrier::of(step).fence(step);
  });
  return statement.expect({});
}

absl::Status decode_cluster_barrier(Builder& builder, Statement& statement) {
  statement.take("aligned");
  if (statement.take("wait")) {
    statement.take("acquire");
    builder.emit({}, {}, [](Step& step) {
      if (step.converge(step.warp.live)) ClusterBarrier::of(step).wait(step);
    });
    return statement.expect({});
  }
  if (!statement.take("arrive")) return not_modelled(statement.opcode);
  const bool releases = statement.take_one_of({"release", "relaxed"}).value_or(0) == 0;
  builder.emit({}, {}, [releases](Step& step) {
    if (step.converge(step.warp.live)) ClusterBarrier::of(step).arrive(step, releases);
  });
  return statement.expect({});
}

absl::Status decode_mapa(Builder& builder, Statement& statement) {
  statement.take("shared::cluster");
  if (!statement.take_one_of({"u32", "u64"})) return not_modelled(statement.opcode);
  KILN_RETURN_IF_ERROR(statement.expect({1, 1, 1}));
  builder.emit({statement.scalar(0)}, {statement.address(builder, 1), statement.scalar(2)},
               map_address);
  return absl::OkStatus();
}

absl::Status decode_async_store(Builder& builder, Statement& statement) {
  statement.take_one_of({"weak", "cluster"});
  statement.take("shared::cluster");
  const std::optional<int> vector = statement.take_one_of({"v2", "v4"});
  KILN_ASSIGN_OR_RETURN(const PtxType type, statement.take_type());
  if (!statement.take("mbarrier::complete_tx::bytes") || type.bits() < 32) {
    return not_modelled(statement.opcode);
  }
  KILN_RETURN_IF_ERROR(statement.expect({1, vector ? 2 << *vector : 1, 1}));
  Registers inputs = statement.operands[1].registers;
  inputs.insert(inputs.begin(), {statement.address(builder, 0), statement.address(builder, 2)});
  builder.emit({}, inputs, [bytes = type.bits() / 8](Step& step) { store_async(step, bytes); });
  return absl::OkStatus();
}

}  // namespace kiln::sim::nvidia
