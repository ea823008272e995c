// Reductions and scans along one axis. A negative axis counts from the end.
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

struct AxisOptions {
  std::optional<int> axis;  // all axes if not given
  bool keep_dims = false;
};
// These skip NaN. Of equal elements the arg forms choose the first.
KILN_API Tile max(const Operand& input, const AxisOptions& options = {});
KILN_API Tile min(const Operand& input, const AxisOptions& options = {});
KILN_API Tile argmax(const Operand& input, const AxisOptions& options = {});
KILN_API Tile argmin(const Operand& input, const AxisOptions& options = {});

// Sums and products of booleans and narrow integers are 32 bits wide, unless `dtype` says
// otherwise.
struct SumOptions {
  std::optional<int> axis;
  bool keep_dims = false;
  std::optional<DType> dtype;
};
KILN_API Tile sum(const Operand& input, const SumOptions& options = {});

struct CumulativeOptions {
  int axis = 0;
  bool reverse = false;
  std::optional<DType> dtype;
};
KILN_API Tile cumsum(const Operand& input, const CumulativeOptions& options = {});
KILN_API Tile cumprod(const Operand& input, const CumulativeOptions& options = {});

}  // namespace kiln::lang
