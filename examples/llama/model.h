// A Llama decoder for a batch of sequences, with a paged cache.
#pragma once

#include <kiln/kernels.h>

#include <filesystem>
#include <optional>
#include <vector>

#include "checkpoint.h"
#include "linear.h"
#include "single_kernel.h"

namespace llama {

struct Options {
  int batch = 1;
  int context = 1024;  // the most tokens of a sequence
  bool four_bit = false;
  bool separate_kernels = false;  // even where single_kernel.h could decode
  kiln::kernels::SamplingOptions sampling;
};

// Neither step waits for its kernels. They leave each sequence's logits, and its next token.
class Model {
 public:
  Model(const kiln::Stream& stream, const std::filesystem::path& folder, const Options& options);

  // Starts each sequence afresh.
  void prefill(const std::vector<std::vector<int>>& prompts);
  // Appends each sequence's next token to it. All that changes is on the device, so it is a graph.
  void decode();
  // Forgets all but the first tokens of each sequence, which must have that many.
  void truncate(int length);
  // For kiln::warm_up and kiln::save_kernels: prompts of every length, and a step of decoding.
  void rehearse();

  const Config& config() const { return config_; }
  const kiln::Buffer<float>& logits() const { return logits_; }
  const kiln::Buffer<int>& next_tokens() const { return next_tokens_; }

 private:
  struct Layer {
    Array attention_norm;
    Linear qkv, out;
    Array mlp_norm;
    Linear gate_and_up, down;
    Array keys, values;  // by page, head, position and feature
  };

  // The tokens of one step, end to end. Those of a prefill have their sequences' starts.
  struct Step {
    kiln::Buffer<int> tokens, positions, slots;
    std::optional<kiln::Buffer<int>> starts;
  };

  void load_weights(const Checkpoint& checkpoint);
  // `q` is room for the turned queries.
  void attend(const Layer& layer, const Step& step, const Array& qkv, const Array& q,
              const Array& out) const;
  Array embed(const kiln::Buffer<int>& tokens) const;
  // Gives the last layer's output.
  Array run_layers(const Step& step) const;
  void compute_logits(const Array& hidden) const;
  void choose_tokens() const;
  void queue_decoding() const;
  kiln::kernels::RmsNorm norm(const Array& weight) const { return {weight, config_.epsilon}; }
  Array allocate(size_t rows, int columns) const;

  kiln::Stream stream_;
  Options options_;
  Config config_;
  int pages_each_;
  Stacks stacks_;
  Array embeddings_, final_norm_;
  std::optional<Linear> head_;
  std::vector<Layer> layers_;
  kiln::Buffer<float> angles_, logits_;
  kiln::Buffer<int> table_, lengths_, next_tokens_;
  int longest_ = 0;
  kiln::kernels::Attention attention_;
  SingleKernel single_kernel_;
  std::optional<kiln::Graph> decoding_;
};

}  // namespace llama
