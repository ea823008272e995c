// The decoder, from the library's kernels and one of its own.
#include "model.h"

#include <kiln/kiln.h>

#include <cmath>
#include <numeric>

#include "must.h"

namespace llama {
namespace {

namespace kernels = kiln::kernels;
namespace tl = kiln::lang;
using kernels::Input, kernels::Output;
using kiln::BFloat16;
using kiln::Buffer;

// A program for each sequence: finds the position and the slot of one more token.
const auto& advance_kernel() {
  static const auto kernel = kiln::kernel(
      "advance", {.num_warps = 1},
      [](tl::Ptr<int> lengths, tl::Ptr<const int> table, tl::I32 pages_each, tl::Ptr<int> positions,
         tl::Ptr<int> slots) {
        const tl::Tile sequence = tl::program_id(0);
        const tl::Tile position = tl::load(lengths + sequence);
        const tl::Tile page = tl::load(table + sequence * pages_each + position / kPageSize);
        tl::store(positions + sequence, position);
        tl::store(slots + sequence, page * kPageSize + position % kPageSize);
        tl::store(lengths + sequence, position + 1);
      });
  return kernel;
}

std::vector<float> tabulate_angles(const std::vector<float>& frequencies, int positions) {
  std::vector<float> angles;
  for (int position = 0; position < positions; ++position) {
    for (const double frequency : frequencies)
      angles.push_back(static_cast<float>(std::cos(position * frequency)));
    for (const double frequency : frequencies)
      angles.push_back(static_cast<float>(std::sin(position * frequency)));
  }
  return angles;
}

// The first row of each half, then the second of each, and so on.
std::vector<BFloat16> alternate_halves(const std::vector<BFloat16>& matrix, int columns) {
  const size_t half = matrix.size() / 2;
  std::vector<BFloat16> rows;
  for (size_t start = 0; start < half; start += columns) {
    for (const size_t first : {start, half + start})
      rows.insert(rows.end(), &matrix[first], &matrix[first] + columns);
  }
  return rows;
}

}  // namespace

Model::Model(const kiln::Stream& stream, const std::filesystem::path& folder,
             const Options& options)
    : stream_(stream),
      options_(options),
      config_(read_config(folder)),
      pages_each_(kiln::cdiv(options.context, kPageSize)) {
  load_weights(Checkpoint(folder));
  const kiln::Device device = stream.device();
  // A server would hand out pages as sequences grow.
  std::vector<int> pages(size_t{1} * options.batch * pages_each_);
  std::iota(pages.begin(), pages.end(), 0);
  table_ = must(device.upload(pages));
  angles_ = must(device.upload(tabulate_angles(config_.frequencies, options.context)));
  logits_ = must(device.allocate<float>(size_t{1} * options.batch * config_.vocabulary));
  lengths_ = must(device.allocate<int>(options.batch));
  next_tokens_ = must(device.allocate<int>(options.batch));
  if (options.batch == 1 && !options.four_bit && !options.separate_kernels)
    single_kernel_ =
        make_single_kernel(device, config_, stacks_, head_->weights(), angles_, logits_);
}

void Model::load_weights(const Checkpoint& checkpoint) {
  const kiln::Device device = stream_.device();
  // A stack is allocated when its first part is taken.
  const auto part_of = [&](Array& stack, int count, int index, size_t size) {
    if (index == 0) stack = must(device.allocate<BFloat16>(count * size));
    return must(stack.view(index * size, size));
  };
  const int layers = config_.layers, width = config_.width, inner = config_.inner_width;
  const auto read_norm = [&](const std::string& name, int index) {
    std::vector<BFloat16> values;
    checkpoint.read(name + ".weight", {width}, values);
    const Array norm = part_of(stacks_.norms, 2 * layers + 1, index, width);
    must(norm.upload(values));
    return norm;
  };
  // Matrices that share their input become one.
  using Parts = std::vector<std::pair<std::string, int>>;
  const auto read_matrix = [&](const std::string& prefix, const Parts& parts, int inputs) {
    std::vector<BFloat16> values;
    for (const auto& [name, outputs] : parts)
      checkpoint.read(prefix + name + ".weight", {outputs, inputs}, values);
    return values;
  };
  const auto read_vocabulary = [&](const std::string& name) {
    return must(device.upload(read_matrix("", {{name, config_.vocabulary}}, width)));
  };
  embeddings_ = read_vocabulary("model.embed_tokens");
  head_.emplace(config_.ties_embeddings ? embeddings_ : read_vocabulary("lm_head"), width);

  const int queries = config_.heads * config_.features, keys = config_.key_heads * config_.features;
  const size_t cached = size_t{1} * options_.batch * pages_each_ * kPageSize * keys;
  const auto prefix_of = [](int layer) { return "model.layers." + std::to_string(layer) + "."; };
  if (checkpoint.has(prefix_of(layers) + "input_layernorm.weight")) {
    throw std::runtime_error("the checkpoint has more layers than config.json says");
  }
  for (int index = 0; index < layers; ++index) {
    const std::string layer = prefix_of(index), attention = layer + "self_attn.",
                      mlp = layer + "mlp.";
    const Parts qkv = {{"q_proj", queries}, {"k_proj", keys}, {"v_proj", keys}};
    const Parts gate_and_up = {{"gate_proj", inner}, {"up_proj", inner}};
    const auto linear = [&](Array& stack, const std::vector<BFloat16>& values, int inputs) {
      if (options_.four_bit) return Linear::with_four_bits(device, values, inputs);
      const Array weights = part_of(stack, layers, index, values.size());
      must(weights.upload(values));
      return Linear(weights, inputs);
    };
    layers_.push_back(
        {read_norm(layer + "input_layernorm", 2 * index),
         linear(stacks_.qkv, read_matrix(attention, qkv, width), width),
         linear(stacks_.out, read_matrix(attention, {{"o_proj", width}}, queries), queries),
         read_norm(layer + "post_attention_layernorm", 2 * index + 1),
         linear(stacks_.gate_and_up, alternate_halves(read_matrix(mlp, gate_and_up, width), width),
                width),
         linear(stacks_.down, read_matrix(mlp, {{"down_proj", width}}, inner), inner),
         part_of(stacks_.keys, layers, index, cached),
         part_of(stacks_.values, layers, index, cached)});
  }
  final_norm_ = read_norm("model.norm", 2 * layers);
}

Array Model::allocate(size_t rows, int columns) const {
  return must(stream_.allocate<BFloat16>(rows * columns));
}

void Model::attend(const Layer& layer, const Step& step, const Array& qkv, const Array& q,
                   const Array& out) const {
  const int count = static_cast<int>(step.tokens.size());
  const int heads = config_.heads, key_heads = config_.key_heads, features = config_.features;
  const int pages = options_.batch * pages_each_;
  const auto in_pages = [&]<class Data>(Data data) {
    const int64_t head = int64_t{kPageSize} * features;
    return kernels::Heads<Data>{data, key_heads * head, head, features};
  };
  const auto by_token = [&]<class Data>(Data data) {
    return kernels::Heads<Data>{data, 0, features, int64_t{heads} * features};
  };
  const kernels::DecodeShape shape{count, heads, key_heads, features};
  must(kernels::rotate_and_append(
      stream_, shape, qkv, {angles_, options_.context, features / 2}, step.positions.data(),
      step.slots.data(), q,
      {in_pages(Output(layer.keys)), in_pages(Output(layer.values)), pages, kPageSize}));
  const kernels::PagedCache cache{in_pages(Input(layer.keys)),
                                  in_pages(Input(layer.values)),
                                  pages,
                                  kPageSize,
                                  table_.data(),
                                  pages_each_,
                                  lengths_.data()};
  if (!step.starts) return must(kernels::paged_decode(stream_, shape, q, cache, out));
  must(attention_.prefill(stream_, {options_.batch, heads, key_heads, count, 0, features},
                          by_token(Input(q)), cache, by_token(Output(out)),
                          {.causal = true, .query_starts = step.starts->data()}));
}

Array Model::embed(const Buffer<int>& tokens) const {
  const int count = static_cast<int>(tokens.size());
  Array hidden = allocate(count, config_.width);
  must(kernels::embedding(stream_, embeddings_, config_.vocabulary, tokens, hidden, count,
                          config_.width));
  return hidden;
}

Array Model::run_layers(const Step& step) const {
  const int count = static_cast<int>(step.tokens.size()), width = config_.width;
  Array hidden = embed(step.tokens);
  const Array between = allocate(count, width);
  const Array qkv = allocate(count, (config_.heads + 2 * config_.key_heads) * config_.features);
  const Array queries = allocate(count, config_.heads * config_.features);
  const Array attended = allocate(count, config_.heads * config_.features);
  const Array gated = allocate(count, config_.inner_width);

  for (const Layer& layer : layers_) {
    layer.qkv.apply(stream_, norm(layer.attention_norm), hidden, qkv, count);
    attend(layer, step, qkv, queries, attended);
    layer.out.apply(stream_, {}, attended, between, count, &hidden);
    layer.gate_and_up.apply_gated(stream_, norm(layer.mlp_norm), between, gated, count);
    layer.down.apply(stream_, {}, gated, hidden, count, &between);
  }
  return hidden;
}

void Model::compute_logits(const Array& hidden) const {
  head_->apply(stream_, norm(final_norm_), hidden, logits_, options_.batch);
}

void Model::choose_tokens() const {
  kernels::SamplingOptions sampling = options_.sampling;
  sampling.steps = lengths_.data();
  must(kernels::sample(stream_, logits_, next_tokens_.data(), options_.batch, config_.vocabulary,
                       sampling));
}

void Model::prefill(const std::vector<std::vector<int>>& prompts) {
  if (std::ssize(prompts) != options_.batch)
    throw std::runtime_error("each sequence needs a prompt");
  std::vector<int> tokens, positions, slots, lengths, last_rows, starts = {0};
  for (const std::vector<int>& prompt : prompts) {
    if (prompt.empty() || std::ssize(prompt) > options_.context)
      throw std::runtime_error("a prompt is empty, or longer than the context");
    const int first_slot = static_cast<int>(lengths.size()) * pages_each_ * kPageSize;
    for (int position = 0; const int token : prompt) {
      if (token < 0 || token >= config_.vocabulary)
        throw std::runtime_error(std::to_string(token) + " is no token of this model");
      tokens.push_back(token);
      slots.push_back(first_slot + position);
      positions.push_back(position++);
    }
    lengths.push_back(static_cast<int>(prompt.size()));
    starts.push_back(starts.back() + lengths.back());
    last_rows.push_back(starts.back() - 1);
  }
  longest_ = std::ranges::max(lengths);

  const auto upload = [&](const std::vector<int>& values) {
    Buffer<int> buffer = must(stream_.allocate<int>(values.size()));
    must(buffer.upload(values));
    return buffer;
  };
  must(lengths_.upload(lengths));
  const Buffer<int> wanted_rows = upload(last_rows);
  const Array hidden =
      run_layers({upload(tokens), upload(positions), upload(slots), upload(starts)});
  const Array last = allocate(options_.batch, config_.width);
  must(kernels::embedding(stream_, hidden, starts.back(), wanted_rows, last, options_.batch,
                          config_.width));
  compute_logits(last);
  choose_tokens();
}

void Model::truncate(int length) {
  must(stream_.fill(lengths_, length));
  longest_ = length;
}

void Model::queue_decoding() const {
  const auto for_each_sequence = [&] { return must(stream_.allocate<int>(options_.batch)); };
  const Step step{next_tokens_, for_each_sequence(), for_each_sequence()};
  must(advance_kernel().launch(stream_, options_.batch, lengths_, table_, pages_each_,
                               step.positions, step.slots));
  if (single_kernel_) {
    single_kernel_(stream_, embed(step.tokens), step.positions);
  } else {
    compute_logits(run_layers(step));
  }
  choose_tokens();
}

void Model::decode() {
  if (longest_ == 0 || longest_ == options_.context)
    throw std::runtime_error("there is no prompt, or the context is full");
  ++longest_;
  if (!decoding_) {
    decoding_ = must(stream_.capture([&] {
      queue_decoding();
      return absl::OkStatus();
    }));
  }
  must(decoding_->launch(stream_));
}

void Model::rehearse() {
  for (int length = 1; length <= options_.context; ++length)
    prefill(std::vector(options_.batch, std::vector(length, 0)));
  queue_decoding();
}

}  // namespace llama
