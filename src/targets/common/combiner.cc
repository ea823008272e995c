// Inlines a combiner, and moves whole tuples between lanes and warps.
#include "targets/common/combiner.h"

#include <limits>

namespace kiln::targets {
namespace {

Tuples zip(std::span<const Slots> tiles) {
  Tuples tuples(tiles[0].size());
  for (size_t slot = 0; slot < tuples.size(); ++slot) {
    for (const Slots& tile : tiles) {
      if (tile[slot]) tuples[slot].push_back(tile[slot]);
    }
  }
  return tuples;
}

std::vector<Slots> unzip(const Tuples& tuples) {
  std::vector<Slots> tiles(tuples[0].size());
  for (size_t index = 0; index < tiles.size(); ++index) {
    for (const Tuple& tuple : tuples)
      tiles[index].push_back(tuple.empty() ? nullptr : tuple[index]);
  }
  return tiles;
}

}  // namespace

Tuples Combiner::inputs() const {
  std::vector<Slots> tiles;
  for (const ir::Value* input : op_.operands_without_scratch())
    tiles.push_back(emitter_.slots(input));
  return zip(tiles);
}

void Combiner::bind_results(const Tuples& tuples) const {
  std::vector<Slots> tiles = unzip(tuples);
  for (const ir::Value* result : op_.results)
    emitter_.bind(result, std::move(tiles[result->index()]));
}

Tuple Combiner::operator()(const Tuple& earlier, const Tuple& later) const {
  const ir::Region& region = *op_.regions[0];
  for (size_t index = 0; index < earlier.size(); ++index) {
    emitter_.bind(region.arguments[index], {earlier[index]});
    emitter_.bind(region.arguments[earlier.size() + index], {later[index]});
  }
  const Slots combined = emitter_.lower_region(region);
  return {combined.begin(), combined.end()};
}

Tuple Combiner::combine_present(const Tuple& earlier, llvm::Value* earlier_counts,
                                const Tuple& later, llvm::Value* later_counts) const {
  if (earlier.empty() || Emitter::is_false(earlier_counts)) return later;
  if (later.empty() || Emitter::is_false(later_counts)) return earlier;
  return select(later_counts, select(earlier_counts, (*this)(earlier, later), later), earlier);
}

Tuple Combiner::select(llvm::Value* condition, const Tuple& if_true, const Tuple& if_false) const {
  if (Emitter::is_true(condition)) return if_true;
  Tuple chosen;
  for (size_t index = 0; index < if_true.size(); ++index) {
    chosen.push_back(emitter_.CreateSelect(condition, if_true[index], if_false[index]));
  }
  return chosen;
}

Tuple Combiner::shuffle_xor(Tuple tuple, int lane_mask) const {
  for (llvm::Value*& value : tuple) value = emitter_.shuffle_xor(value, lane_mask);
  return tuple;
}

Tuples Combiner::exchange(const Tuples& tuples, const ir::Exchange& exchange) const {
  std::vector<Slots> tiles = unzip(tuples);
  exchange_through_scratch(emitter_, op_, exchange, tiles);
  return zip(tiles);
}

llvm::Value* is_present_along(Emitter& emitter, const ir::Layout& layout, int axis,
                              uint32_t position) {
  ir::Dims high(layout.shape.size(), std::numeric_limits<int>::max());
  high[axis] = layout.shape[axis];
  return emitter.is_within(layout, position, ir::Dims(high.size(), 0), high);
}

}  // namespace kiln::targets
