// The attention kernels, and what they share: descriptors of heads, masks and scores.
#pragma once

#include <kiln/kernels/attention.h>

#include <limits>
#include <numbers>

#include "kernel_set.h"

namespace kiln::kernels {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kLog2E = std::numbers::log2e_v<float>;

struct AttentionConfig : Resources {
  int block_queries, block_keys;
  int width;  // the features, padded
  bool causal = false;
  bool has_window = false;
  bool has_query_lengths = false;
  bool has_key_lengths = false;
  bool has_log_sums = false;
  auto operator<=>(const AttentionConfig&) const = default;
};

// The parameters that the forward and backward kernels start with.
struct AttentionSizes {
  explicit AttentionSizes(Parameters& parameters);

  Tile batch, heads, group, queries, keys, features;  // `group` heads share their keys
  Tile scale, window, query_lengths, key_lengths;
};

// One array of heads, in blocks of positions. It takes four parameters.
class HeadBlocks {
 public:
  HeadBlocks(Parameters& parameters, const std::array<Tile, 4>& extents, int positions, int width);

  Tile load(const Tile& batch, const Tile& head, const Tile& position) const;
  void store(const Tile& batch, const Tile& head, const Tile& position, const Tile& block) const;

 private:
  tl::TensorDescriptor descriptor_;
};

// Which keys the queries of one batch may see.
class Visibility {
 public:
  Visibility(const AttentionConfig& config, const AttentionVariant& variant,
             const AttentionSizes& sizes, const Tile& batch);

  // The first and the end of the keys that some of `count` queries see, and the other way round.
  std::array<Tile, 2> keys_of(const Tile& first_query, int count) const;
  std::array<Tile, 2> queries_of(const Tile& first_key, int count) const;
  // Sets the scores that are hidden to -inf. Most blocks have none, and skip the work.
  void hide(Tile& scores, const ScorePlace& place, const Tile& first_query,
            const Tile& first_key) const;

  Tile queries, keys;  // this batch's lengths

 private:
  const AttentionConfig& config_;
  const AttentionVariant& variant_;
  Tile window_;
  Tile shift_;  // from a query to the key at its position
};

// A softmax whose columns arrive block by block. It counts in powers of two.
class RunningSoftmax {
 public:
  explicit RunningSoftmax(int rows);

  struct Step {
    Tile weights;
    Tile correction;  // for what earlier weights went into
  };
  // The exponents are scores * factor, for a positive factor.
  Step add(const Tile& scores, const Tile& factor);
  // Both are columns. A row without weights gives 0 and -inf.
  Tile reciprocal() const;
  Tile log2_sum() const;

 private:
  Tile largest_, sum_;
};

KILN_API void attention_forward_kernel(const AttentionConfig& config,
                                       const AttentionVariant& variant, Parameters& parameters);
// The three steps of the backward pass.
void attention_prepare_kernel(const AttentionConfig& config, Parameters& parameters);
KILN_API void attention_backward_kernel(const AttentionConfig& config,
                                        const AttentionVariant& variant, Parameters& parameters);
void attention_finish_kernel(const AttentionConfig& config, Parameters& parameters);

}  // namespace kiln::kernels
