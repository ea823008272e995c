// What an access to global memory costs in a layout: its transactions, and its addresses.
#pragma once

#include <vector>

#include <absl/container/flat_hash_map.h>

#include "analysis/address_steps.h"
#include "analysis/index_analysis.h"
#include "ir/hardware/target.h"

namespace kiln::passes {

inline constexpr int kLineBytes = 128;

bool accesses_global(const ir::Op& op);

class AccessCosts {
 public:
  AccessCosts(const ir::Function& function, const analysis::IndexAnalysis& indices,
              const ir::Target& target);

  // The widest vector that the op can use on this chip.
  ir::AccessAttr widest(const ir::Op& op) const;
  // Whether its cost follows from sampled addresses, since no long run of them could be proved.
  bool is_sampled(const ir::Op& op) const { return steps_.contains(&op); }
  int cost(const ir::Op& op, const ir::Layout& layout) const;

 private:
  // Of one instruction of one warp.
  struct Transactions {
    int sectors;
    int lines;
    bool splits_sectors;  // that another layout would cover whole
  };

  void find_divisions(const ir::Op* access);
  Transactions proved_transactions(const ir::Op& op, const ir::Layout& layout, int axis,
                                   int vector) const;
  Transactions sampled_transactions(const ir::Op& op, const ir::Layout& layout) const;
  int division_cost(const ir::Op& op, const ir::Layout& layout) const;
  // The bits of a position that the value there does not depend on.
  uint32_t constant_bits_of(const ir::Value* tile) const;

  const analysis::IndexAnalysis& indices_;
  const ir::Target& target_;
  absl::flat_hash_map<const ir::Op*, analysis::AddressSteps> steps_;
  absl::flat_hash_map<const ir::Op*, std::vector<const ir::Op*>> divisions_;  // of each access
  absl::flat_hash_map<const ir::Op*, int> sharers_;                           // of each division
};

}  // namespace kiln::passes
