// One sequence uses each weight once, so a step is as fast as memory is kept busy. Between separate
// kernels it is idle. Here each block has a warp that streams the block's share of all weights into
// a ring, and waits for nothing else. The other warps meet at a grid barrier five times a layer,
// while the ring fills.
#include "single_kernel.h"

#include <kiln/chip.h>
#include <kiln/explicit.h>

#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "must.h"

namespace llama {
namespace {

namespace tl = kiln::lang;
namespace tma = kiln::tma;
using kiln::BFloat16;
using tl::all, tl::none, tl::Tile;

// A slot has a row for each warp, cut into lines of 128 bytes for the copy engine.
constexpr int kWarps = 8, kLines = 16, kLine = 64;
constexpr int kDepth = kLines * kLine;
constexpr int kSlotBytes = kWarps * kDepth * sizeof(BFloat16);
constexpr int kOtherSharedBytes = 6 * 1024;
constexpr int kFewestSlots = 4;
constexpr int kKeyElementsAtOnce = 16384;
constexpr float kLowest = std::numeric_limits<float>::lowest();

struct Plan : Config {
  int blocks, slots;
  int splits;  // of each head's keys among blocks
  int64_t cache_stride;

  int queries() const { return heads * features; }
  int qkv_width() const { return (heads + 2 * key_heads) * features; }
  int longest_input() const {
    return kiln::cdiv(std::max({width, inner_width, queries()}), kDepth) * kDepth;
  }
};

// The matrices of one kind. A block takes kWarps of their rows at a time.
struct Weights {
  Weights(const Tile& data, int count, int rows, int columns, int stride)
      : rows(rows),
        steps(kiln::cdiv(columns, kDepth)),
        blocks(tma::make_tensor_descriptor(data, {count * rows, columns / kLine, kLine},
                                           {stride, kLine, 1}, {kWarps, kLines, kLine})) {}

  int rows, steps;
  tma::TensorDescriptor blocks;
};

auto own_rows(int rows) {
  return tl::range(tl::program_id(0) * kWarps, rows, tl::num_programs(0) * kWarps);
}

// Keeps a few copies in flight. More would not arrive sooner, and the grid's barriers and small
// loads would queue behind them.
class Throttle {
 public:
  explicit Throttle(int slots) : slots_(slots) { latest_.fill(tl::cast(0, tl::uint32)); }

  void admit(const kiln::Mbarrier& filled) {
    tl::if_(started_ >= kInFlight, [&] {
      const Tile lap = (started_ - kInFlight) / slots_;
      kiln::Mbarrier(latest_.back()).wait(lap & 1);
    });
    for (int age = kInFlight - 1; age > 0; --age) latest_[age] = latest_[age - 1];
    latest_[0] = filled.address();
    started_ += 1;
  }

 private:
  static constexpr int kInFlight = 3;

  int slots_;
  std::array<Tile, kInFlight> latest_;  // the addresses of their mbarriers, the newest first
  Tile started_ = 0;
};

// The block's multiplications, in two halves that must take the same rows in the same order.
class WeightStream {
 public:
  WeightStream(const Plan& plan, const Weights& any)
      : ring_({{tl::bfloat16, any.blocks.block_shape(), any.blocks.layout()}},
              {.slots = plan.slots, .consumer_warps = kWarps}),
        input_(kiln::allocate_shared_memory(tl::bfloat16, {plan.longest_input()})),
        throttle_(plan.slots) {}

  void fetch(const Weights& weights, const Tile& layer, const Tile& row) {
    for (const Tile& step : tl::range(weights.steps)) {
      const auto [buffers, filled] = ring_.acquire();
      throttle_.admit(filled);
      tma::async_load(weights.blocks, {layer * weights.rows + row, step * kLines, 0}, filled,
                      buffers[0]);
      ring_.commit();
    }
  }

  // Zeros follow it, since the last step may reach past a row's end.
  void set_input(const Tile& vector) const {
    const int length = vector.shape()[0];
    input_.slice(0, length).store(vector);
    if (length % kDepth != 0) input_.slice(length, kDepth - length % kDepth).store(0);
  }

