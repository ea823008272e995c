// Checks attention's arguments, chooses its tiles and launches its kernels.
#include "attention/pages.h"

namespace kiln::kernels {
namespace {

constexpr const char* kName = "attention";

// How many batches the arrays have.
int stored_batches(const AttentionShape& shape, const AttentionOptions& options) {
  return options.query_starts ? 1 : shape.batch;
}

const char* problem_with(const AttentionShape& shape, const AttentionOptions& options) {
  if (std::min({shape.batch, shape.heads, shape.queries, shape.keys, options.window}) < 0)
    return "a size is negative";
  if (const char* problem =
          problem_with_heads(shape.heads, shape.key_heads, shape.features, options.scale)) {
    return problem;
  }
  if (options.query_starts && (options.query_lengths || options.key_lengths))
    return "packed sequences have starts, and no lengths";
  const int64_t heads = std::max(shape.heads, shape.key_heads);
  if (heads * stored_batches(shape, options) >
          kMostExtent / std::max({shape.queries, shape.keys, 1}) ||
      heads * shape.batch > kMostExtent || shape.queries > kMostExtent - shape.keys) {
    return "all heads together have about 2^31 positions, or more";
  }
  return nullptr;
}

const char* problem_unless_paged(const AttentionShape& shape, const AttentionOptions& options) {
  if ((options.query_starts == nullptr) != (options.key_starts == nullptr))
    return "packed sequences need the starts of both their queries and their keys";
  return problem_with(shape, options);
}

// The views of one call's arrays.
struct ViewMaker {
  ViewMaker(const AttentionShape& shape, const AttentionOptions& options)
      : shape(shape), batches(stored_batches(shape, options)) {}

  template <class Array>
  View of_queries(const char* name, const Heads<Array>& array) const {
    return view_of(name, array, {batches, shape.heads, shape.queries, shape.features});
  }
  template <class Array>
  View of_keys(const char* name, const Heads<Array>& array) const {
    return view_of(name, array, {batches, shape.key_heads, shape.keys, shape.features});
  }
  View of_log_sums(const float* log_sums) const {
    return View::dense("log_sums", log_sums, int64_t{batches} * shape.heads * shape.queries);
  }

  const AttentionShape& shape;
  int batches;
};

// One that is longer than the keys hides nothing, and would overflow the kernels' bounds.
bool has_window(const AttentionShape& shape, const AttentionOptions& options) {
  return options.window > 0 && options.window < shape.keys;
}

AttentionConfig with_options(AttentionConfig config, const AttentionShape& shape,
                             const AttentionOptions& options) {
  config.causal = options.causal;
  config.has_window = has_window(shape, options);
  config.has_query_lengths = options.query_lengths != nullptr;
  config.has_key_lengths = options.key_lengths != nullptr;
  if (options.query_starts) {
    config.storage = options.key_starts ? KeyStorage::packed : KeyStorage::paged;
  }
  return config;
}

int padded_width(int features) { return cdiv(features, 32) * 32; }

// Warps of 32 lanes multiply in their registers, and there is room for rings of long blocks.
bool is_like_ampere(const Chip& chip) {
  constexpr int kLeastShared = 96 * 1024;
  return !chip.specializes() && chip.wave_size == 32 && chip.shared_bytes >= kLeastShared;
}

// Warps of 32 lanes hold their loads in registers too.
bool is_short_of_room(const Chip& chip) {
  return !chip.specializes() && chip.wave_size == 32 && !is_like_ampere(chip);
}

// On Hopper, the largest blocks whose scores, weights and sums fit the registers together.
AttentionConfig choose_forward(const Chip& chip, const AttentionShape& shape,
                               const AttentionOptions& options) {
  constexpr int kManyKeys = 2048;
  const int width = padded_width(shape.features);
  // With a producer's warp beside them, each has registers for only 16 queries.
  if (is_like_ampere(chip) && chip.specializes_warps) {
    if (width <= 64) return {{4, 2}, 64, 128, width};
    if (width <= 128) return {{8, 2}, 128, 64, width};
  }
  if (is_like_ampere(chip) && width <= 64) return {{4, 2}, 128, 64, width};
  if (is_like_ampere(chip) && width <= 128) return {{4, 2}, 64, 64, width};
  if (is_short_of_room(chip) && width > 128) return {{8, 1}, 64, 16, width};
  if (!chip.specializes()) return {{4, 2}, 64, width > 128 ? 16 : 32, width};
  // For packed keys the producer builds descriptors, with registers that the others then lack.
  if (width > 192 && options.key_starts && !chip.has_tensor_memory) return {{8, 3}, 128, 48, width};
  if (width > 128) return {{8, 2}, 128, 64, width};
  // Narrow heads are bound by the softmax, whose fixed costs a long block spreads.
  const bool sees_many_keys = !options.causal && !options.query_starts &&
                              !has_window(shape, options) && shape.keys >= kManyKeys;
  if (sees_many_keys && !chip.has_tensor_memory)
    return {{8, 2}, 128, width <= 64 ? 256 : 160, width};
  return {{8, width > 64 ? 2 : 4}, 128, 128, width};
}

AttentionConfig choose_backward_like_ampere(const Chip& chip, int width) {
  constexpr int kRoomForTwoBlocks = 160 * 1024;
  const bool has_room = chip.shared_bytes >= kRoomForTwoBlocks;
  if (width > 128) return {{8, 2}, 16, has_room ? 64 : 32, width};
  if (chip.specializes_warps) return {{4, 2}, 32, 64, width};
  // A block that is alone can have the warps of two.
  if (width > 64) return {{has_room ? 4 : 8, 2}, 32, 64, width};
  return {{4, 2}, 32, 128, width};
}

AttentionConfig choose_backward(const Chip& chip, int features, const AttentionOptions& options) {
  const int width = padded_width(features);
  if (chip.has_tensor_memory && width <= 128) return {{8, 2}, width > 64 ? 16 : 32, 128, width};
  if (is_like_ampere(chip)) return choose_backward_like_ampere(chip, width);
  if (is_short_of_room(chip)) return {{8, 1}, width > 128 ? 16 : 32, width > 128 ? 16 : 32, width};
  if (!chip.specializes() || chip.has_tensor_memory)
    return {{4, 1}, 16, width > 128 ? 16 : 32, width};
  // Packed sequences leave fewer registers here too. Heads of 128 have enough.
  const int queries = (width > 64 ? 64 : 128) / (options.query_starts && width != 128 ? 2 : 1);
  if (width > 128) return {{8, 2}, queries, 64, width};
  return {{8, 3}, queries, 128, width};
}

// Some positions in blocks, for each head: those of each batch, or of packed sequences.
class BlockList {
 public:
  static absl::StatusOr<BlockList> make(const Stream& stream, const int32_t* starts, int batch,
                                        int positions, int block) {
    BlockList list;
    if (!starts) {
      list.most_ = batch * cdiv(positions, block);
      return list;
    }
    const absl::StatusOr<SegmentPlan> plan =
        SegmentPlan::make(stream, starts, batch, positions, block);
    if (!plan.ok()) return plan.status();
    list.most_ = plan->most_blocks();
    list.plan_ = *plan;
    return list;
  }

