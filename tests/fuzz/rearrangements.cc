// Expressions that move elements about.
#include <algorithm>

#include "generator.h"

namespace kiln::fuzz {
namespace {

int any_divisor(Choices& choices, int number) {
  std::vector<int> divisors;
  for (int divisor = 1; divisor <= number; ++divisor) {
    if (number % divisor == 0) divisors.push_back(divisor);
  }
  return divisors[choices.below(static_cast<int>(divisors.size()))];
}

}  // namespace

Value Generator::broadcast(const Wanted& wanted) {
  const int dim = choices_.below(wanted.rank());
  Shape thin = wanted.shape;
  thin.erase(thin.begin() + dim);
  const Value source = expression(wanted.with(thin).smaller());
  return {source.tile.expand_dims(dim).broadcast_to(wanted.shape), source.bound};
}

Value Generator::permute(const Wanted& wanted) {
  std::vector<int> order = any_order(choices_, wanted.rank());
  if (std::ranges::is_sorted(order)) std::ranges::reverse(order);
  Shape shape = wanted.shape;
  for (int dim = 0; dim < wanted.rank(); ++dim) shape[order[dim]] = wanted.shape[dim];
  const Value source = expression(wanted.with(shape).smaller());
  return {source.tile.permute(order), source.bound};
}

Value Generator::reshape(const Wanted& wanted) {
  Shape shape = {wanted.elements()};
  for (int cuts = choices_.below(3); cuts > 0; --cuts) {
    const int inner = any_divisor(choices_, shape.back());
    shape.back() /= inner;
    shape.push_back(inner);
  }
  const Value source = expression(wanted.with(shape).smaller());
  return {source.tile.reshape(wanted.shape), source.bound};
}

Value Generator::slice(const Wanted& wanted) {
  const int dim = choices_.below(wanted.rank());
  const int extent = wanted.shape[dim];
  const bool can_double = any_extent(wanted.elements()) > 1;
  const int more = can_double && !draft_.odd(25) ? extent : choices_.between(1, cdiv(extent, 8));
  const int start = draft_.odd(25) ? choices_.between(0, more) : choices_.one_of({0, more});
  const Value source = expression(wanted.with_extent(dim, extent + more).smaller());
  std::array<tl::Subscript, 4> subscripts;
  for (int other = 0; other < dim; ++other) subscripts[other] = tl::all;
  subscripts[dim] = tl::slice(start, start + extent);
  return {source.tile(subscripts[0], subscripts[1], subscripts[2], subscripts[3]), source.bound};
}

Value Generator::split(const Wanted& wanted) {
  if (any_extent(wanted.elements()) == 1) return load(wanted);
  Shape shape = wanted.shape;
  shape.push_back(2);
  const Value source = expression(wanted.with(shape).smaller());
  const auto [even, odd] = source.tile.split();
  return combine(choices_, {even, source.bound}, {odd, source.bound});
}

Value Generator::concatenate(const Wanted& wanted) {
  const int dim = choices_.below(wanted.rank());
  const int extent = wanted.shape[dim];
  if (extent == 1) return load(wanted);
  const int cut = draft_.odd(20) ? choices_.between(1, extent - 1) : extent / 2;
  const Value left = expression(wanted.with_extent(dim, cut).half());
  const Value right = expression(wanted.with_extent(dim, extent - cut).half().smaller());
  const bool interleaves = dim == wanted.rank() - 1 && 2 * cut == extent && choices_.chance(50);
  return {interleaves ? tl::interleave(left.tile, right.tile)
                      : tl::cat(left.tile, right.tile, {.dim = dim}),
          std::max(left.bound, right.bound)};
}

Value Generator::flip_or_gather(const Wanted& wanted) {
  const int dim = choices_.below(wanted.rank());
  if (!choices_.chance(60)) {
    const Value source = expression(wanted.smaller());
    return {source.tile.flip({.dim = dim}), source.bound};
  }
  const int extent = any_extent(wanted.elements() / wanted.shape[dim]);
  const Value source = expression(wanted.with_extent(dim, extent).half());
  const Tile indices = expression(wanted.with(tl::uint16).half().smaller()).tile % extent;
  return {source.tile.gather(indices.to(tl::int32), dim), source.bound};
}

}  // namespace kiln::fuzz