  Tile multiply(const Weights& weights) {
    const kiln::BlockedLayout row_for_each_warp{{1, 1, 8}, {1, 4, 8}, {kWarps, 1, 1}, {2, 1, 0}};
    Tile sums = tl::zeros({kWarps, kLines, kLine}, tl::float32);
    for (const Tile& step : tl::range(weights.steps)) {
      const Tile input = input_.part(step, kDepth).load().reshape({1, kLines, kLine});
      const Tile block = ring_.wait().buffers[0].load(row_for_each_warp);
      sums += block.to(tl::float32) * input.to(tl::float32);
      ring_.release();
    }
    return sums.reshape({kWarps, kDepth}).sum({.axis = 1});
  }

 private:
  kiln::Channel ring_;
  kiln::SharedBuffer input_;
  Throttle throttle_;
};

// Loads that do not depend on other blocks go between its two halves.
class GridBarrier {
 public:
  explicit GridBarrier(const Tile& counter) : counter_(counter) {}

  void arrive() {
    tl::atomic_add(counter_, 1, {.sem = tl::Semantic::release});
    expected_ += tl::num_programs(0);
  }
  void wait() const {
    const auto arrivals = [&] {
      return tl::atomic_add(counter_, 0, {.sem = tl::Semantic::acquire});
    };
    tl::while_([&] { return arrivals() < expected_; }, [] {});
  }

 private:
  Tile counter_, expected_ = 0;
};

// A block attends to one part of one head's keys, and every block then joins all of the parts.
class Attention {
 public:
  Attention(const Plan& plan, const Tile& angles, const Tile& position, const Tile& parts)
      : plan_(plan), position_(position), parts_(parts) {
    const int pairs = plan.features / 2;
    const Tile own_angles = angles + position * plan.features + feature_ % pairs;
    cosine_ = tl::load(own_angles);
    sine_ = tl::where(feature_ < pairs, -1, 1) * tl::load(own_angles + pairs);
    const Tile each = tl::cdiv(position, plan.splits);
    first_ = split_ * each;
    end_ = tl::where(is_needed_, tl::minimum(first_ + each, position), 0);
  }

  // The earlier keys are on their way while the barrier waits for the new one.
  void attend(const Tile& qkv, const Tile& keys, const Tile& values,
              const GridBarrier& barrier) const {
    const int at_once = std::bit_floor(unsigned(kKeyElementsAtOnce / plan_.features));
    const Tile within = tl::arange(0, at_once)(all, none);
    const auto load_cached = [&](const Tile& cache, const Tile& at) {
      return tl::load(cache + offsets_of(at + within), {.mask = at + within < end_});
    };
    Tile old_keys = load_cached(keys, first_), old_values = load_cached(values, first_);
    barrier.wait();

    const Tile query = load_turned(qkv, head_) * (std::numbers::log2e / std::sqrt(plan_.features));
    const Tile key = load_turned(qkv, plan_.heads + key_head_);
    const Tile value =
        tl::load(qkv + (plan_.heads + plan_.key_heads + key_head_) * plan_.features + feature_);
    Tile largest = tl::where(split_ == 0, tl::sum(query * key), kLowest);
    Tile total = tl::where(split_ == 0, 1.0F, 0.0F);
    Tile sum = total * value.to(tl::float32);
    for (const Tile& at : tl::range(first_, end_, at_once)) {
      const Tile products = tl::sum(old_keys * query, {.axis = 1, .keep_dims = true});
      const Tile scores = tl::where(at + within < end_, products, kLowest);
      const Tile larger = tl::maximum(largest, tl::max(scores));
      const Tile weights = tl::exp2(scores - larger), correction = tl::exp2(largest - larger);
      total = total * correction + tl::sum(weights);
      sum = sum * correction + tl::sum(weights * old_values, {.axis = 0, .keep_dims = true});
      largest = larger;
      old_keys = load_cached(keys, at + at_once);
      old_values = load_cached(values, at + at_once);
    }

    const Tile part = part_of(split_, head_);
    tl::store(part + feature_, sum, {.mask = is_needed_});
    tl::store(part + plan_.features, largest, {.mask = is_needed_});
    tl::store(part + plan_.features + 1, total, {.mask = is_needed_});
    const Tile appends = (split_ == 0) & (head_ % (plan_.heads / plan_.key_heads) == 0);
    tl::store(keys + offsets_of(position_), key, {.mask = appends});
    tl::store(values + offsets_of(position_), value, {.mask = appends});
  }

