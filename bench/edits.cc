// Both kernels are written as Triton's tutorials write them, with tiles of pointers and masks.
#include "edits.h"

#include <cmath>
#include <limits>

namespace kiln::bench {
namespace {

namespace tl = kiln::lang;
using tl::all;
using tl::none;
using tl::Tile;

constexpr int kStep = 64;

// A column of row numbers, and the mask that its loads need.
struct Rows {
  Tile index;
  Tile mask;
};

Rows edit_rows(Edit edit, const Tile& rows, const Tile& count) {
  switch (edit) {
    case Edit::int64_rows: return {rows.to(tl::int64), rows < count};
    case Edit::wrapped_rows: return {rows % count, true};
    case Edit::clamped_rows: return {tl::minimum(rows, count - 1), true};
    case Edit::selected_rows: return {tl::where(rows < count, rows, 0), true};
    default: return {rows, rows < count};
  }
}

// Calls `step` with the first position of each block below `end`.
void edit_loop(Edit edit, const Tile& end, const std::function<void(const Tile&)>& step) {
  if (edit == Edit::while_loop) {
    Tile first = 0;
    const auto advance = [&] {
      step(first);
      first += kStep;
    };
    return tl::while_([&] { return first < end; }, advance);
  }
  // These two loops would go one block too far, and stop or skip that.
  const bool overshoots = edit == Edit::early_exit || edit == Edit::dot_under_if;
  const tl::RangeOptions options = {.loop_unroll_factor = edit == Edit::unrolled ? 2 : 1};
  for (const Tile& first : tl::range(0, overshoots ? end + kStep : end, kStep, options)) {
    if (edit == Edit::assertion) tl::device_assert(first < (1 << 30), "too long");
    if (edit == Edit::early_exit) tl::break_if(first >= end);
    if (edit == Edit::dot_under_if) {
      tl::if_(first < end, [&] { step(first); });
    } else {
      step(first);
    }
  }
}

Tile edit_positions(Edit edit, const Tile& order, const Tile& positions, const Tile& end) {
  if (edit != Edit::gathered) return positions;
  return tl::load(order + positions, {.mask = positions < end});
}

Tile edit_operand(Edit edit, const Tile& operand) {
  return edit == Edit::scaled_operand ? operand * 2 : operand;
}

Tile edit_result(Edit edit, const Tile& result) {
  return edit == Edit::scaled_operand ? result * 0.5F : result;
}

KernelOptions options_for(int schedule_rank) {
  return {.num_warps = 8, .num_stages = 3, .schedule_rank = schedule_rank};
}

}  // namespace

EditedMatmul edited_matmul(Edit edit, int schedule_rank) {
  const auto body = [&](Input a, Input b, Output c, Order order, tl::I32 m, tl::I32 n, tl::I32 k) {
    const Tile rows = (tl::program_id(0) * kEditedBlock + tl::arange(0, kEditedBlock))(all, none);
    const Tile columns =
        (tl::program_id(1) * kEditedBlock + tl::arange(0, kEditedBlock))(none, all);
    const Rows read = edit_rows(edit, rows, m);
    Tile sum = tl::zeros({kEditedBlock, kEditedBlock}, tl::float32);
    edit_loop(edit, k, [&](const Tile& first) {
      const Tile depths = first + tl::arange(0, kStep);
      const Tile left = tl::load(a + read.index * k + depths(none, all),
                                 {.mask = read.mask & (depths(none, all) < k)});
      const Tile right =
          tl::load(b + edit_positions(edit, order, depths, k)(all, none) * n + columns,
                   {.mask = (depths(all, none) < k) & (columns < n)});
      sum = tl::dot(edit_operand(edit, left), right, {.acc = sum});
    });
    tl::store(c + rows * n + columns, edit_result(edit, sum), {.mask = (rows < m) & (columns < n)});
  };
  return kernel("edited_matmul", options_for(schedule_rank), body);
}

EditedAttention edited_attention(Edit edit, int schedule_rank) {
  const auto body = [&](Input q, Input k, Input v, Output out, Order order, tl::I32 length) {
    constexpr float kHidden = -std::numeric_limits<float>::infinity();
    const Tile start = tl::program_id(1) * length * kEditedFeatures;
    const Tile rows = (tl::program_id(0) * kEditedBlock + tl::arange(0, kEditedBlock))(all, none);
    const Tile features = tl::arange(0, kEditedFeatures)(none, all);
    const Rows read = edit_rows(edit, rows, length);
    const Tile queries =
        tl::load(q + start + read.index * kEditedFeatures + features, {.mask = read.mask});
    Tile largest = tl::full({kEditedBlock, 1}, kHidden, tl::float32);
    Tile total = tl::zeros({kEditedBlock, 1}, tl::float32);
    Tile sum = tl::zeros({kEditedBlock, kEditedFeatures}, tl::float32);
    edit_loop(edit, length, [&](const Tile& first) {
      const Tile positions = first + tl::arange(0, kStep);
      Tile places = edit_positions(edit, order, positions, length)(all, none);
      if (edit == Edit::int64_rows) places = places.to(tl::int64);
      const Tile offsets = start + places * kEditedFeatures + features;
      const Tile keys = tl::load(k + offsets, {.mask = positions(all, none) < length});
      const Tile products = tl::dot(queries, tl::trans(keys)) / std::sqrt(float{kEditedFeatures});
      const Tile scores = tl::where(positions(none, all) < length, products, kHidden);
      const Tile larger = tl::maximum(largest, tl::max(scores, {.axis = 1, .keep_dims = true}));
      const Tile weights = tl::exp(scores - larger);
      const Tile correction = tl::exp(largest - larger);
      const Tile values = tl::load(v + offsets, {.mask = positions(all, none) < length});
      sum =
          tl::dot(edit_operand(edit, weights.to(tl::bfloat16)), values, {.acc = sum * correction});
      total = total * correction + tl::sum(weights, {.axis = 1, .keep_dims = true});
      largest = larger;
    });
    tl::store(out + start + rows * kEditedFeatures + features, edit_result(edit, sum / total),
              {.mask = rows < length});
  };
  return kernel("edited_attention", options_for(schedule_rank), body);
}

}  // namespace kiln::bench
