// Checks a paged cache, and finds its blocks.
#include "attention/pages.h"

namespace kiln::kernels {

const char* problem_with_cache(const PagedCache& cache, DType queries) {
  if (std::min(cache.pages, cache.pages_per_sequence) < 0) return "a size is negative";
  if (cache.page_size < 16 || cache.page_size % 16 != 0)
    return "a page holds a multiple of 16 positions";
  if (int64_t{cache.pages_per_sequence} * cache.page_size > kMostExtent)
    return "a row of the table has about 2^31 positions, or more";
  for (const DType stored : {cache.k.data.dtype, cache.v.data.dtype}) {
    if (stored != queries && !is_float8(stored))
      return "the cache must hold the queries' float16 or bfloat16, or 8-bit floats";
  }
  return problem_with_cache_scales(cache.k_scale, cache.v_scale);
}

Views views_of_cache(const PagedCache& cache, const DecodeShape& shape) {
  const std::array extents = {cache.pages, shape.key_heads, cache.page_size, shape.features};
  return {view_of("cache.k", cache.k, extents), view_of("cache.v", cache.v, extents),
          View::dense("cache.table", cache.table, int64_t{shape.batch} * cache.pages_per_sequence),
          View::dense("cache.lengths", cache.lengths, shape.batch)};
}

void add_cache(Arguments& arguments, const PagedCache& cache) {
  arguments.add_all(Input(cache.table), AnySize{cache.pages_per_sequence}, AnySize{cache.pages},
                    cache.page_size, cache.v_scale);
  add_heads(arguments, cache.k, cache.v);
}

Pages::Pages(Parameters& parameters, const Tile& key_heads, const Tile& features,
             const Tiling& tiling)
    : Pages(parameters, parameters.take<5>(), key_heads, features, tiling) {}

Pages::Pages(Parameters& parameters, const std::array<Tile, 5>& own, const Tile& key_heads,
             const Tile& features, const Tiling& tiling)
    : tiling_(tiling),
      table_(own[0]),
      entries_each_(own[1]),
      pages_(own[2]),
      page_size_(tiling.page_size > 0 ? Tile(tiling.page_size) : own[3]),
      v_scale_(own[4]),
      k_(parameters, {pages_, key_heads, page_size_, features}, tiling.block_keys, tiling.width,
         tiling.is_read_once),
      v_(parameters, {pages_, key_heads, page_size_, features}, tiling.block_keys, tiling.width,
         tiling.is_read_once) {}

Pages::Block Pages::block(const Tile& batch, const Tile& at, const Tile& length) const {
  if (tiling_.gathers) {
    const Tile key = (at + tl::arange(0, tiling_.block_keys))(all, none);
    const Tile page = tl::load(entries(batch) + key / page_size_, {.mask = key < length});
    return {0, page, key % page_size_, key < length};
  }
  const Tile page = tl::load(entries(batch) + at / page_size_);
  const Tile moved_back = tl::maximum(at + tiling_.block_keys - length, 0);
  return {moved_back, page, at % page_size_ - moved_back, true};
}

Tile Pages::load(const HeadBlocks& array, const Block& block, const Tile& head) const {
  const Tile stored = tiling_.gathers ? array.gather(block.page, head, block.position, block.exists)
                                      : array.load(block.page, head, block.position);
  return stored.to(tiling_.dtype);
}

Tile Pages::factor(const Tile& batch, const Tile& first, const Tile& end) const {
  constexpr int kEntriesAtOnce = 128;
  const Tile end_entry = tl::cdiv(end, page_size_);
  Tile missing = 0;
  for (const Tile& start : tl::range(first / page_size_, end_entry, kEntriesAtOnce)) {
    const Tile entry = start + tl::arange(0, kEntriesAtOnce);
    const Tile page = tl::load(entries(batch) + entry, {.mask = entry < end_entry});
    missing |= tl::max(((page < 0) | (page >= pages_)).to(tl::int32));
  }
  return tl::where(missing == 0, v_scale_, kNan);
}

}  // namespace kiln::kernels
