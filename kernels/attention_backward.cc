// Attention's backward pass. A program keeps a block of keys, and goes through their queries.
//
// Scores have keys along their rows, so that the weights and their gradients are left operands,
// which stay in registers. The gradient of q comes out transposed, and is summed over programs.
#include "attention_kernel.h"

namespace kiln::kernels {
namespace {

// A block of q's gradient is summed as rows of this many floats, in an order of its own. A thread
// then writes 16 bytes at a time without bank conflicts, and each warp one box.
constexpr int kRowOfSums = 32;

// From features by queries. A thread holds two neighbouring queries of two features, 8 apart.
Tile in_threads_order(const Tile& block) {
  const int width = block.shape()[0], queries = block.shape()[1];
  const Tile parts = tl::reshape(block, {width / 16, 2, 8, queries / 8, 4, 2});
  return tl::reshape(tl::permute(parts, {0, 3, 2, 4, 1, 5}),
                     {1, width * queries / kRowOfSums, kRowOfSums});
}

// To queries by features.
Tile from_threads_order(const Tile& rows, int width, int queries) {
  const Tile parts = tl::reshape(rows, {width / 16, queries / 8, 8, 4, 2, 2});
  return tl::reshape(tl::permute(parts, {1, 3, 5, 0, 4, 2}), {queries, width});
}

// The workspace. It takes three parameters, and has whole blocks of queries for each head.
class QueryData {
 public:
  QueryData(const AttentionConfig& config, const AttentionSizes& sizes, Parameters& parameters)
      : heads_(sizes.heads),
        block_(config.block_queries),
        blocks_(tl::cdiv(sizes.queries, block_)) {
    const auto [log2_sums, products, gradients] = parameters.take<3>();
    const Tile count = sizes.batch * sizes.heads * blocks_;
    for (const Tile& base : {log2_sums, products}) {
      vectors_.push_back(
          tl::make_tensor_descriptor(base, {count, block_}, {block_, 1}, {1, block_}));
    }
    const int rows = config.width * block_ / kRowOfSums;
    gradients_.emplace(tl::make_tensor_descriptor(gradients, {count, rows, kRowOfSums},
                                                  {rows * kRowOfSums, kRowOfSums, 1},
                                                  {1, rows, kRowOfSums}));
  }

  Tile index(const Tile& batch, const Tile& head, const Tile& query) const {
    return (batch * heads_ + head) * blocks_ + query / block_;
  }
  // Each query's log2 of its softmax's denominator, and its sum of out times out's gradient.
  const tl::TensorDescriptor& log2_sums() const { return vectors_[0]; }
  const tl::TensorDescriptor& products() const { return vectors_[1]; }
  const tl::TensorDescriptor& gradients() const { return *gradients_; }

  // For the kernels that have a program for each block.
  std::array<Tile, 3> own_place() const {
    const Tile index = tl::program_id(0);
    return {index / blocks_ / heads_, index / blocks_ % heads_, index % blocks_ * block_};
  }