  int most() const { return most_; }
  void add_to(Arguments& arguments) const {
    if (plan_) plan_->add_to(arguments);
  }

 private:
  int most_ = 0;
  std::optional<SegmentPlan> plan_;
};

// The parameters of an AttentionSizes.
Arguments size_arguments(const AttentionShape& shape, const AttentionOptions& options,
                         const BlockList& queries, const PagedCache* cache = nullptr) {
  Arguments arguments(AnySize{shape.batch}, shape.heads, shape.key_heads,
                      shape.heads / shape.key_heads);
  for (const int positions : {shape.queries, shape.keys}) {
    arguments.add({.dtype = tl::int32, .is_general = options.query_starts != nullptr}, positions);
  }
  const int32_t* keys = options.key_starts ? options.key_starts : options.key_lengths;
  arguments.add_all(shape.features, scale_or_default(options.scale, shape.features), options.window,
                    Input(options.query_lengths), Input(cache ? cache->lengths : keys));
  queries.add_to(arguments);
  return arguments;
}

}  // namespace

struct Attention::State {
  explicit State(AttentionVariant variant) : variant(std::move(variant)) {}

  KernelSet<AttentionConfig>::Body fused(decltype(attention_forward_kernel)* kernel) const {
    return [this, kernel](const AttentionConfig& config, Parameters& parameters) {
      kernel(config, variant, parameters);
    };
  }

  // Adds the inputs that both passes may have.
  Views with_lengths_and_extras(Views inputs, int batch, const AttentionOptions& options,
                                const ExtraValues& extras) const {
    if (options.query_lengths)
      inputs.push_back(View::dense("query_lengths", options.query_lengths, batch));
    if (options.key_lengths)
      inputs.push_back(View::dense("key_lengths", options.key_lengths, batch));
    if (options.query_starts)
      inputs.push_back(view_of_starts("query_starts", options.query_starts, batch));
    if (options.key_starts)
      inputs.push_back(view_of_starts("key_starts", options.key_starts, batch));
    std::ranges::copy(views_of_extras(variant.extra_types, extras), std::back_inserter(inputs));
    return inputs;
  }

