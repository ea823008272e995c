// Kernels in the shapes that the scheduling passes look for, with random code in their gaps.
// Chance alone would seldom meet all the conditions of a copy engine or a producer warp.
#include <algorithm>
#include <optional>

#include "generator.h"

namespace kiln::fuzz {
namespace {

// Neighbours share an element as packed weights do, or memory chooses the rows.
Tensor::Lowering packed_or_gathered(Draft& draft, const Shape& block) {
  const int chosen = draft.choices.chance(75) ? 0 : 1;
  if (draft.choices.chance(50)) {
    const int group = draft.choices.one_of({2, 8, 32, 128});
    return [=](const Tile& index, int dim) { return dim == chosen ? index / group : index; };
  }
  const Tensor table(draft, Tensor::Use::read, tl::int32, {Axis(draft, block[chosen], 0, 0)});
  return [=](const Tile& index, int dim) {
    if (dim != chosen) return index;
    const Place start{{0}};
    return index *
           (table.load_through(table.pointers(start), start).tile & 1).reshape(index.shape());
  };
}

// A matrix whose blocks a loop loads one after another: from their places, by carried pointers, or
// each an iteration ahead.
class Stream {
 public:
  // `moving` is the dimension along which it goes.
  Stream(Draft& draft, DType dtype, const std::array<Axis, 2>& axes, int moving, const Tile& other)
      : choices_(draft.choices),
        moving_(moving),
        is_transposed_(draft.choices.chance(30)),
        tensor_(draft, Tensor::Use::read, dtype, {axes[stored(0)], axes[stored(1)]}),
        other_(other),
        is_looked_up_(draft.odd(5)) {
    if (draft.choices.chance(30)) pointers_ = tensor_.pointers(place(0));
    const Choices::Part part(draft.choices);
    if (draft.choices.chance(25)) lowering_ = packed_or_gathered(draft, tensor_.block());
    if (pointers_ || !draft.choices.chance(12)) return;
    is_ahead_under_branch_ = draft.choices.chance(50);
    choices_of_first_load_ = draft.choices.position();
    ahead_ = load(place(0));
  }

  Value next(const Tile& iteration) {
    const Value block = ahead_ ? take_and_load_ahead(iteration) : load_and_advance(iteration);
    return {is_transposed_ ? block.tile.T() : block.tile, block.bound};
  }

 private:
  Value load_and_advance(const Tile& iteration) {
    const int step = tensor_.block()[stored(moving_)];
    const Place here = place((is_looked_up_ ? looked_up(iteration) : iteration) * step);
    const Value block = load(here);
    if (pointers_) *pointers_ += step * tensor_.stride(stored(moving_));
    return block;
  }

  // As an author who pipelines by hand does.
  Value take_and_load_ahead(const Tile& iteration) {
    const Value block = *ahead_;
    const Choices::Part part(choices_);
    choices_.rewind(choices_of_first_load_);
    const Tile start = (iteration.to(tl::int32) + 1) * tensor_.block()[stored(moving_)];
    const int last = tensor_.axis(stored(moving_)).high;
    if (is_ahead_under_branch_) {
      tl::if_(start <= last, [&] { ahead_->tile = load(place(start)).tile; });
    } else {
      ahead_->tile = load(place(tl::minimum(start, last))).tile;
    }
    return block;
  }

  Value load(const Place& place) const {
    if (pointers_) return tensor_.load_through(*pointers_, place);
    if (lowering_) return tensor_.load_through(tensor_.pointers(place, lowering_), place);
    return tensor_.load(place);
  }

  // The same number, but from a table, as a page's is.
  static Tile looked_up(const Tile& iteration) {
    constexpr int kMostIterations = 8;
    const Tile index = tl::broadcast_to(iteration.to(tl::int32), {1});
    return tl::gather(tl::arange(0, kMostIterations), index, 0).sum();
  }
  int stored(int dim) const { return is_transposed_ ? 1 - dim : dim; }
  Place place(const Tile& start) const {
    return stored(moving_) == 0 ? Place{{start, other_}} : Place{{other_, start}};
  }

