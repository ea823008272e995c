// A paged cache, as decoding and prefill read it.
#pragma once

#include "attention/kernels.h"

namespace kiln::kernels {

// Gives null if the cache suits such queries.
const char* problem_with_cache(const PagedCache& cache, DType queries);
Views views_of_cache(const PagedCache& cache, const DecodeShape& shape);
// The parameters of a Pages.
void add_cache(Arguments& arguments, const PagedCache& cache);
// The most keys, up to `wanted`, of which any aligned block lies in one page.
inline int keys_within_a_page(const PagedCache& cache, int wanted) {
  return std::min(cache.page_size & -cache.page_size, wanted);
}

class Pages {
 public:
  struct Tiling {
    int block_keys, width;
    bool gathers = false;  // a block may lie in several pages
    DType dtype;           // that blocks are converted to
    bool is_read_once = false;
    int page_size = 0;  // if it is to be a constant, which saves dividing by it
  };

  // One block of a sequence. A weight of 0 does not hide a NaN in the rest of a page. So unless it
  // is gathered, the last block moves back until it ends with the sequence, and then starts with
  // keys that were counted, or with a load's zeros.
  struct Block {
    Tile moved_back;
    Tile page, position, exists;
  };

  Pages(Parameters& parameters, const Tile& key_heads, const Tile& features, const Tiling& tiling);

  Tile most_keys() const { return entries_each_ * page_size_; }
  // `at` is a multiple of the block's keys.
  Block block(const Tile& batch, const Tile& at, const Tile& length) const;
  Tile keys(const Block& block, const Tile& head) const { return load(k_, block, head); }
  Tile values(const Block& block, const Tile& head) const { return load(v_, block, head); }
  // The factor for a weighted sum of values, which is NaN if a key from `first` to `end` has no
  // page.
  Tile factor(const Tile& batch, const Tile& first, const Tile& end) const;

 private:
  Pages(Parameters& parameters, const std::array<Tile, 5>& own, const Tile& key_heads,
        const Tile& features, const Tiling& tiling);
  Tile entries(const Tile& batch) const { return table_ + batch.to(tl::int64) * entries_each_; }
  Tile load(const HeadBlocks& array, const Block& block, const Tile& head) const;

  Tiling tiling_;
  Tile table_, entries_each_, pages_, page_size_, v_scale_;
  HeadBlocks k_, v_;
};

}  // namespace kiln::kernels
