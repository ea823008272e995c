// What the attention kernels share.
#include "attention_kernel.h"

namespace kiln::kernels {
namespace {

tl::TensorDescriptor describe(Parameters& parameters, const std::array<Tile, 4>& extents,
                              int positions, int width) {
  const auto [data, batch_stride, head_stride, position_stride] = parameters.take<4>();
  return tl::make_tensor_descriptor(data, {extents.begin(), extents.end()},
                                    {batch_stride, head_stride, position_stride, 1},
                                    {1, 1, positions, width});
}

}  // namespace

AttentionSizes::AttentionSizes(Parameters& parameters) {
  for (Tile* field : {&batch, &heads, &group, &queries, &keys, &features, &scale, &window,
                      &query_lengths, &key_lengths}) {
    *field = parameters.take<1>()[0];
  }
}

HeadBlocks::HeadBlocks(Parameters& parameters, const std::array<Tile, 4>& extents, int positions,
                       int width)
    : descriptor_(describe(parameters, extents, positions, width)) {}

Tile HeadBlocks::load(const Tile& batch, const Tile& head, const Tile& position) const {
  const tl::Shape& shape = descriptor_.block_shape();
  return tl::reshape(descriptor_.load({batch, head, position, 0}), {shape[2], shape[3]});
}

void HeadBlocks::store(const Tile& batch, const Tile& head, const Tile& position,
                       const Tile& block) const {
  descriptor_.store({batch, head, position, 0}, tl::reshape(block, descriptor_.block_shape()));
}

Visibility::Visibility(const AttentionConfig& config, const AttentionVariant& variant,
                       const AttentionSizes& sizes, const Tile& batch)
    : queries(sizes.queries),
      keys(sizes.keys),
      config_(config),
      variant_(variant),
      window_(sizes.window) {
  if (config.has_query_lengths)
    queries = tl::minimum(queries, tl::load(sizes.query_lengths + batch));
  if (config.has_key_lengths) keys = tl::minimum(keys, tl::load(sizes.key_lengths + batch));
  shift_ = keys - queries;
}

std::array<Tile, 2> Visibility::keys_of(const Tile& first_query, int count) const {
  Tile first = 0;
  Tile end = tl::where(first_query < queries, keys, 0);
  if (config_.causal) end = tl::minimum(end, first_query + count + shift_);
  if (config_.has_window) first = tl::maximum(first_query + shift_ - window_ + 1, 0);
  return {first, end};
}

std::array<Tile, 2> Visibility::queries_of(const Tile& first_key, int count) const {
  Tile first = 0;
  Tile end = tl::where(first_key < keys, queries, 0);
  if (config_.causal) first = tl::maximum(first_key - shift_, 0);
  if (config_.has_window) end = tl::minimum(end, first_key + count - 1 - shift_ + window_);
  return {first, end};
}

void Visibility::hide(Tile& scores, const ScorePlace& place, const Tile& first_query,
                      const Tile& first_key) const {
  const Tile last_query = first_query + (config_.block_queries - 1);
  const Tile last_key = first_key + (config_.block_keys - 1);
  Tile any_hidden = variant_.mask ? Tile(true) : last_key >= keys;
  if (config_.has_query_lengths) any_hidden |= last_query >= queries;
  if (config_.causal) any_hidden |= last_key > first_query + shift_;
  if (config_.has_window) any_hidden |= first_key <= last_query + shift_ - window_;
  tl::if_(any_hidden, [&] {
    // Bounds for each query, so that an element costs one comparison for each.
    Tile end = keys;
    if (config_.causal) end = tl::minimum(end, place.queries + shift_ + 1);
    if (config_.has_query_lengths) end = tl::where(place.queries < queries, end, 0);
    Tile visible = place.keys < end;
    if (config_.has_window) visible = visible & (place.keys > place.queries + shift_ - window_);
    if (variant_.mask) visible = visible & variant_.mask(place);
    scores = tl::where(visible, scores, -kInfinity);
  });
}

// The largest starts finite, so that a row of nothing but -inf gives weights of 0 and not NaN.
RunningSoftmax::RunningSoftmax(int rows)
    : largest_(tl::full({rows, 1}, std::numeric_limits<float>::lowest(), tl::float32)),
      sum_(tl::zeros({rows, 1}, tl::float32)) {}

RunningSoftmax::Step RunningSoftmax::add(const Tile& scores, const Tile& factor) {
  const Tile larger =
      tl::maximum(largest_, tl::max(scores, {.axis = 1, .keep_dims = true}) * factor);
  const Step step{tl::exp2(tl::fma(scores, factor, -larger)), tl::exp2(largest_ - larger)};
  sum_ = sum_ * step.correction + tl::sum(step.weights, {.axis = 1, .keep_dims = true});
  largest_ = larger;
  return step;
}

Tile RunningSoftmax::reciprocal() const { return tl::where(sum_ == 0, 0, 1 / sum_); }

Tile RunningSoftmax::log2_sum() const { return largest_ + tl::log2(sum_); }

}  // namespace kiln::kernels