  Choices& choices_;
  int moving_;
  bool is_transposed_;
  Tensor tensor_;
  Tile other_;  // where the blocks start along the other dimension
  bool is_looked_up_;
  std::optional<Tile> pointers_;
  Tensor::Lowering lowering_;
  std::optional<Value> ahead_;
  bool is_ahead_under_branch_ = false;
  Choices::Key choices_of_first_load_ = 0;
};

Axis axis_of_blocks(Draft& draft, int block, int count) {
  return {draft, block, 0, std::max(count - 1, 0) * block};
}

double ceiling_of_sums(DType operand) {
  return is_float8(operand) ? kFloat8SumCapacity : capacity(tl::float32);
}

}  // namespace

// Each program does one tile, or is persistent.
void Generator::for_each_tile(const Body& body) {
  const Choices::Part part(choices_);
  if (!choices_.chance(45)) return in_scope(body);
  const int programs = program_.high + 1;
  const int tiles = choices_.between(programs, std::min(3 * programs, 7));
  const Tile count = draft_.number(tiles);
  const Tile step = tl::num_programs(0) * tl::num_programs(1);
  for (const Tile tile : tl::range(program_.tile, count, step, range_options())) {
    const Index index{tile, 0, tiles - 1};
    owner_ = &index;
    in_loop(index, cdiv(tiles, programs), body);
    owner_ = &program_;
  }
}

int Generator::matrix_extent(int elements_beside) {
  constexpr int kMostElementsOfThread = 96;
  const Choices::Part part(choices_);
  int extent = draft_.odd(15) ? choices_.one_of({48, 96, 24, 176, 192, 80, 8, 40, 100, 65, 3})
                              : choices_.one_of({64, 64, 64, 128, 128, 32, 32, 16, 256});
  const int most = std::min(kMostElementsOfThread * threads_, 128 * 128) / elements_beside;
  while (extent > std::max(most, 1)) extent /= 2;
  return extent;
}

void Generator::disturb() {
  const Choices::Part part(choices_);
  if (draft_.odd(15)) statement(3);
}

void Generator::matmul() {
  const DType sum_dtype =
      choices_.chance(15) ? choices_.one_of({tl::int32, tl::int32, tl::float64}) : tl::float32;
  const DType dtype = operand_dtype(sum_dtype);
  const int rows = matrix_extent(32);
  const int columns = matrix_extent(rows);
  const int depth = matrix_extent(std::max(rows, columns) * tl::Type(dtype).bit_width() / 8);
  const int across = choices_.between(1, 2);
  const Tile row = owner_->tile / across * rows;
  const Tile column = owner_->tile % across * columns;
  const Index iterations = trip_count(7);
  Axis m = axis_of_blocks(draft_, rows, owner_->high / across + 1);
  Axis n = axis_of_blocks(draft_, columns, across);
  const Axis k = axis_of_blocks(draft_, depth, iterations.high);
  m.may_wrap = n.may_wrap = true;

  const Wanted result{{rows, columns}, sum_dtype, 2};
  const Value start =
      choices_.chance(15) ? load(result) : Value{tl::zeros(result.shape, sum_dtype)};
  Variable& sum = declare(start, ceiling_of_sums(dtype));
  Stream a(draft_, dtype, {m, k}, 1, row);
  Stream b(draft_, dtype, {k, n}, 0, column);
  // As in a gated layer.
  Variable* second_sum = nullptr;
  std::optional<Stream> second_b;
  if (choices_.chance(15) && rows * columns <= 64 * threads_) {
    const Choices::Part part(choices_);
    second_sum = &declare({tl::zeros(result.shape, sum_dtype)}, ceiling_of_sums(dtype));
    second_b.emplace(draft_, dtype, std::array{k, n}, 0, column);
  }
  const auto altered = [&](const Value& value, int percent) {
    const Choices::Part part(choices_);
    if (!choices_.chance(percent)) return value;
    const Wanted other{value.tile.shape(), value.tile.dtype(), 1};
    return combine(choices_, value, choices_.chance(60) ? broadcast(other) : expression(other));
  };

  for (const Tile iteration : tl::range(iterations.tile, range_options())) {
    in_loop({iteration, 0, std::max(iterations.high - 1, 0)}, iterations.high, [&] {
      const Value left = values_.emplace_back(altered(a.next(iteration), 10));
      disturb();
      const Value right = values_.emplace_back(altered(b.next(iteration), 10));
      const auto multiply = [&] { add_product(sum, left, right); };
      draft_.odd(4) ? branch(multiply, {}) : multiply();
      if (second_sum) add_product(*second_sum, left, second_b->next(iteration));
      if (draft_.odd(4)) store(reduce({{rows}, tl::float32, 1}));
      // As in a recurrence, whose next operand is this one's result.
      if (draft_.overlaps && choices_.chance(30)) store(altered(left, 100));
      disturb();
    });
  }

  Value total = altered(sum.value(), 35);
  if (second_sum) total = combine(choices_, total, second_sum->value());
  DType stored = choices_.chance(15) ? any_dtype() : choices_.one_of({sum_dtype, tl::float16});
  if (draft_.overlaps) stored = choices_.one_of({dtype, dtype, dtype, stored});
  const Tile block = convert(total, stored).tile;
  if (columns % 2 == 0 && choices_.chance(15)) {
    const int half = columns / 2;
    n.block = half;
    n.high += half;
    const Tensor out(draft_, Tensor::Use::write, stored, {m, n});
    out.store({{row, column}}, block(tl::all, tl::slice(0, half)));
    out.store({{row, column + half}}, block(tl::all, tl::slice(half, columns)));
  } else {
    Tensor(draft_, Tensor::Use::write, stored, {m, n}).store({{row, column}}, block);
  }
  if (choices_.chance(10)) store({total.tile.max({.axis = choices_.below(2)})});
  disturb();
}

// The exponentials of a softmax give way to low bits, and its rescaling to a change of sign.
void Generator::attention() {
  const DType dtype = operand_dtype(tl::float32);
  const int rows = matrix_extent(64);
  const int keys = matrix_extent(2 * rows);
  const int head =
      matrix_extent(std::max(rows, keys) * std::max(tl::Type(dtype).bit_width() / 8, 2));
  const Index iterations = trip_count(6);
  const Axis m = axis_of_blocks(draft_, rows, owner_->high + 1);
  const Axis n = axis_of_blocks(draft_, keys, iterations.high);
  const Axis d = axis_of_blocks(draft_, head, 1);
  const Place corner{{owner_->tile * rows, 0}};

  Value query = Tensor(draft_, Tensor::Use::read, dtype, {m, d}).load(corner);
  // As queries are that are scaled first.
  if (choices_.chance(25)) query.tile = tl::where(index_mask({rows, head}), query.tile, 0);
  Stream key(draft_, dtype, {d, n}, 1, 0);
  Stream value(draft_, dtype, {n, d}, 0, 0);
  Variable& sum = declare({tl::zeros({rows, head}, tl::float32)}, ceiling_of_sums(dtype));
  Tile peak = tl::zeros({rows}, tl::float32);
  Tile total = tl::zeros({rows}, tl::float32);
  const bool rescales = choices_.chance(75);
  const bool has_gradient = choices_.chance(15);
  const bool loads_values_first = choices_.chance(25);
  const tl::RangeOptions options = range_options();

  const auto step = [&](const Tile& iteration, bool is_masked) {
    const auto early = loads_values_first ? std::optional(value.next(iteration)) : std::nullopt;
    const Factors factors(query, key.next(iteration), ceiling_of_sums(dtype));
    Value scores{tl::dot(factors.left.tile, factors.right.tile), factors.bound()};
    if (is_masked) {
      const Shape shape = scores.tile.shape();
      const Tile is_past = coordinates(shape, 0) + keys >= iteration * keys + coordinates(shape, 1);
      scores.tile = tl::where(is_past, scores.tile, 0);
    }
    if (rescales) {
      const Tile new_peak = tl::maximum(peak, scores.tile.max({.axis = 1}));
      const Tile sign = tl::where(new_peak > peak, -1.0, 1.0);
      scores = fit({scores.tile - new_peak.expand_dims(1), 2 * scores.bound}, data_bound(dtype));
      total = total * sign + scores.tile.sum({.axis = 1});
      sum.tile *= sign.expand_dims(1);
      peak = new_peak;
    }
    const Value weights = values_.emplace_back(convert(fit(scores, data_bound(dtype)), dtype));
    disturb();
    add_product(sum, weights, early ? *early : value.next(iteration));
    if (has_gradient) store({tl::dot(weights.tile.T(), query.tile)});
  };
  const auto run = [&](const Tile& first, const Tile& end, bool is_masked) {
    for (const Tile iteration : tl::range(first, end, options)) {
      in_loop({iteration, 0, std::max(iterations.high - 1, 0)}, iterations.high,
              [&] { step(iteration, is_masked); });
    }
  };
  if (choices_.chance(40)) {
    const Tile middle = tl::maximum(tl::minimum(owner_->tile, iterations.tile), 0);
    // With the same choices, or the compiler could not join the loops.
    const Choices::Key position = choices_.position();
    run(0, middle, false);
    choices_.rewind(position);
    run(middle, iterations.tile, true);
  } else {
    run(0, iterations.tile, choices_.chance(40));
  }

  const DType stored = draft_.overlaps ? dtype : choices_.one_of({tl::float32, tl::float16});
  Tensor(draft_, Tensor::Use::write, stored, {m, d})
      .store(corner, convert(sum.value(), stored).tile);
  if (rescales) store({peak + total});
}

}  // namespace kiln::fuzz
