// Index arithmetic with known ranges, of the kinds that the compiler's analyses reason about.
#include <algorithm>
#include <bit>

#include "generator.h"

namespace kiln::fuzz {
namespace {

// Keeps the buffers small, and all products far from wrapping.
constexpr int kLargestIndex = 1 << 14;

int magnitude(const Index& index) { return std::max(-index.low, index.high); }

Index times(const Index& index, const Tile& factor, int known) {
  const auto [low, high] = std::minmax({index.low * known, index.high * known});
  return {index.tile * factor, low, high};
}

Index modulo(const Index& index, const Tile& divisor, int known) {
  return {index.tile % divisor, index.low < 0 ? 1 - known : 0, known - 1};
}

Index with_number(Draft& draft, const Index& index) {
  const int known = draft.choices.one_of({2, 4, 8, 16, 32, 1, 3, 6, 24});
  const Tile number = draft.number(known);
  switch (draft.choices.below(9)) {
    case 0: return {index.tile + number, index.low + known, index.high + known};
    case 1: return {number - index.tile, known - index.high, known - index.low};
    case 2: return times(index, number, known);
    case 3: return times(index, -number, -known);
    case 4: return {index.tile / number, index.low / known, index.high / known};
    case 5: return modulo(index, number, known);
    case 6: return {index.tile & (number - 1), 0, known - 1};
    case 7: return {index.tile >> 1, index.low >> 1, index.high >> 1};
    default: return {index.tile << 2, index.low * 4, index.high * 4};
  }
}

Index with_index(Choices& choices, const Index& left, const Index& right) {
  const int low = std::min(left.low, right.low);
  const int high = std::max(left.high, right.high);
  const int bits = std::bit_ceil(static_cast<unsigned>(std::max(-low, high) + 1));
  switch (choices.by_weight({8, 2, 1, 1, 1, 1, 1})) {
    case 0: return {left.tile + right.tile, left.low + right.low, left.high + right.high};
    case 1: return {left.tile - right.tile, left.low - right.high, left.high - right.low};
    case 2: return {tl::minimum(left.tile, right.tile), low, high};
    case 3: return {tl::maximum(left.tile, right.tile), low, high};
    case 4: return {left.tile ^ right.tile, low < 0 ? -bits : 0, bits};
    case 5: return {left.tile | right.tile, low < 0 ? -bits : 0, bits};
    default:
      return {tl::where(compare(choices, left.tile, right.tile), left.tile, right.tile), low, high};
  }
}

}  // namespace

// A scalar: the program's number, a loop's index or, for a block table's sake, one from memory.
Index Generator::any_index() {
  const Choices::Part part(choices_);
  const Index& index = indices_.rbegin()[choices_.below(static_cast<int>(indices_.size()))];
  if (!draft_.odd(5)) return index;
  return {tl::load(draft_.pointer(tl::int32, index.low, index.high) + index.tile) & 3, 0, 3};
}

Index Generator::any_start(int block) {
  const Choices::Part part(choices_);
  Index start{0};
  if (choices_.chance(60)) {
    const Index index = any_index();
    const int step = draft_.odd(8) ? choices_.between(1, block) : block;
    // A large range along every dimension would make a huge tensor.
    start = times(magnitude(index) * step > 512 ? modulo(index, 2, 2) : index, step, step);
  }
  if (!draft_.odd(8)) return start;
  const int shift = choices_.one_of({16, -16, 1, -1, -3, 8});
  return {start.tile + draft_.number(shift), start.low + shift, start.high + shift};
}

Index Generator::index_leaf(const Shape& shape) {
  const int kind = choices_.below(4);
  if (kind == 3 || shape.empty()) {
    const Index index = any_index();
    const int factor = choices_.one_of({1, 16, 64, 4});
    return times(index, factor, factor);
  }
  const int dim = static_cast<int>(shape.size()) - 1 - choices_.below(std::ssize(shape));
  if (kind == 2 && draft_.odd(15)) {
    const Tile table = draft_.pointer(tl::int32, 0, shape[dim]);
    return {tl::load(table + coordinates(shape, dim)) & 31, 0, 31};
  }
  return {coordinates(shape, dim), 0, shape[dim] - 1};
}

// It broadcasts to `shape`.
Index Generator::index_tile(const Shape& shape, int size) {
  const Choices::Part part(choices_);
  const int kind = size <= 0 ? 0 : choices_.by_weight({1, 4, 4});
  if (kind == 0) return index_leaf(shape);
  const Index left = index_tile(shape, kind == 1 ? size - 1 : size / 2);
  const Index result = kind == 1 ? with_number(draft_, left)
                                 : with_index(choices_, left, index_tile(shape, (size - 1) / 2));
  return magnitude(result) > kLargestIndex ? modulo(result, 1024, 1024) : result;
}

Tile Generator::index_mask(const Shape& shape) {
  const Choices::Part part(choices_);
  const Index left = index_tile(shape, 2);
  if (choices_.chance(40)) return compare(choices_, left.tile, index_tile(shape, 1).tile);
  const int limit = choices_.between(left.low, left.high);
  const int step = choices_.one_of({1, 4, 16});
  return compare(choices_, left.tile, draft_.number(limit / step * step));
}

}  // namespace kiln::fuzz
