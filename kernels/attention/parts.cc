// What the attention kernels share.
#include <cmath>
#include <span>

#include "attention/kernels.h"

namespace kiln::kernels {
namespace {

bool is_sound_scale(float scale) { return scale > 0 && std::isnormal(scale * 4); }

// For a positive float32.
Tile next_power_of_two(const Tile& x) {
  constexpr int kFraction = (1 << 23) - 1;
  const Tile bits = x.to(tl::int32, {.bitcast = true});
  return ((bits + kFraction) & ~kFraction).to(tl::float32, {.bitcast = true});
}

// For x under 128, within 4e-6 of it. What is too small for a normal float gives 0.
Tile exp2_by_polynomial(const Tile& x) {
  constexpr int kFractionBits = 23, kBias = 127;
  // Adding this rounds to a whole number, and leaves the biased exponent in the lowest bits.
  constexpr float kRounder = (3 << (kFractionBits - 1)) + kBias;
  // The least relative error on -1/2 to 1/2, from the fourth power down.
  constexpr float kCoefficients[] = {0.0095828558F, 0.055906468F, 0.24024099F, 0.69312419F, 1};
  const Tile clamped = tl::maximum(x, -kBias, {.propagate_nan = tl::PropagateNan::all});
  const Tile rounded = clamped + kRounder;
  const Tile fraction = clamped - (rounded - kRounder);
  Tile value = kCoefficients[0];
  for (const float coefficient : std::span(kCoefficients).subspan(1))
    value = tl::fma(value, fraction, coefficient);
  const Tile power = rounded.to(tl::int32, {.bitcast = true}) << kFractionBits;
  return value * power.to(tl::float32, {.bitcast = true});
}

// Of each four neighbours, the last goes to the arithmetic unit.
Tile exp2_on_both_units(const Tile& x) {
  const tl::Shape shape = x.shape();
  const auto [even, odd] = tl::split(tl::reshape(x, {shape[0], shape[1] / 4, 2, 2}));
  const auto [second, fourth] = tl::split(odd);
  return tl::reshape(
      tl::join(tl::exp2(even), tl::join(tl::exp2(second), exp2_by_polynomial(fourth))), shape);
}

}  // namespace

const char* problem_with_heads(int heads, int key_heads, int features, std::optional<float> scale) {
  constexpr int kMostFeatures = 256;
  if (key_heads < 1 || heads % key_heads != 0) return "key_heads must divide heads";
  if (features < 1 || features > kMostFeatures) return "a head has 1 to 256 features";
  if (scale && !is_sound_scale(*scale)) return "the scale must be positive and finite";
  return nullptr;
}

const char* problem_with_dtypes(std::initializer_list<Input> multiplied,
                                std::initializer_list<Input> others) {
  for (const Input& array : multiplied) {
    if (!is_float16(array.dtype) || array.dtype != multiplied.begin()->dtype)
      return "the arrays that it multiplies must all hold float16, or all bfloat16";
  }
  return are_floats(others) ? nullptr : "its results must hold floats";
}

const char* problem_with_cache_scales(float k_scale, float v_scale) {
  if (is_sound_scale(k_scale) && is_sound_scale(v_scale)) return nullptr;
  return "the cache's scales must be positive and finite";
}

AttentionSizes::AttentionSizes(const AttentionConfig& config, Parameters& parameters) {
  for (Tile* field : {&batch, &heads, &key_heads, &group, &queries, &keys, &features, &scale,
                      &window, &query_lengths, &key_lengths}) {
    *field = parameters.take<1>()[0];
  }
  if (config.has_packed_queries()) sequences.emplace(parameters, config.block_queries);
}

HeadBlocks::HeadBlocks(Parameters& parameters, const std::array<Tile, 4>& extents, int positions,
                       int width, bool is_read_once)
    : array_(parameters.take<4>()),
      extents_(extents),
      block_shape_{1, 1, positions, width},
      is_read_once_(is_read_once) {}

HeadBlocks HeadBlocks::within(const std::optional<Span>& span) const {
  if (!span) return *this;
  const auto& [data, batch_stride, head_stride, position_stride] = array_;
  HeadBlocks sequence = *this;
  sequence.array_ = {data + span->start * position_stride, head_stride, head_stride,
                     position_stride};
  sequence.extents_ = {1, extents_[1], span->length, extents_[3]};
  sequence.is_one_sequence_ = true;
  return sequence;
}

HeadBlocks HeadBlocks::from(const std::optional<Span>& span) const {
  if (!span) return *this;
  HeadBlocks rest = within(Span{0, extents_[2]});
  rest.first_position_ = span->start;
  return rest;
}

tl::TensorDescriptor HeadBlocks::describe() const {
  const auto& [data, batch_stride, head_stride, position_stride] = array_;
  return tl::make_tensor_descriptor(data, {extents_.begin(), extents_.end()},
                                    {batch_stride, head_stride, position_stride, 1}, block_shape_,
                                    {.eviction_policy = eviction_for(is_read_once_)});
}

Tile HeadBlocks::load(const Tile& batch, const Tile& head, const Tile& position) const {
  return tl::reshape(
      describe().load({is_one_sequence_ ? Tile(0) : batch, head, first_position_ + position, 0}),
      {block_shape_[2], block_shape_[3]});
}

Tile HeadBlocks::gather(const Tile& batch, const Tile& head, const Tile& position,
                        const Tile& mask) const {
  const auto& [data, batch_stride, head_stride, position_stride] = array_;
  const Tile feature = tl::arange(0, block_shape_[3])(none, all);
  const Tile start =
      data + head * head_stride + (batch * batch_stride + position * position_stride);
  return tl::load(start + feature,
                  {.mask = mask & (batch >= 0) & (batch < extents_[0]) & (feature < extents_[3])});
}

void HeadBlocks::store(const Tile& batch, const Tile& head, const Tile& position,
                       const Tile& block) const {
  describe().store({is_one_sequence_ ? Tile(0) : batch, head, position, 0},
                   tl::reshape(block, block_shape_));
}

Visibility::Visibility(const AttentionConfig& config, const AttentionVariant& variant,
                       const AttentionSizes& sizes, const Tile& batch)
    : queries(sizes.queries),
      keys(sizes.keys),
      stored_queries(sizes.queries),
      config_(config),
      variant_(variant),
      sizes_(sizes),
      batch_(batch),
      is_valid_(true) {
  const auto checked = [&](const Tile& length, const Tile& most) {
    is_valid_ &= (length >= 0) & (length <= most);
    return tl::maximum(tl::minimum(length, most), 0);
  };
  if (config.has_query_lengths) queries = checked(tl::load(sizes.query_lengths + batch), queries);
  if (config.has_key_lengths) keys = checked(tl::load(sizes.key_lengths + batch), keys);
  if (sizes.sequences) {
    const Tile start = sizes.sequences->start(batch);
    stored_queries = queries = sizes.sequences->start(batch + 1) - start;
    query_span = {start, queries};
  }
  if (config.storage == KeyStorage::packed) {
    const Tile start = checked(tl::load(sizes.key_lengths + batch), sizes.keys);
    const Tile end = checked(tl::load(sizes.key_lengths + batch + 1), sizes.keys);
    keys = checked(end - start, sizes.keys);
    key_span = {start, keys};
  }
  if (config.storage == KeyStorage::paged) {
    keys = checked(tl::minimum(tl::load(sizes.key_lengths + batch), keys), keys);
  }
  shift_ = keys - queries;
}

Tile Visibility::log_sums_offset(const Tile& head) const {
  if (query_span) return head.to(tl::int64) * sizes_.queries + query_span->start;
  return (batch_ * sizes_.heads + head).to(tl::int64) * sizes_.queries;
}

std::array<Tile, 2> Visibility::keys_of(const Tile& first_query, int count) const {
  Tile first = 0;
  Tile end = tl::where(first_query < queries, keys, 0);
  if (config_.causal) end = tl::minimum(end, first_query + count + shift_);
  if (config_.has_window) first = tl::maximum(first_query + shift_ - sizes_.window + 1, 0);
  return {first, end};
}

std::array<Tile, 2> Visibility::queries_of(const Tile& first_key, int count) const {
  Tile first = 0;
  Tile end = tl::where(first_key < keys, queries, 0);
  if (config_.causal) first = tl::maximum(first_key - shift_, 0);
  if (config_.has_window) end = tl::minimum(end, first_key + count - 1 - shift_ + sizes_.window);
  return {first, end};
}

Tile Visibility::moved_back(const Tile& first_query) const {
  if (!config_.has_query_lengths) return 0;
  const int count = config_.block_queries;
  return tl::minimum(tl::maximum(first_query + count - queries, 0), count);
}

ScorePlace Visibility::for_lambdas(ScorePlace place) const {
  if (config_.has_query_lengths) place.queries = tl::maximum(place.queries, 0);
  if (moves_keys_back()) place.keys = tl::maximum(place.keys, 0);
  return place;
}

Tile Visibility::scores(const Tile& products, const ScorePlace& place, const Tile& first_query,
                        const Tile& first_key, const Tile& first_new_key) const {
  Tile scores =
      variant_.score ? variant_.score(products * sizes_.scale, for_lambdas(place)) : products;

  // Most blocks have no hidden score, and skip the work.
  const Tile last_query = first_query + (config_.block_queries - 1);
  const Tile last_key = first_key + (config_.block_keys - 1);
  Tile any_hidden = variant_.mask ? Tile(true) : last_key >= keys;
  if (config_.has_query_lengths) any_hidden |= last_query >= queries;
  if (moves_keys_back()) any_hidden |= first_key < first_new_key;
  if (config_.causal) any_hidden |= last_key > first_query + shift_;
  if (config_.has_window) any_hidden |= first_key <= last_query + shift_ - sizes_.window;
  tl::if_(any_hidden, [&] {
    // Bounds for each query, so that an element costs one comparison for each.
    Tile end = keys;
    if (config_.causal) end = tl::minimum(end, place.queries + shift_ + 1);
    if (config_.has_query_lengths) end = tl::where(place.queries < queries, end, 0);
    Tile visible = place.keys < end;
    if (moves_keys_back()) visible = visible & (place.keys >= first_new_key);
    if (config_.has_window)
      visible = visible & (place.keys > place.queries + shift_ - sizes_.window);
    if (variant_.mask) visible = visible & variant_.mask(for_lambdas(place));
    scores = tl::where(visible, scores, -kInfinity);
  });
  return scores;
}

Tile Visibility::unless_invalid(const Tile& result) const {
  return tl::where(is_valid_, result, kNan);
}

// The largest starts finite, so that a row of nothing but -inf gives weights of 0 and not NaN.
RunningSoftmax::RunningSoftmax(int rows, const Tile& scale, Form form, Savings savings)
    : form_(form),
      savings_(savings),
      scale_(scale),
      factor_(scale * kLog2E),
      largest_(tl::full({rows, 1}, std::numeric_limits<float>::lowest(), tl::float32)),
      exponent_(largest_),
      sums_(tl::zeros({rows, savings.runs}, tl::float32)) {
  // Its exponent must be finite too.
  if (form == Form::fused) largest_ /= tl::maximum(next_power_of_two(factor_), 1);
}

RunningSoftmax::Step RunningSoftmax::add(const Tile& scores) {
  const Step step = form_ == Form::fused ? add_fused(scores) : add_exactly(scores);
  const tl::Shape shape = scores.shape();
  const Tile added =
      savings_.runs == 1
          ? tl::sum(step.weights, {.axis = 1, .keep_dims = true})
          : tl::sum(tl::reshape(step.weights, {shape[0], savings_.runs, shape[1] / savings_.runs}),
                    {.axis = 2});
  sums_ = sums_ * step.correction + added;
  return step;
}

RunningSoftmax::Step RunningSoftmax::add_exactly(const Tile& scores) {
  const Tile larger = tl::maximum(largest_, tl::max(scores, {.axis = 1, .keep_dims = true}));
  const Step step{tl::exp2((scores - larger) * factor_), tl::exp2((largest_ - larger) * factor_)};
  largest_ = larger;
  return step;
}

RunningSoftmax::Step RunningSoftmax::add_fused(const Tile& scores) {
  const Tile larger = tl::maximum(largest_, tl::max(scores, {.axis = 1, .keep_dims = true}));
  const Tile factor = factor_at(larger);
  const Tile exponent = larger * factor;
  // The same number, but no product: fused into the correction, that would not be rounded.
  const Tile rounded = tl::maximum(exponent_, exponent);
  const Tile exponents = tl::fma(scores, factor, -exponent);
  const Step step{savings_.has_polynomials ? exp2_on_both_units(exponents) : tl::exp2(exponents),
                  tl::exp2(exponent_ - rounded)};
  largest_ = larger;
  exponent_ = rounded;
  return step;
}

// The fused form takes a rounded product off an exact one, which leaves all of a row's weights
// wrong by one factor. Their sum cancels that, until it grows past float16's range. A row with such
// exponents uses a power of two, whose products are exact. That hardly moves its weights: any two
// of its scores that differ at all are then already 8 or more apart as exponents.
//
// Every weight waits for this choice, so it compares the score and not yet its product.
Tile RunningSoftmax::factor_at(const Tile& score) const {
  constexpr float kHugeExponent = 1 << 27;
  return tl::where(tl::abs(score) < kHugeExponent / factor_, factor_, next_power_of_two(factor_));
}

Tile RunningSoftmax::reciprocal() const {
  const Tile total = sum();
  return tl::where(total == 0, 0, 1 / total);
}

Tile RunningSoftmax::log_sum() const {
  const Tile scaled =
      form_ == Form::fused ? exponent_ * (scale_ / factor_at(largest_)) : largest_ * scale_;
  return scaled + tl::log2(sum()) / kLog2E;
}

}  // namespace kiln::kernels
