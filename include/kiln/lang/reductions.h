// Reductions, scans and sorts along one axis. A negative axis counts from the end.
#pragma once

#include <kiln/lang/tile.h>

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <vector>

namespace kiln::detail {

using Tiles = std::vector<lang::Tile>;
using Combiner = std::function<Tiles(const Tiles& earlier, const Tiles& later)>;

// Each gives as many tiles as it takes, even after an error.
KILN_API Tiles reduce(const Tiles& inputs, std::optional<int> axis, const Combiner& combine,
                      bool keep_dims, lang::SourceLine line);
KILN_API Tiles scan(const Tiles& inputs, int axis, const Combiner& combine, bool reverse,
                    lang::SourceLine line);

// Lets one Tile and a std::array of them go through the same functions.
inline Tiles unpack(const lang::Tile& tile) { return {tile}; }
template <size_t N>
Tiles unpack(const std::array<lang::Tile, N>& tiles) {
  return {tiles.begin(), tiles.end()};
}

template <class Input>
auto pack(const Tiles& tiles) {
  if constexpr (std::is_base_of_v<lang::Tile, Input>) {
    return tiles[0];
  } else {
    Input result;
    std::copy(tiles.begin(), tiles.end(), result.begin());
    return result;
  }
}

template <class Input, class Combine>
Combiner make_combiner(Combine& combine) {
  return [&combine](const Tiles& earlier, const Tiles& later) {
    const decltype(pack<Input>(earlier)) combined =
        combine(pack<Input>(earlier), pack<Input>(later));
    return unpack(combined);
  };
}

}  // namespace kiln::detail

namespace kiln::lang {

struct ReduceOptions {
  bool keep_dims = false;
};
// `input` is a Tile or a std::array of tiles of one shape, and `combine` takes two such of scalars.
// It must be associative and commutative. With no axis, all are reduced.
template <class Input, class Combine>
auto reduce(const Input& input, std::optional<int> axis, Combine combine,
            ReduceOptions options = {}, SourceLine line = SourceLine::current()) {
  return detail::pack<Input>(detail::reduce(
      detail::unpack(input), axis, detail::make_combiner<Input>(combine), options.keep_dims, line));
}

struct ScanOptions {
  bool reverse = false;
};
// `combine` must be associative. Its first argument stands for the elements that the scan has
// passed, so in a reverse scan for those with the higher indices.
template <class Input, class Combine>
auto associative_scan(const Input& input, int axis, Combine combine, ScanOptions options = {},
                      SourceLine line = SourceLine::current()) {
  return detail::pack<Input>(detail::scan(
      detail::unpack(input), axis, detail::make_combiner<Input>(combine), options.reverse, line));
}

// Unless asked to propagate it, these skip NaN. Of equal elements the arg forms choose the first.
KILN_API Tile max(const Operand& input, const ExtremeOptions& options = {});
KILN_API Tile min(const Operand& input, const ExtremeOptions& options = {});
KILN_API Tile argmax(const Operand& input, const ArgOptions& options = {});
KILN_API Tile argmin(const Operand& input, const ArgOptions& options = {});
// With `.return_indices = true`: the extremes, and their indices.
KILN_API std::array<Tile, 2> max(const Operand& input, const IndexedOptions& options);
KILN_API std::array<Tile, 2> min(const Operand& input, const IndexedOptions& options);

KILN_API Tile sum(const Operand& input, const SumOptions& options = {});
KILN_API Tile xor_sum(const Operand& input, const AxisOptions& options = {});
KILN_API Tile reduce_or(const Operand& input, const AxisOptions& options = {});
KILN_API Tile cumsum(const Operand& input, const CumulativeOptions& options = {});
KILN_API Tile cumprod(const Operand& input, const CumulativeOptions& options = {});
KILN_API Tile softmax(const Operand& input, const SoftmaxOptions& options = {});

// How many elements are 0, 1, ..., num_bins - 1, as int32. Other integers are not counted.
KILN_API Tile histogram(const Operand& input, int num_bins, const HistogramOptions& options = {});

// NaN counts as the largest number, and -0.0 as less than 0.0.
KILN_API Tile sort(const Operand& input, const SortOptions& options = {});
struct TopKOptions {
  int dim = -1;
};
// The k largest, from the largest down.
KILN_API Tile topk(const Operand& input, int k, TopKOptions options = {});
// Sorts lines that rise and then fall, or are a rotation of such a line.
KILN_API Tile bitonic_merge(const Operand& input, const SortOptions& options = {});

}  // namespace kiln::lang
