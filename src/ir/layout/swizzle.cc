// Bank conflicts as linear algebra.
//
// The lanes that are served together form a subspace, and so do their offsets. They conflict where
// distinct chunks share banks, so the number of ways is 2^(rank of chunks - rank of banks).
#include "ir/layout/swizzle.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <vector>

#include "ir/hardware/hardware.h"

namespace kiln::ir {
namespace {

constexpr int kBankBytes = 4;

class Search {
 public:
  Search(const LinearMap& order, std::span<const SharedAccess> accesses, int element_bytes,
         const Banks& banks)
      : order_(order),
        accesses_(accesses),
        banks_(banks),
        element_bytes_(element_bytes),
        line_bits_(line_bits_of(banks.count)) {}

  int word_bits() const { return ceil_log2(std::max(kBankBytes / element_bytes_, 1)); }
  int widest_bits() const { return ceil_log2(kWidestAccess / element_bytes_); }

  // The best swizzle that leaves the low `kept_bits` alone, so that vectors of them stay whole.
  // Choosing one bit at a time is enough for two accesses: two proper subspaces never cover the
  // banks.
  Swizzle best_keeping(int kept_bits) const {
    Swizzle swizzle{deposit_map(order_.inputs() - 1), 0};
    for (int bit = line_bits_of(banks_.count_for_stores); bit < order_.bits(); ++bit) {
      uint32_t best = 0;
      int best_cost = std::numeric_limits<int>::max();
      for (uint32_t banks = 0; banks < 1U << std::min(bit, line_bits_); banks += 1U << kept_bits) {
        swizzle.offsets.bases[bit] = 1U << bit | banks;
        const int candidate = cost(swizzle.offsets, kept_bits, bit + 1);
        if (candidate < best_cost) best = banks;
        best_cost = std::min(best_cost, candidate);
      }
      swizzle.offsets.bases[bit] = 1U << bit | best;
    }
    swizzle.cost = cost(swizzle.offsets, kept_bits, order_.bits());
    return swizzle;
  }

 private:
  int line_bits_of(int banks) const { return ceil_log2(banks * kBankBytes / element_bytes_); }
  int banks_for(const SharedAccess& access) const {
    return access.is_read ? banks_.count : banks_.count_for_stores;
  }

  // Bits from `decided` on are taken to cause no conflicts.
  int cost(const LinearMap& offsets, int kept_bits, int decided) const {
    int total = 0;
    for (const SharedAccess& access : accesses_) {
      const uint32_t held = order_.inputs_touching(access.registers.output_mask());
      const int vector_bits = std::min(std::countr_one(held), kept_bits);
      const int chunk_bits = std::max(vector_bits, word_bits());
      const LinearMap together = served_together(access, element_bytes_ << chunk_bits);
      const LinearMap chunks = together.then([&](uint32_t lane) {
        return offsets.apply(order_.inputs_touching(access.lanes.apply(lane))) >> chunk_bits;
      });
      const int line_bits = line_bits_of(banks_for(access));
      const uint32_t bank_mask =
          ((1U << line_bits) - 1) | ~((1U << std::max(decided, line_bits)) - 1);
      const LinearMap hit =
          chunks.then([&](uint32_t chunk) { return chunk & bank_mask >> chunk_bits; });
      const int instructions = access.registers.inputs() >> vector_bits;
      const int groups = access.lanes.inputs() / together.inputs();
      total += instructions * (1 + (groups << (chunks.rank() - hit.rank())));
    }
    return total;
  }

  LinearMap served_together(const SharedAccess& access, int bytes) const {
    if (access.is_read && bytes == kWidestAccess && banks_.wide_read_lanes.bits() > 0) {
      return banks_.wide_read_lanes;
    }
    return deposit_map(std::min(banks_for(access) * kBankBytes / bytes, access.lanes.inputs()) - 1);
  }

  const LinearMap& order_;
  std::span<const SharedAccess> accesses_;
  const Banks& banks_;
  int element_bytes_;
  int line_bits_;
};

}  // namespace

SharedAccess read_as_served(const Layout& layout, const LinearMap& order, int element_bytes,
                            const Target& target) {
  for (const TransposingRead& transposing : target.transposing_reads) {
    if (transposing.element_bytes != element_bytes || transposing.elements() > order.inputs())
      continue;
    const std::optional<Layout> read = transposing.layout_to_read(layout);
    const int last = transposing.elements() - 1;
    if (read && read->registers.apply(last) == order.apply(last))
      return {read->registers, read->lanes, true, transposing.elements() * element_bytes};
  }
  return {layout.registers, layout.lanes, true};
}

Swizzle choose_swizzle(const LinearMap& order, std::span<const SharedAccess> accesses,
                       int element_bytes, const Banks& banks) {
  const Search search(order, accesses, element_bytes, banks);
  Swizzle best = search.best_keeping(search.widest_bits());
  int least_bytes = kBankBytes;
  for (const SharedAccess& access : accesses)
    least_bytes = std::max(least_bytes, access.least_bytes);
  for (int kept = search.widest_bits() - 1; kept >= 0 && element_bytes << kept >= least_bytes;
       --kept) {
    Swizzle candidate = search.best_keeping(kept);
    if (candidate.cost < best.cost) best = std::move(candidate);
  }
  return best;
}

}  // namespace kiln::ir
