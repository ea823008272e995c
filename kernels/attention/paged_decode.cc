// Attention for one query of each head over a paged cache.
//
// The blocks of all sequences are laid end to end and cut into equal shares, as many as the chip
// runs at once. A program takes one share, for the heads that have their keys in common, and a
// second kernel joins the parts of the sequences that were cut. Only the device knows the lengths,
// so each program reads all of them and finds its own share.
#include "attention/pages.h"

namespace kiln::kernels {
namespace {

constexpr const char* kName = "paged_decode";

// How many sequences one launch takes, and how many are quicker to read the lengths of.
constexpr int kMostSequences = 1024;
constexpr int kFewSequences = 128;
// Where a sequence's parts must depend on nothing but its own length.
constexpr int kInvariantKeys = 256;
constexpr int kMostInvariantParts = 32;

struct DecodeConfig : Resources {
  int rows;  // heads that share their keys and a program, padded
  int block_keys;
  int width;
  int most_sequences;
  int page_size;
  bool spares_l2;
  bool is_batch_invariant;
  auto operator<=>(const DecodeConfig&) const = default;
};

struct JoinConfig : Resources {
  int parts, heads, width;
  auto operator<=>(const JoinConfig&) const = default;
};

// Shares are measured in units, which are blocks. In a batch-invariant call a unit is a whole part
// of a sequence, and a share is one unit.
Tile units_of(const DecodeConfig& config, const Tile& keys) {
  if (!config.is_batch_invariant) return tl::maximum(tl::cdiv(keys, config.block_keys), 1);
  return tl::minimum(tl::maximum(keys / kInvariantKeys, 1), kMostInvariantParts);
}

Tile keys_in_a_unit(const DecodeConfig& config, const Tile& keys) {
  if (!config.is_batch_invariant) return config.block_keys;
  return tl::cdiv(keys, units_of(config, keys) * config.block_keys) * config.block_keys;
}

// Empty units before each sequence stand for the time that it takes to start one.
int units_before_each(const DecodeConfig& config) { return config.is_batch_invariant ? 0 : 1; }

struct Share {
  Tile size, begin;                   // in units
  Tile first_sequence, end_sequence;  // of those that have a unit in it
  Tile units_before;                  // of all sequences before those
};

Share find_share(const DecodeConfig& config, const Tile& index, const Tile& shares,
                 const Tile& lengths, const Tile& sequences, const Tile& most_keys) {
  const Tile sequence = tl::arange(0, config.most_sequences);
  const Tile exists = sequence < sequences;
  const Tile given = tl::load(lengths + sequence, {.mask = exists});
  const Tile own = units_of(config, tl::maximum(tl::minimum(given, most_keys), 0));
  const Tile units = tl::where(exists, units_before_each(config) + own, 0);
  const Tile ends = tl::cumsum(units);
  const Tile size = config.is_batch_invariant ? Tile(1) : tl::cdiv(tl::sum(units), shares);
  const Tile begin = index * size;
  const Tile is_before = exists & (ends <= begin);
  const Tile has_started = exists & (ends - own < begin + size);
  return {size, begin, tl::sum(is_before.to(tl::int32)), tl::sum(has_started.to(tl::int32)),
          tl::sum(tl::where(is_before, units, 0))};
}

// For each part and head: the largest score, the sum of the weights, and the weighted sum of the
// values. For each sequence: its first part, and how many it has. It takes four parameters.
//
// A part's number is that of its share plus that of its sequence.
struct Workspace {
  explicit Workspace(Parameters& parameters) {
    for (Tile* field : {&values, &largest, &sums, &spans}) *field = parameters.take<1>()[0];
  }
  Tile values, largest, sums, spans;
};

// A sequence of one part gets its result here.
void decode_kernel(const DecodeConfig& config, Parameters& parameters) {
  const Workspace workspace(parameters);
  const auto [out, heads, features, scale] = parameters.take<4>();
  const auto [q, lengths, sequences, key_heads, group] = parameters.take<5>();
  const int bk = config.block_keys;
  const Pages pages(parameters, key_heads, features,
                    {bk, config.width, false, q.dtype(), config.spares_l2, config.page_size});
  const Tile key_head = tl::program_id(0) % key_heads;
  const Tile row =
      tl::program_id(0) / key_heads * config.rows + tl::arange(0, config.rows)(all, none);
  const Tile feature = tl::arange(0, config.width)(none, all);
  const Tile head = key_head * group + row;
  const Tile inside = (row < group) & (feature < features);
  const Tile index = tl::program_id(1);
  const Share share =
      find_share(config, index, tl::num_programs(1), lengths, sequences, pages.most_keys());

  Tile end_unit = share.units_before;
  for (const Tile& sequence : tl::range(share.first_sequence, share.end_sequence)) {
    const Tile given_length = tl::load(lengths + sequence);
    const Tile length = tl::maximum(tl::minimum(given_length, pages.most_keys()), 0);
    const Tile first_unit = end_unit + units_before_each(config);
    end_unit = first_unit + units_of(config, length);
    const auto key_at = [&](const Tile& unit) {
      const Tile within = tl::minimum(tl::maximum(unit, first_unit), end_unit) - first_unit;
      return tl::minimum(within * keys_in_a_unit(config, length), length);
    };
    const Tile first = key_at(share.begin), end = key_at(share.begin + share.size);

    const Tile offsets = (sequence * heads + head).to(tl::int64) * features + feature;
    const Tile queries = tl::load(q + offsets, {.mask = inside});
    RunningSoftmax softmax(config.rows, scale);
    // The products are transposed, since a matrix unit's columns can be as few as these heads.
    Tile transposed = tl::zeros({config.width, config.rows}, tl::float32);
    for (const Tile& at : tl::range(first, end, bk)) {
      const Pages::Block block = pages.block(sequence, at, length);
      const Tile scores = tl::trans(tl::dot(pages.keys(block, key_head), tl::trans(queries)));
      const Tile is_new = tl::arange(0, bk)(none, all) >= block.moved_back;
      const auto [weights, correction] = softmax.add(tl::where(is_new, scores, -kInfinity));
      transposed =
          tl::dot(tl::trans(pages.values(block, key_head)), tl::trans(weights.to(queries.dtype())),
                  {.acc = transposed * tl::trans(correction)});
    }
    const Tile sum = tl::trans(transposed) *
                     tl::where(given_length < 0, kNan, pages.factor(sequence, first, end));

    const Tile first_share = first_unit / share.size;
    const Tile parts = (end_unit - 1) / share.size - first_share + 1;
    const auto store_result = [&] {
      tl::store(out + offsets, sum * softmax.reciprocal(), {.mask = inside});
    };
    const auto store_part = [&] {
      const Tile own = (index + sequence).to(tl::int64) * heads + head;
      tl::store(workspace.values + own * features + feature, sum, {.mask = inside});
      tl::store(workspace.largest + own, softmax.largest(), {.mask = row < group});
      tl::store(workspace.sums + own, softmax.sum(), {.mask = row < group});
    };
    tl::if_(parts == 1, store_result, store_part);
    const Tile speaks = (index == first_share) & (tl::program_id(0) == 0);
    tl::store(workspace.spans + 2 * sequence, first_share + sequence, {.mask = speaks});
    tl::store(workspace.spans + 2 * sequence + 1, parts, {.mask = speaks});
  }
}

// A program takes some heads of one sequence. Its tiles are by head, part and feature.
void join_kernel(const JoinConfig& config, Parameters& parameters) {
  const Workspace workspace(parameters);
  const auto [out, heads, features, scale] = parameters.take<4>();
  const Tile sequence = tl::program_id(1);
  const Tile first = tl::load(workspace.spans + 2 * sequence);
  const Tile count = tl::load(workspace.spans + 2 * sequence + 1);
  tl::return_if(count == 1);
  const Tile head = tl::program_id(0) * config.heads + tl::arange(0, config.heads)(all, none);
  const Tile feature = tl::arange(0, config.width)(none, all);
  const Tile has_feature = feature < features;
  RunningSoftmax softmax(config.heads, scale);
  Tile total = tl::zeros({config.heads, 1}, tl::float32);
  Tile sum = tl::zeros({config.heads, config.width}, tl::float32);
  for (const Tile& start : tl::range(0, count, config.parts)) {
    const Tile part = start + tl::arange(0, config.parts)(none, all);
    const Tile own = (first + part).to(tl::int64) * heads + head;
    const Tile exists = (part < count) & (head < heads);
    const Tile largest = tl::load(workspace.largest + own, {.mask = exists, .other = -kInfinity});
    const Tile sums = tl::load(workspace.sums + own, {.mask = exists});
    const Tile values = tl::load(workspace.values + own(all, all, none) * features + feature,
                                 {.mask = exists(all, all, none) & has_feature});
    const auto [weights, correction] = softmax.add(largest);
    total = total * correction + tl::sum(weights * sums, {.axis = 1, .keep_dims = true});
    sum = sum * correction + tl::sum(weights(all, all, none) * values, {.axis = 1});
  }
  tl::store(out + (sequence * heads + head).to(tl::int64) * features + feature,
            sum * tl::where(total == 0, 0, 1 / total), {.mask = (head < heads) & has_feature});
}

// A warp that has a program to itself needs no barrier, and many programs cover each other's waits.
DecodeConfig choose_config(const Chip& chip, const DecodeShape& shape, const PagedCache& cache,
                           const DecodeOptions& options) {
  // Beyond this, little of L2 could be saved, and the hint slows a long stream down a little.
  constexpr double kMostSparingBytes = 0x1p28;
  const int width = cdiv(shape.features, 32) * 32;
  const double pages = std::min<double>(1.0 * shape.batch * cache.pages_per_sequence, cache.pages);
  const double bytes =
      2 * pages * cache.page_size * shape.key_heads * shape.features * bytes_of(cache.k.data.dtype);
  // On chips with this little, loads pass through registers, of which one warp has too few.
  constexpr int kLittleShared = 64 * 1024;
  const int warps = chip.shared_bytes <= kLittleShared ? 4 : 1;
  return {{.warps = warps, .stages = 2, .starts_early = chip.starts_early(shape.batch)},
          shape.heads / shape.key_heads <= 8 || width > 128 ? 8 : 16,
          keys_within_a_page(cache, width <= 128 && chip.specializes() ? 32 : 16),
          width,
          shape.batch <= kFewSequences ? kFewSequences : kMostSequences,
          cache.page_size,
          bytes <= kMostSparingBytes,
          options.batch_invariant};
}

// As many as keep enough bytes in flight, if their rings fit.
int programs_on_a_multiprocessor(const Chip& chip, const DecodeConfig& config) {
  constexpr int kBytesInFlight = 32 * 1024;
  constexpr int kSchedulers = 4;
  const int block_bytes = 2 * config.block_keys * config.width * 2;
  const int wanted = std::clamp(kBytesInFlight / block_bytes, kSchedulers, 2 * kSchedulers);
  return std::clamp(chip.shared_bytes / ((config.stages + 1) * block_bytes), 1, wanted);
}

// Few sequences have many parts each.
JoinConfig choose_join_config(const DecodeConfig& config, const DecodeShape& shape,
                              int64_t shares) {
  const Resources resources{.starts_early = config.starts_early};
  constexpr int kFewHeads = 512;
  constexpr int kManyParts = 128;
  const JoinConfig usual{resources, 32, 1, config.width};
  // The order of its sums follows from its tiles.
  if (config.is_batch_invariant) return usual;
  if (shape.batch * shape.heads > kFewHeads) return {resources, 4, 8, config.width};
  if (shares < int64_t{kManyParts} * shape.batch) return usual;
  return {{.warps = 8, .starts_early = config.starts_early}, kManyParts, 1, config.width};
}

int64_t count_shares(const Chip& chip, const DecodeConfig& config, const DecodeShape& shape,
                     int most_keys, int programs_for_share) {
  if (config.is_batch_invariant) {
    return int64_t{shape.batch} * std::clamp(most_keys / kInvariantKeys, 1, kMostInvariantParts);
  }
  const int resident = programs_on_a_multiprocessor(chip, config) * chip.multiprocessors;
  const int64_t most_units =
      int64_t{shape.batch} * (cdiv(most_keys, config.block_keys) + units_before_each(config));
  return std::clamp<int64_t>(resident / programs_for_share, 1, std::max<int64_t>(most_units, 1));
}

// So that the workspace's arrays are aligned alike for every batch, and need one variant.
size_t padded(size_t count) { return cdiv(count, 4) * 4; }

// For no more sequences than one launch takes.
absl::Status decode(const Stream& stream, const DecodeShape& shape, Input q,
                    const PagedCache& cache, Output out, float scale,
                    const DecodeOptions& options) {
  static KernelSet<DecodeConfig> kernels(kName, decode_kernel);
  static KernelSet<JoinConfig> joins("join_parts", join_kernel);
  if (shape.heads == 0) return absl::OkStatus();
  const Chip chip = Chip::of(stream);
  const DecodeConfig config = choose_config(chip, shape, cache, options);
  const int group = shape.heads / shape.key_heads;
  const int programs_for_share = shape.key_heads * cdiv(group, config.rows);
  const int64_t shares = count_shares(
      chip, config, shape, cache.pages_per_sequence * cache.page_size, programs_for_share);

  const size_t count = (shares + shape.batch) * shape.heads;
  const absl::StatusOr<Buffer<float>> workspace = stream.allocate<float>(
      padded(count * shape.features) + 2 * padded(count) + size_t{2} * shape.batch);
  if (!workspace.ok()) return workspace.status();
  float* const largest = workspace->data() + padded(count * shape.features);
  const Arguments common(Output(*workspace), Output(largest), Output(largest + padded(count)),
                         Output(largest + 2 * padded(count), tl::int32), out, shape.heads,
                         shape.features, scale);
  Arguments arguments = common;
  arguments.add_all(q, Input(cache.lengths), AnySize{shape.batch}, shape.key_heads, AnySize{group});
  add_cache(arguments, cache);
  const absl::Status status =
      kernels.launch(stream, config, {programs_for_share, shares}, arguments);
  if (!status.ok() || shares == 1) return status;
  const JoinConfig join = choose_join_config(config, shape, shares);
  return joins.launch(stream, join, {cdiv(shape.heads, join.heads), shape.batch}, common);
}

// Their units are counted in an int32.
int sequences_in_a_launch(const PagedCache& cache) {
  constexpr int kSmallestBlock = 16;
  const int most_units = cache.pages_per_sequence * cache.page_size / kSmallestBlock + 2;
  return std::min(kMostExtent / 2 / most_units, kMostSequences);
}

const char* problem_with(const DecodeShape& shape, float scale) {
  if (std::min(shape.batch, shape.heads) < 0) return "a size is negative";
  if (int64_t{shape.batch} * std::max(shape.heads, shape.key_heads) > kMostExtent)
    return "all batches together have about 2^31 heads, or more";
  return problem_with_heads(shape.heads, shape.key_heads, shape.features, scale);
}

}  // namespace

absl::Status paged_decode(const Stream& stream, const DecodeShape& shape, Input q,
                          const PagedCache& cache, Output out, std::optional<float> scale,
                          const DecodeOptions& options) {
  if (const char* problem = problem_with_cache(cache, q.dtype)) return invalid(kName, problem);
  const float factor = scale_or_default(scale, shape.features) * cache.k_scale;
  if (const char* problem = problem_with(shape, factor)) return invalid(kName, problem);
  if (const char* problem = problem_with_dtypes({q}, {out})) return invalid(kName, problem);
  const int64_t each = int64_t{shape.heads} * shape.features;
  Views inputs = views_of_cache(cache, shape);
  inputs.push_back(View::dense("q", q, shape.batch * each).updatable());
  absl::Status status = check_views(kName, inputs, {View::dense("out", out, shape.batch * each)});

  const int at_once = sequences_in_a_launch(cache);
  for (int first = 0; first < shape.batch && status.ok(); first += at_once) {
    DecodeShape some = shape;
    some.batch = std::min(shape.batch - first, at_once);
    PagedCache theirs = cache;
    theirs.table += int64_t{first} * cache.pages_per_sequence;
    theirs.lengths += first;
    const Input queries(static_cast<const char*>(q.address) + first * each * bytes_of(q.dtype),
                        q.dtype);
    const Output results(static_cast<char*>(out.address) + first * each * bytes_of(out.dtype),
                         out.dtype);
    status = decode(stream, some, queries, theirs, results, factor, options);
  }
  return status;
}

}  // namespace kiln::kernels