  Tile join() const {
    const Tile element = tl::arange(0, plan_.queries())(none, all);
    const Tile part = part_of(tl::arange(0, plan_.splits)(all, none), element / plan_.features);
    const Tile largest = tl::load(part + plan_.features);
    const Tile weights = tl::exp2(largest - tl::max(largest, {.axis = 0, .keep_dims = true}));
    return tl::sum(weights * tl::load(part + element % plan_.features), {.axis = 0}) /
           tl::sum(weights * tl::load(part + plan_.features + 1), {.axis = 0});
  }

  // The weighted sum of values, the largest score, the sum of weights, and padding.
  static int floats_in_a_part(const Plan& plan) { return plan.features + 4; }

 private:
  Tile part_of(const Tile& split, const Tile& head) const {
    return parts_ + (split * plan_.heads + head) * floats_in_a_part(plan_);
  }

  Tile offsets_of(const Tile& key) const {
    const Tile page = (key / kPageSize * plan_.key_heads + key_head_).to(tl::int64);
    return (page * kPageSize + key % kPageSize) * plan_.features + feature_;
  }

  // Rounded as the cache holds it.
  Tile load_turned(const Tile& qkv, const Tile& head) const {
    const Tile own = qkv + head * plan_.features;
    const Tile partner = (feature_ + plan_.features / 2) % plan_.features;
    const Tile turned = tl::load(own + feature_) * cosine_ + tl::load(own + partner) * sine_;
    return turned.to(tl::bfloat16).to(tl::float32);
  }

