// The attention kernels, and what they share: descriptors of heads, masks and scores.
#pragma once

#include <kiln/kernels/attention.h>

#include <cmath>
#include <numbers>

#include "kernel_set.h"
#include "segments.h"
#include "views.h"

namespace kiln::kernels {

inline constexpr float kLog2E = std::numbers::log2e_v<float>;

// `extents` count the batches, heads, positions and features.
template <class Array>
View view_of(const char* name, const Heads<Array>& array, const std::array<int, 4>& extents) {
  return {name,
          array.data,
          {{{extents[0], array.batch_stride},
            {extents[1], array.head_stride},
            {extents[2], array.position_stride},
            {extents[3], 1}}}};
}

inline float scale_or_default(std::optional<float> scale, int features) {
  return scale.value_or(1 / std::sqrt(static_cast<float>(features)));
}

// The parameters of a HeadBlocks, for each array.
template <class... Arrays>
void add_heads(Arguments& arguments, const Heads<Arrays>&... arrays) {
  (arguments.add_all(arrays.data, arrays.batch_stride, arrays.head_stride, arrays.position_stride),
   ...);
}

// What attention and decoding both ask of their heads.
const char* problem_with_heads(int heads, int key_heads, int features, std::optional<float> scale);
const char* problem_with_dtypes(std::initializer_list<Input> multiplied,
                                std::initializer_list<Input> others);
const char* problem_with_cache_scales(float k_scale, float v_scale);

// How the keys and values of the sequences are stored.
enum class KeyStorage : uint8_t { batches, packed, paged };

struct AttentionConfig : Resources {
  int block_queries, block_keys;
  int width;  // the features, padded
  bool causal = false;
  bool has_window = false;
  bool has_query_lengths = false;
  bool has_key_lengths = false;
  bool has_log_sums = false;
  KeyStorage storage = KeyStorage::batches;
  bool gathers_pages = false;  // a block of keys lies in several
  bool is_persistent = false;  // each program takes many blocks of queries
  bool is_bound_by_softmax = false;
  bool is_deterministic = false;
  bool replaces_packed_queries = false;  // so that no program may read another sequence's

  bool has_packed_queries() const { return storage != KeyStorage::batches; }
  auto operator<=>(const AttentionConfig&) const = default;
};

// The parameters that the forward and backward kernels start with. The last of them are the
// Segments of packed queries.
struct AttentionSizes {
  AttentionSizes(const AttentionConfig& config, Parameters& parameters);

  std::array<Tile, 4> of_queries() const { return {batch, heads, queries, features}; }
  std::array<Tile, 4> of_keys() const { return {batch, key_heads, keys, features}; }
  // Packed sequences are all in one.
  Tile stored_batches() const { return sequences ? Tile(1) : batch; }
  // For each of those and each head. It is negative if the starts were refused.
  Tile blocks_of_queries(int count) const {
    return sequences ? sequences->blocks() : tl::cdiv(queries, count);
  }

  Tile batch, heads, key_heads, group, queries, keys, features;  // `group` heads share their keys
  Tile scale, window, query_lengths;
  Tile key_lengths;  // or their starts
  std::optional<Segments> sequences;
};

// The positions of one sequence, in an array that packs several.
struct Span {
  Tile start, length;
};

// One array of heads, in blocks of positions. It takes four parameters.
class HeadBlocks {
 public:
  HeadBlocks(Parameters& parameters, const std::array<Tile, 4>& extents, int positions, int width,
             bool is_read_once = false);

  // Only those positions, counted from their start, whichever batch is asked for. Loads give zeros
  // on both sides of them, so that no sequence's NaN reaches another. With no span, all of it.
  HeadBlocks within(const std::optional<Span>& span) const;
  // The same, but loads go on into the next sequence. Its descriptor is then the launch's own.
  HeadBlocks from(const std::optional<Span>& span) const;

  DType dtype() const { return array_[0].dtype(); }
  Tile load(const Tile& batch, const Tile& head, const Tile& position) const;
  // Each row from a batch and a position of its own. Those and the mask are columns.
  Tile gather(const Tile& batch, const Tile& head, const Tile& position, const Tile& mask) const;
  void store(const Tile& batch, const Tile& head, const Tile& position, const Tile& block) const;

 private:
  tl::TensorDescriptor describe() const;

