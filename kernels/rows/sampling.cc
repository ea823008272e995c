// Greedy, top-k and top-p sampling, with no sort.
//
// Each filter is a threshold on the logits, which a bisection finds bit by bit. The draw is a race:
// each column gets an exponential time, divided by its weight, and the first to arrive has just the
// probability of its weight's share.
#include <kiln/kernels/sampling.h>

#include <cmath>

#include "rows/row_blocks.h"

namespace kiln::kernels {
namespace {

constexpr const char* kName = "sample";

struct SamplingConfig : RowsConfig {
  bool is_greedy, has_top_k, has_top_p, has_steps;
  auto operator<=>(const SamplingConfig&) const = default;
};

Tile logits_of(const Chunk& chunk) {
  // Adding zero makes -0 into 0, which would otherwise have different ranks.
  return tl::where(libdevice::isnan(chunk.x), -kInfinity, chunk.x + 0.0F);
}

// Unsigned integers in the order of the logits.
Tile ranks_of(const Chunk& chunk) {
  constexpr uint32_t kSign = 1U << 31;
  const Tile bits = logits_of(chunk).to(tl::uint32, {.bitcast = true});
  return tl::where(bits >= kSign, ~bits, bits | kSign);
}

// The highest rank such that those from it up have at least the `wanted` weight.
Tile find_threshold(const Rows& rows, DType stored, const Rows::Map& weight, const Tile& wanted) {
  // Of a float32 that was narrower, the other bits tell no two logits apart.
  const int bits = stored == tl::float32 ? 32 : stored == tl::bfloat16 ? 16 : 19;
  Tile threshold = tl::zeros(rows.row.shape(), tl::uint32);
  for (const Tile& bit : tl::range(31, 31 - bits, -1)) {
    const Tile tried = threshold | Tile(1U) << bit.to(tl::uint32);
    const Tile above = rows.sum(
        [&](const Chunk& chunk) { return tl::where(ranks_of(chunk) >= tried, weight(chunk), 0); });
    threshold = tl::where(above >= wanted, tried, threshold);
  }
  return threshold;
}

void sample_kernel(const SamplingConfig& config, Parameters& parameters) {
  const auto [x, count, columns, tokens] = parameters.take<4>();
  const auto [temperature, top_k, top_p, seed, steps] = parameters.take<5>();
  const Rows rows(config, {x, count, columns}, tl::program_id(0), -kInfinity);
  const Tile greedy = rows.column_of_largest(logits_of);
  if (config.is_greedy) return tl::store(tokens + rows.row, greedy, {.mask = rows.exists});

  const Tile largest = rows.pick(greedy, rows.exists);
  Tile threshold = tl::zeros(rows.row.shape(), tl::uint32);
  const auto weight = [&](const Chunk& chunk) {
    const Tile logits = logits_of(chunk);
    // Written so that a largest that is infinite gives no NaN.
    const Tile below = tl::where(logits < largest, logits - largest, 0);
    return tl::where((ranks_of(chunk) >= threshold) & (logits > -kInfinity),
                     tl::exp(below / temperature), 0);
  };
  if (config.has_top_k) {
    const auto one = [](const Chunk& chunk) { return tl::full(chunk.x.shape(), 1, tl::float32); };
    threshold = find_threshold(rows, x.dtype(), one, top_k);
  }
  if (config.has_top_p) {
    threshold = find_threshold(rows, x.dtype(), weight, top_p * rows.sum(weight));
  }

  const Tile step = config.has_steps ? tl::load(steps + rows.row, {.mask = rows.exists}) : Tile(0);
  const Tile drawn = rows.column_of_largest([&](const Chunk& chunk) {
    constexpr float kShortest = 0x1p-32F;  // half of the step between the smallest draws
    const Tile bits = tl::philox(seed, chunk.column, rows.row, step, Tile(0))[0];
    // Short times decide the race, so they come from the draws near 0, which are the finest.
    return weight(chunk) / (kShortest - libdevice::log1p(-tl::uint_to_uniform_float(bits)));
  });
  tl::store(tokens + rows.row, drawn, {.mask = rows.exists});
}

const char* problem_with(Input logits, int rows, int columns, const SamplingOptions& options) {
  // top_k is counted in a float32.
  constexpr int kMostColumns = 1 << 24;
  if (rows < 0) return "a size is negative";
  if (columns < 1 || columns > kMostColumns) return "a row has 1 to 2^24 logits";
  if (!is_float(logits.dtype) || logits.dtype == tl::float64)
    return "logits must hold floats of up to 32 bits";
  if (options.temperature != 0 && !(options.temperature > 0 && std::isnormal(options.temperature)))
    return "the temperature must be 0, or positive and finite";
  if (options.top_k < 0) return "top_k is negative";
  if (options.top_p > 0 && options.top_p <= 1) return nullptr;
  return "top_p must be above 0 and at most 1";
}

}  // namespace

absl::Status sample(const Stream& stream, Input logits, int32_t* tokens, int rows, int columns,
                    const SamplingOptions& options) {
  if (const char* problem = problem_with(logits, rows, columns, options))
    return invalid(kName, problem);
  Views inputs = {View::dense("logits", logits, int64_t{rows} * columns)};
  if (options.steps) inputs.push_back(View::dense("steps", options.steps, rows));
  const absl::Status status = check_views(kName, inputs, {View::dense("tokens", tokens, rows)});
  if (!status.ok()) return status;

  static KernelSet<SamplingConfig> kernels(kName, sample_kernel);
  constexpr int kMostThreads = 1024;
  const Chip chip = Chip::of(stream);
  const bool draws = options.temperature > 0;
  SamplingConfig config{choose_rows_config(chip, columns, logits.dtype, RowsWork::maps), !draws,
                        draws && options.top_k > 0 && options.top_k < columns,
                        draws && options.top_p < 1, draws && options.steps != nullptr};
  config.starts_early = chip.starts_early(rows);
  // A draw takes about twice the registers of the other kernels on rows.
  if (draws) config.warps = std::min(2 * config.warps, kMostThreads / chip.wave_size);
  Arguments arguments(logits, AnySize{rows}, columns, Output(tokens), options.temperature,
                      AnySize{options.top_k}, options.top_p);
  arguments.add({.dtype = tl::uint64, .is_general = true}, options.seed);
  arguments.add(Input(options.steps));
  return kernels.launch(stream, config, {cdiv(rows, config.rows)}, arguments);
}

}  // namespace kiln::kernels