  // `arrays` holds q, the keys and values, out and the log_sums.
  absl::Status launch_forward(const Stream& stream, AttentionConfig config,
                              const AttentionShape& shape, const AttentionOptions& options,
                              const Arguments& arrays, const ExtraValues& extras,
                              const PagedCache* cache = nullptr) {
    const absl::StatusOr<BlockList> list = BlockList::make(
        stream, options.query_starts, shape.batch, shape.queries, config.block_queries);
    if (!list.ok()) return list.status();
    const Chip chip = Chip::of(stream);
    const int blocks = shape.heads * list->most();
    config.is_persistent = chip.specializes();
    config.is_bound_by_softmax = chip.has_tensor_memory && config.width <= 128;
    const int programs =
        config.is_persistent ? std::min(blocks, chip.multiprocessors / config.blocks) : blocks;
    const int together = options.causal && blocks >= 2 * programs ? 2 : 1;
    Arguments arguments = size_arguments(shape, options, *list, cache);
    arguments.add_extras(arrays.types, arrays.values);
    arguments.add({.dtype = tl::int32, .is_general = options.query_starts != nullptr}, together);
    arguments.add_extras(variant.extra_types, extras);
    return forward.launch(stream, config, {programs}, arguments);
  }

  AttentionVariant variant;
  KernelSet<AttentionConfig> forward{"attention", fused(attention_forward_kernel)};
  KernelSet<AttentionConfig> prepare{"attention_prepare", fused(attention_prepare_kernel)};
  KernelSet<AttentionConfig> backward{"attention_backward", fused(attention_backward_kernel)};
  KernelSet<AttentionConfig> queries{"attention_queries", fused(attention_queries_kernel)};
  KernelSet<AttentionConfig> finish{"attention_finish", attention_finish_kernel};
};

Attention::Attention(AttentionVariant variant)
    : state_(std::make_shared<State>(std::move(variant))) {}

absl::Status Attention::forward(const Stream& stream, const AttentionShape& shape, Heads<Input> q,
                                Heads<Input> k, Heads<Input> v, Heads<Output> out, float* log_sums,
                                const AttentionOptions& options, const ExtraValues& extras) const {
  if (const char* problem = problem_unless_paged(shape, options)) return invalid(kName, problem);
  if (const char* problem = problem_with_dtypes({q.data, k.data}, {out.data}))
    return invalid(kName, problem);
  if (!is_float16(v.data.dtype)) return invalid(kName, "v must hold float16 or bfloat16");
  const ViewMaker views(shape, options);
  const Views inputs = state_->with_lengths_and_extras(
      {views.of_queries("q", q).updatable(), views.of_keys("k", k), views.of_keys("v", v)},
      shape.batch, options, extras);
  Views outputs = {views.of_queries("out", out)};
  if (log_sums) outputs.push_back(views.of_log_sums(log_sums));
  if (absl::Status status = check_views(kName, inputs, outputs); !status.ok()) return status;

  AttentionConfig config =
      with_options(choose_forward(Chip::of(stream), shape, options), shape, options);
  config.has_log_sums = log_sums != nullptr;
  config.replaces_packed_queries = options.query_starts && out.data.address == q.data.address;
  Arguments arrays;
  add_heads(arrays, q, k, v, out);
  arrays.add(Output(log_sums));
  return state_->launch_forward(stream, config, shape, options, arrays, extras);
}

absl::Status Attention::prefill(const Stream& stream, const AttentionShape& shape, Heads<Input> q,
                                const PagedCache& cache, Heads<Output> out,
                                const AttentionOptions& options, const ExtraValues& extras) const {
  // Shorter blocks would not keep the matrix unit busy.
  constexpr int kFewestKeys = 64;
  if (!options.query_starts || options.key_starts)
    return invalid(kName, "a prefill needs the starts of its queries, and none of keys");
  if (const char* problem = problem_with_cache(cache, q.data.dtype)) return invalid(kName, problem);
  AttentionOptions scaled = options;
  scaled.scale = scale_or_default(options.scale, shape.features) * cache.k_scale;
  AttentionShape sizes = shape;
  sizes.keys = cache.pages_per_sequence * cache.page_size;
  if (const char* problem = problem_with(sizes, scaled)) return invalid(kName, problem);
  if (const char* problem = problem_with_dtypes({q.data}, {out.data}))
    return invalid(kName, problem);
  const ViewMaker views(shape, options);
  Views inputs = views_of_cache(cache, {shape.batch, shape.heads, shape.key_heads, shape.features});
  inputs.push_back(views.of_queries("q", q).updatable());
  inputs = state_->with_lengths_and_extras(inputs, shape.batch, options, extras);
  const Views outputs = {views.of_queries("out", out)};
  if (absl::Status status = check_views(kName, inputs, outputs); !status.ok()) return status;

  AttentionConfig config =
      with_options(choose_forward(Chip::of(stream), sizes, options), sizes, options);
  const int fewest = std::min(config.block_keys, kFewestKeys);
  // Blocks that are converted pass through registers.
  if (is_float8(cache.k.data.dtype) || is_float8(cache.v.data.dtype)) config.block_keys = fewest;
  config.block_keys = keys_within_a_page(cache, config.block_keys);
  config.gathers_pages = config.block_keys < fewest;
  config.block_keys = std::max(config.block_keys, fewest);
  config.replaces_packed_queries = options.query_starts && out.data.address == q.data.address;
  Arguments arrays;
  add_heads(arrays, q);
  add_cache(arrays, cache);
  add_heads(arrays, out);
  arrays.add(Output());
  return state_->launch_forward(stream, config, sizes, scaled, arrays, extras, &cache);
}

absl::Status Attention::backward(const Stream& stream, const AttentionShape& shape, Heads<Input> q,
                                 Heads<Input> k, Heads<Input> v, Heads<Input> out,
                                 const float* log_sums, const AttentionGradients& gradients,
                                 const AttentionOptions& options, const ExtraValues& extras) const {
  if (const char* problem = problem_unless_paged(shape, options)) return invalid(kName, problem);
  if (state_->variant.score && !state_->variant.score_derivative) {
    return invalid(kName, "a variant with a score needs its score_derivative to go backward");
  }
  if (!log_sums && std::min({shape.batch, shape.heads, shape.queries}) > 0) {
    return invalid(kName, "going backward needs the log_sums that the forward pass wrote");
  }
  if (const char* problem =
          problem_with_dtypes({q.data, k.data, v.data, gradients.out.data},
                              {out.data, gradients.q.data, gradients.k.data, gradients.v.data})) {
    return invalid(kName, problem);
  }
  const ViewMaker views(shape, options);
  const Views inputs = state_->with_lengths_and_extras(
      {views.of_queries("q", q), views.of_keys("k", k), views.of_keys("v", v),
       views.of_queries("out", out), views.of_queries("gradients.out", gradients.out),
       views.of_log_sums(log_sums)},
      shape.batch, options, extras);
  const Views outputs = {views.of_queries("gradients.q", gradients.q),
                         views.of_keys("gradients.k", gradients.k),
                         views.of_keys("gradients.v", gradients.v)};
  if (absl::Status status = check_views(kName, inputs, outputs); !status.ok()) return status;

  AttentionConfig config =
      with_options(choose_backward(Chip::of(stream), shape.features, options), shape, options);
  config.is_deterministic = options.deterministic;
  const absl::StatusOr<BlockList> queries = BlockList::make(
      stream, options.query_starts, shape.batch, shape.queries, config.block_queries);
  if (!queries.ok()) return queries.status();
  const absl::StatusOr<BlockList> keys =
      BlockList::make(stream, options.key_starts, shape.batch, shape.keys, config.block_keys);
  if (!keys.ok()) return keys.status();
  const int query_blocks = shape.heads * queries->most();
  const int groups = shape.batch * shape.key_heads;
  // Three numbers and a gradient for each query, and then a flag for each group of heads.
  const size_t vector = size_t{1} * query_blocks * config.block_queries;
  const absl::StatusOr<Buffer<float>> workspace =
      stream.allocate<float>(vector * (3 + config.width) + groups);
  if (!workspace.ok()) return workspace.status();
  const auto part = [&](int index) { return workspace->data() + index * vector; };
  Arguments common = size_arguments(shape, options, *queries);
  common.add_all(Output(part(0)), Output(part(1)), Output(part(3)), Output(part(2)),
                 Output(part(3 + config.width), tl::int32), AnySize{query_blocks});

  // Its products are rare, so it takes few registers for them and leaves room for more programs.
  const AttentionConfig narrow =
      with_options({{.stages = 1}, config.block_queries, 16, config.width}, shape, options);
  Arguments prepare = common;
  add_heads(prepare, q, k, out, gradients.out);
  prepare.add(Input(log_sums));
  prepare.add_extras(state_->variant.extra_types, extras);
  if (absl::Status status = state_->prepare.launch(stream, narrow, {query_blocks}, prepare);
      !status.ok()) {
    return status;
  }

  Arguments of_keys = common;
  keys->add_to(of_keys);
  add_heads(of_keys, q, k, v, gradients.out, gradients.k, gradients.v);
  of_keys.add_extras(state_->variant.extra_types, extras);
  absl::Status status =
      state_->backward.launch(stream, config, {shape.key_heads * keys->most()}, of_keys);
  if (status.ok() && options.deterministic) {
    Arguments of_queries = common;
    add_heads(of_queries, q, k, v, gradients.out);
    of_queries.add_extras(state_->variant.extra_types, extras);
    status = state_->queries.launch(stream, config, {query_blocks}, of_queries);
  }
  if (!status.ok()) return status;

  add_heads(common, gradients.q);
  return state_->finish.launch(stream, narrow, {query_blocks}, common);
}

}  // namespace kiln::kernels
