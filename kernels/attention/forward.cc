// Attention's forward pass, in plain tile code. The compiler adds the producer warps, overlaps each
// softmax with the dots around it, and has the groups of warps take turns.
#include "attention/pages.h"

namespace kiln::kernels {
namespace {

// So many reach all rows of tensor memory. Further ones take other columns.
constexpr int kWarpsForRows = 4;

// Blocks of keys and values, wherever they are stored. It takes the parameters of both.
class KeySource {
 public:
  struct Block {
    Tile first_key;
    Tile first_new_key;  // those before it were in an earlier block, or do not exist
    Pages::Block in_page;
  };

  KeySource(const AttentionConfig& config, const AttentionSizes& sizes, DType dtype,
            Parameters& parameters)
      : config_(config) {
    if (config.storage == KeyStorage::paged) {
      pages_.emplace(parameters, sizes.key_heads, sizes.features,
                     Pages::Tiling{config.block_keys, config.width, config.gathers_pages, dtype});
      return;
    }
    k_.emplace(parameters, sizes.of_keys(), config.block_keys, config.width);
    v_.emplace(parameters, sizes.of_keys(), config.block_keys, config.width);
  }

  // Where the blocks start that cover the keys from `first` to `end`.
  Tile first_block(const Tile& first, const Tile& end) const {
    const int bk = config_.block_keys;
    if (pages_) return first / bk * bk;
    // A weight of 0 does not hide a NaN past a ragged end. So the blocks are counted back from the
    // end, and overhang the start instead, where a load gives zeros.
    return config_.has_key_lengths ? end - tl::cdiv(tl::maximum(end - first, 0), bk) * bk : first;
  }
  Block block(const Visibility& visibility, const Tile& batch, const Tile& at) const {
    if (!pages_) return {at, 0};
    const Pages::Block in_page = pages_->block(batch, at, visibility.keys);
    return {at - in_page.moved_back, at, in_page};
  }
  Tile keys(const Visibility& visibility, const Block& block, const Tile& batch,
            const Tile& head) const {
    if (pages_) return pages_->keys(block.in_page, head);
    return k_->from(visibility.key_span).load(batch, head, block.first_key);
  }
  Tile values(const Visibility& visibility, const Block& block, const Tile& batch,
              const Tile& head) const {
    if (pages_) return pages_->values(block.in_page, head);
    return v_->within(visibility.key_span).load(batch, head, block.first_key);
  }
  // Multiplies a result by what the storage asks for.
  Tile finish(const Tile& result, const Tile& batch, const Tile& first, const Tile& end) const {
    return pages_ ? result * pages_->factor(batch, first, end) : result;
  }

 private:
  const AttentionConfig& config_;
  std::optional<HeadBlocks> k_, v_;
  std::optional<Pages> pages_;
};

}  // namespace

void attention_forward_kernel(const AttentionConfig& config, const AttentionVariant& variant,
                              Parameters& parameters) {
  const int bq = config.block_queries, bk = config.block_keys;
  const AttentionSizes sizes(config, parameters);
  const HeadBlocks q(parameters, sizes.of_queries(), bq, config.width);
  const KeySource source(config, sizes, q.dtype(), parameters);
  const HeadBlocks out(parameters, sizes.of_queries(), bq, config.width);
  const auto [log_sums, together] = parameters.take<2>();

  const auto attend = [&](const Tile& batch, const Tile& head, const Tile& row) {
    const Visibility visibility(config, variant, sizes, batch);
    const Tile rows = (row + tl::arange(0, bq))(all, none);
    const std::optional<Span>& span = visibility.query_span;
    const Tile queries =
        (config.replaces_packed_queries ? q.within(span) : q.from(span)).load(batch, head, row);
    // A lambda's score may be the lowest float, which no factor may enlarge.
    RunningSoftmax softmax(
        bq, visibility.remaining_scale(),
        variant.score ? RunningSoftmax::Form::subtract_then_scale : RunningSoftmax::Form::fused,
        {config.is_bound_by_softmax ? config.warps / kWarpsForRows : 1,
         config.is_bound_by_softmax});
    Tile sum = tl::zeros({bq, config.width}, tl::float32);
    const auto [first, end] = visibility.keys_of(row, bq);
    for (const Tile& at : tl::range(source.first_block(first, end), end, bk)) {
      const KeySource::Block block = source.block(visibility, batch, at);
      const ScorePlace place{batch, head, rows, (block.first_key + tl::arange(0, bk))(none, all),
                             parameters.rest()};
      const Tile keys = source.keys(visibility, block, batch, head / sizes.group);
      const Tile scores = visibility.scores(tl::dot(queries, tl::trans(keys)), place, row,
                                            block.first_key, block.first_new_key);
      const auto [weights, correction] = softmax.add(scores);
      const Tile values = source.values(visibility, block, batch, head / sizes.group);
      sum = tl::dot(weights.to(values.dtype()), values, {.acc = sum * correction});
    }
    const Tile factor = source.finish(softmax.reciprocal(), batch, first, end);
    out.within(span).store(batch, head, row, sum * visibility.unless_invalid(factor));
    if (!config.has_log_sums) return;
    tl::store(log_sums + visibility.log_sums_offset(head) + rows,
              visibility.unless_invalid(softmax.log_sum()),
              {.mask = rows < visibility.stored_queries});
  };

  // A head's blocks go in the order last, first, last but one, second, and so on. Where later
  // queries see more keys, programs that take two `together` then all get the same work. Every
  // other head goes backwards, so that of an odd number the middle ones make a pair. Programs of
  // one block each go from last to first, so that the shortest end the launch.
  const Tile blocks = sizes.blocks_of_queries(bq);
  const Tile total = sizes.stored_batches() * sizes.heads * blocks;
  const auto attend_to = [&](const Tile& item) {
    Tile block = blocks - 1 - item % blocks;
    if (config.is_persistent) {
      const Tile place = tl::where(item / blocks % 2 == 0, item % blocks, block);
      block = tl::where(place % 2 == 0, blocks - 1 - place / 2, place / 2);
    }
    if (sizes.sequences) {
      const auto [batch, row] = sizes.sequences->block(block);
      attend(batch, item / blocks, row);
    } else {
      attend(item / blocks / sizes.heads, item / blocks % sizes.heads, block * bq);
    }
  };
  if (!config.is_persistent) {
    tl::return_if(tl::program_id(0) >= total);
    return attend_to(tl::program_id(0));
  }
  // These have no registers to spare for what would leave the loop.
  const tl::RangeOptions options{.disable_licm = config.width > 128 || config.has_packed_queries()};
  const Tile first = tl::program_id(0) * together, stride = tl::num_programs(0) * together;
  const Tile left = tl::maximum(total - first, 0);
  const Tile turns = left / stride * together + tl::minimum(left % stride, together);
  for (const Tile& turn : tl::range(0, turns, 1, options))
    attend_to(first + turn / together * stride + turn % together);
}

}  // namespace kiln::kernels