  const Plan& plan_;
  Tile position_, parts_;
  Tile head_ = tl::program_id(0) % plan_.heads, split_ = tl::program_id(0) / plan_.heads;
  Tile key_head_ = head_ / (plan_.heads / plan_.key_heads);
  Tile is_needed_ = split_ < plan_.splits;
  Tile feature_ = tl::arange(0, plan_.features)(none, all);
  Tile cosine_, sine_, first_, end_;
};

using Constants = tl::Ptr<const BFloat16>;
using Activations = tl::Ptr<BFloat16>;

auto trace(const Plan& plan) {
  const auto body = [&](Constants norms, Constants qkv_data, Constants out_data, Constants up_data,
                        Constants down_data, Constants head_data, tl::Ptr<const float> angles,
                        tl::Ptr<const int> position, Activations keys, Activations values,
                        Activations hidden, Activations qkv, Activations gated,
                        tl::Ptr<float> parts, tl::Ptr<float> logits, tl::Ptr<int> arrivals) {
    const int width = plan.width, inner = plan.inner_width;
    const Weights to_qkv(qkv_data, plan.layers, plan.qkv_width(), width, width);
    const Weights out(out_data, plan.layers, width, plan.queries(), plan.queries());
    const Weights to_gate(up_data, plan.layers, inner, width, 2 * width);
    const Weights up(up_data + width, plan.layers, inner, width, 2 * width);
    const Weights down(down_data, plan.layers, width, inner, inner);
    const Weights head(head_data, 1, plan.vocabulary, width, width);
    WeightStream stream(plan, head);

    const auto produce = [&] {
      for (const Tile& layer : tl::range(plan.layers)) {
        for (const Tile& row : own_rows(to_qkv.rows)) stream.fetch(to_qkv, layer, row);
        for (const Tile& row : own_rows(width)) stream.fetch(out, layer, row);
        for (const Tile& row : own_rows(inner)) {
          stream.fetch(to_gate, layer, row);
          stream.fetch(up, layer, row);
        }
        for (const Tile& row : own_rows(width)) stream.fetch(down, layer, row);
      }
      for (const Tile& row : own_rows(head.rows)) stream.fetch(head, 0, row);
    };

    const auto consume = [&] {
      GridBarrier barrier(arrivals);
      const Attention attention(plan, angles, tl::load(position), parts);
      const Tile within = tl::arange(0, kWarps);
      const auto take_normalized = [&](const Tile& norm) {
        const Tile weight = tl::load(norms + norm * width + tl::arange(0, width));
        barrier.wait();
        const Tile x = tl::load(hidden + tl::arange(0, width)).to(tl::float32);
        stream.set_input(x * tl::rsqrt(tl::sum(x * x) / width + plan.epsilon) * weight);
      };
      const auto add_to_hidden = [&](const Weights& weights) {
        for (const Tile& row : own_rows(width)) {
          const Tile residual = tl::load(hidden + row + within);
          tl::store(hidden + row + within, residual + stream.multiply(weights));
        }
        barrier.arrive();
      };

      for (const Tile& layer : tl::range(plan.layers)) {
        take_normalized(2 * layer);
        for (const Tile& row : own_rows(to_qkv.rows))
          tl::store(qkv + row + within, stream.multiply(to_qkv));
        barrier.arrive();

        const Tile start = layer.to(tl::int64) * plan.cache_stride;
        attention.attend(qkv, keys + start, values + start, barrier);
        barrier.arrive();

        barrier.wait();
        stream.set_input(attention.join());
        add_to_hidden(out);

        take_normalized(2 * layer + 1);
        for (const Tile& row : own_rows(inner)) {
          const Tile gate = stream.multiply(to_gate);
          tl::store(gated + row + within, gate * tl::sigmoid(gate) * stream.multiply(up));
        }
        barrier.arrive();

        barrier.wait();
        stream.set_input(tl::load(gated + tl::arange(0, inner)));
        add_to_hidden(down);
      }
      take_normalized(2 * plan.layers);
      for (const Tile& row : own_rows(head.rows))
        tl::store(logits + row + within, stream.multiply(head), {.mask = row + within < head.rows});
    };
    kiln::warp_specialize({{.warps = kWarps, .body = consume}, {.warps = 1, .body = produce}});
  };
  return kiln::kernel("decode_step", {.is_cooperative = true}, body);
}

std::optional<Plan> make_plan(const kiln::Device& device, const Config& config,
                              const Stacks& stacks) {
  const kiln::ChipFeatures chip = must(kiln::describe_chip(device));
  // Models' widths are multiples of a large power of two, and so give these blocks equal shares.
  Plan plan{config, static_cast<int>(std::bit_floor(unsigned(device.multiprocessors())))};
  const int input_bytes = plan.longest_input() * static_cast<int>(sizeof(BFloat16));
  plan.slots = (chip.shared_bytes - input_bytes - kOtherSharedBytes) / kSlotBytes;
  plan.splits = plan.blocks / plan.heads;
  plan.cache_stride = static_cast<int64_t>(stacks.keys.size()) / plan.layers;
  const bool has_whole_lines = (plan.width | plan.inner_width | plan.queries()) % kLine == 0;
  if (!chip.specializes_warps || chip.cluster_blocks == 1 || !has_whole_lines ||
      plan.features % kWarps != 0 || plan.slots < kFewestSlots || plan.splits == 0) {
    return std::nullopt;
  }
  return plan;
}

}  // namespace

SingleKernel make_single_kernel(const kiln::Device& device, const Config& config,
                                const Stacks& stacks, const Array& head,
                                const kiln::Buffer<float>& angles,
                                const kiln::Buffer<float>& logits) {
  const std::optional<Plan> plan = make_plan(device, config, stacks);
  if (!plan) return {};
  const Array qkv = must(device.allocate<BFloat16>(plan->qkv_width()));
  const Array gated = must(device.allocate<BFloat16>(plan->inner_width));
  const auto parts =
      must(device.allocate<float>(size_t{1} * plan->blocks * Attention::floats_in_a_part(*plan)));
  const auto arrivals = must(device.allocate<int>(1));
  return [=, kernel = trace(*plan)](const kiln::Stream& stream, const Array& hidden,
                                    const kiln::Buffer<int>& position) {
    must(stream.fill(arrivals, 0));
    must(kernel.launch(stream, plan->blocks, stacks.norms, stacks.qkv, stacks.out,
                       stacks.gate_and_up, stacks.down, head, angles, position, stacks.keys,
                       stacks.values, hidden, qkv, gated, parts, logits, arrivals));
  };
}

}  // namespace llama