  std::array<Tile, 4> array_;  // its data and strides
  std::array<Tile, 4> extents_;
  tl::Shape block_shape_;
  bool is_read_once_;
  bool is_one_sequence_ = false;
  Tile first_position_ = 0;
};

// Which keys the queries of one batch may see, and with what scores.
class Visibility {
 public:
  Visibility(const AttentionConfig& config, const AttentionVariant& variant,
             const AttentionSizes& sizes, const Tile& batch);

  // The first and the end of the keys that some of `count` queries see, and the other way round.
  std::array<Tile, 2> keys_of(const Tile& first_query, int count) const;
  std::array<Tile, 2> queries_of(const Tile& first_key, int count) const;
  // A weight of 0 does not hide a NaN past a ragged end. So going backward, the block of queries
  // that holds the end moves back by this much, and starts with repeats or with a load's zeros.
  Tile moved_back(const Tile& first_query) const;
  // A lambda may index its extras with the positions, and need only check their upper end.
  ScorePlace for_lambdas(ScorePlace place) const;
  // The scores of a block of products of queries and keys, which are -inf where they are hidden.
  // They have yet to be multiplied by `remaining_scale`. A block may start before position 0, or
  // before `first_new_key`, which hides those that an earlier block has had.
  Tile scores(const Tile& products, const ScorePlace& place, const Tile& first_query,
              const Tile& first_key, const Tile& first_new_key = 0) const;
  Tile remaining_scale() const { return variant_.score ? Tile(1.0F) : sizes_.scale; }
  // `result`, or NaN if one of this batch's lengths is out of range.
  Tile unless_invalid(const Tile& result) const;

  // Where one of this batch's heads starts in the log_sums.
  Tile log_sums_offset(const Tile& head) const;

  Tile queries, keys;   // this batch's lengths
  Tile stored_queries;  // with the padding that follows a ragged end
  std::optional<Span> query_span, key_span;

 private:
  bool moves_keys_back() const {
    return config_.has_key_lengths || config_.storage == KeyStorage::paged;
  }

  const AttentionConfig& config_;
  const AttentionVariant& variant_;
  const AttentionSizes& sizes_;
  Tile batch_;
  Tile shift_;  // from a query to the key at its position
  Tile is_valid_;
};

// A softmax of scale * scores, whose columns arrive block by block.
class RunningSoftmax {
 public:
  // How a score becomes an exponent. Subtracting the largest first takes an instruction more.
  enum class Form : uint8_t { subtract_then_scale, fused };

  // For a chip whose matrix unit is so fast that the softmax is the limit.
  struct Savings {
    // Each run of columns has a sum of its own until the end, so that its warps wait for no others.
    int runs;
    // A quarter of the fused form's powers are polynomials, which spare the special function unit.
    bool has_polynomials;
  };

  // The scale is positive.
  RunningSoftmax(int rows, const Tile& scale, Form form = Form::subtract_then_scale,
                 Savings savings = {1, false});

  struct Step {
    Tile weights;
    Tile correction;  // for what earlier weights went into
  };
  Step add(const Tile& scores);
  // All are columns. A row without weights gives 0 and -inf.
  Tile reciprocal() const;
  Tile log_sum() const;
  // The parts of `log_sum`, which loses the second beside a huge first. Not for the fused form.
  const Tile& largest() const { return largest_; }
  Tile sum() const { return tl::sum(sums_, {.axis = 1, .keep_dims = true}); }

 private:
  Step add_exactly(const Tile& scores);
  Step add_fused(const Tile& scores);
  Tile factor_at(const Tile& score) const;

  Form form_;
  Savings savings_;
  Tile scale_;
  Tile factor_;    // for powers of two
  Tile largest_;   // score
  Tile exponent_;  // of that score, in the fused form
  Tile sums_;      // of each run
};

void attention_forward_kernel(const AttentionConfig& config, const AttentionVariant& variant,
                              Parameters& parameters);
// The steps of the backward pass. The third is only for a deterministic one.
void attention_prepare_kernel(const AttentionConfig& config, const AttentionVariant& variant,
                              Parameters& parameters);
void attention_backward_kernel(const AttentionConfig& config, const AttentionVariant& variant,
                               Parameters& parameters);
void attention_queries_kernel(const AttentionConfig& config, const AttentionVariant& variant,
                              Parameters& parameters);
void attention_finish_kernel(const AttentionConfig& config, Parameters& parameters);

}  // namespace kiln::kernels