 private:
  Tile heads_;
  int block_;
  Tile blocks_;
  std::vector<tl::TensorDescriptor> vectors_;
  std::optional<tl::TensorDescriptor> gradients_;
};

}  // namespace

void attention_prepare_kernel(const AttentionConfig& config, Parameters& parameters) {
  const int bq = config.block_queries;
  const AttentionSizes sizes(parameters);
  const QueryData data(config, sizes, parameters);
  const std::array of_queries = {sizes.batch, sizes.heads, sizes.queries, sizes.features};
  const HeadBlocks out(parameters, of_queries, bq, config.width);
  const HeadBlocks out_gradient(parameters, of_queries, bq, config.width);
  const auto [log_sums] = parameters.take<1>();

  const auto [batch, head, row] = data.own_place();
  const Tile products =
      out.load(batch, head, row).to(tl::float32) * out_gradient.load(batch, head, row);
  data.products().store({tl::program_id(0), 0}, tl::sum(products, {.axis = 1})(none, all));
  // +inf gives weights of 0 to a query that is past the end, or sees nothing.
  const Tile rows = (row + tl::arange(0, bq))(none, all);
  const Tile start = (batch * sizes.heads + head).to(tl::int64) * sizes.queries;
  const Tile given =
      tl::load(log_sums + start + rows, {.mask = rows < sizes.queries, .other = kInfinity});
  data.log2_sums().store({tl::program_id(0), 0},
                         tl::where(given == -kInfinity, kInfinity, given * kLog2E));
  data.gradients().store({tl::program_id(0), 0, 0},
                         tl::zeros(data.gradients().block_shape(), tl::float32));
}

void attention_backward_kernel(const AttentionConfig& config, const AttentionVariant& variant,
                               Parameters& parameters) {
  const int bq = config.block_queries, bk = config.block_keys;
  const AttentionSizes sizes(parameters);
  const QueryData data(config, sizes, parameters);
  const Tile key_heads = sizes.heads / sizes.group;
  const std::array of_queries = {sizes.batch, sizes.heads, sizes.queries, sizes.features};
  const std::array of_keys = {sizes.batch, key_heads, sizes.keys, sizes.features};
  const HeadBlocks q(parameters, of_queries, bq, config.width);
  const HeadBlocks k(parameters, of_keys, bk, config.width);
  const HeadBlocks v(parameters, of_keys, bk, config.width);
  const HeadBlocks out_gradient(parameters, of_queries, bq, config.width);
  const HeadBlocks k_gradient(parameters, of_keys, bk, config.width);
  const HeadBlocks v_gradient(parameters, of_keys, bk, config.width);

  const Tile batch = tl::program_id(2);
  const Tile key_head = tl::program_id(1);
  const Tile row = tl::program_id(0) * bk;
  const Visibility visibility(config, variant, sizes, batch);
  const Tile keys = k.load(batch, key_head, row);
  const Tile values = v.load(batch, key_head, row);
  Tile key_sum = tl::zeros({bk, config.width}, tl::float32);
  Tile value_sum = key_sum;
  const auto [first, end] = visibility.queries_of(row, bk);
  const Tile steps = tl::maximum(tl::cdiv(end, bq) - first / bq, 0);
  Tile head = key_head * sizes.group;
  Tile step = 0;
  // There are no registers to spare for hoisted addresses.
  for ([[maybe_unused]] const Tile& trip : tl::range(steps * sizes.group, {.disable_licm = true})) {
    const Tile at = (first / bq + step) * bq;
    const Tile index = data.index(batch, head, at);
    const ScorePlace place{batch, head, (at + tl::arange(0, bq))(none, all),
                           (row + tl::arange(0, bk))(all, none), parameters.rest()};
    const Tile queries = q.load(batch, head, at);
    const Tile raw = tl::dot(keys, tl::trans(queries));
    const Tile given = out_gradient.load(batch, head, at);
    const Tile by_weights = tl::dot(values, tl::trans(given));

    Tile scores = variant.score ? variant.score(raw * sizes.scale, place) : raw;
    visibility.hide(scores, place, at, row);
    const Tile factor = variant.score ? Tile(kLog2E) : sizes.scale * kLog2E;
    Tile exponents = tl::fma(scores, factor, -data.log2_sums().load({index, 0}));
    // With huge scores, rounding alone can make one positive.
    if (variant.score)
      exponents = tl::minimum(exponents, 0, {.propagate_nan = tl::PropagateNan::all});
    const Tile weights = tl::exp2(exponents);
    Tile by_scores = weights * (by_weights - data.products().load({index, 0}));
    if (variant.score) by_scores *= variant.score_derivative(raw * sizes.scale, place);
    // Where a key is hidden, the other factors need not be finite.
    if (variant.score || config.has_key_lengths || config.has_query_lengths) {
      by_scores = tl::where(weights == 0, 0, by_scores);
    }

    const Tile narrow = by_scores.to(keys.dtype());
    value_sum = tl::dot(weights.to(keys.dtype()), given, {.acc = value_sum});
    const Tile by_queries = tl::dot(tl::trans(keys), narrow);
    key_sum = tl::dot(narrow, queries, {.acc = key_sum});
    data.gradients().atomic_add({index, 0, 0}, in_threads_order(by_queries));

    head += tl::where(step + 1 == steps, 1, 0);
    step = tl::where(step + 1 == steps, 0, step + 1);
  }
  k_gradient.store(batch, key_head, row, key_sum * sizes.scale);
  v_gradient.store(batch, key_head, row, value_sum);
}

void attention_finish_kernel(const AttentionConfig& config, Parameters& parameters) {
  const AttentionSizes sizes(parameters);
  const QueryData data(config, sizes, parameters);
  const HeadBlocks q_gradient(parameters, {sizes.batch, sizes.heads, sizes.queries, sizes.features},
                              config.block_queries, config.width);
  const auto [batch, head, row] = data.own_place();
  const Tile sums = from_threads_order(data.gradients().load({tl::program_id(0), 0, 0}),
                                       config.width, config.block_queries);
  q_gradient.store(batch, head, row, sums * sizes.scale);
}

}  // namespace kiln::kernels
