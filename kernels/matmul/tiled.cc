// The matmul kernel, in plain tile code. The compiler adds the producer warps, the pipeline across
// tiles, the multicast and the epilogue's overlap.
#include "matmul/parts.h"
#include "segments.h"

namespace kiln::kernels {
namespace {

// How many products of 8-bit floats the matrix unit sums before they move to float32.
constexpr int kPromotedTerms = 128;

tl::DotOptions dot_options(Arithmetic arithmetic, const Tile& sum) {
  if (arithmetic == Arithmetic::float32) {
    return {.acc = sum, .input_precision = tl::InputPrecision::ieee};
  }
  const bool is_promoted = arithmetic == Arithmetic::promoted;
  return {.acc = sum, .max_num_imprecise_acc = is_promoted ? kPromotedTerms : tl::kNeverPromote};
}

// Where a tile of c lies. Its rows end at `end`.
struct Place {
  Tile matrix, row, column, end;
};

// The BlockScales. It takes two parameters.
class Scales {
 public:
  Scales(Parameters& parameters, const Tile& m, const Tile& n, const Tile& k)
      : pointers_(parameters.take<2>()),
        rows_(m),
        columns_(tl::cdiv(n, BlockScales::kBlock)),
        depth_(tl::cdiv(k, BlockScales::kBlock)) {}

  // A column of factors for the product of two blocks, of the given matrices of a and b.
  Tile load(const Place& place, int block_m, const Tile& at, const Tile& of_a,
            const Tile& of_b) const {
    const auto& [a, b] = pointers_;
    const Tile step = at / BlockScales::kBlock;
    const Tile row = place.row + tl::arange(0, block_m)(all, none);
    const Tile column = place.column / BlockScales::kBlock;
    return tl::load(a + (of_a.to(tl::int64) * rows_ + row) * depth_ + step,
                    {.mask = (row < rows_) & (step < depth_)}) *
           tl::load(b + (of_b.to(tl::int64) * columns_ + column) * depth_ + step,
                    {.mask = step < depth_});
  }

 private:
  std::array<Tile, 2> pointers_;
  Tile rows_, columns_, depth_;
};

}  // namespace

// The tiles of c go in bands of rows that share b's blocks in L2.
void matmul_kernel(const MatmulConfig& config, const Epilogue& epilogue, Parameters& parameters) {
  const auto [a, a_stride, b, b_stride, c, c_stride, m, n, k] = parameters.take<9>();
  const int bm = config.block_m, bn = config.block_n, bk = config.block_k;
  const bool is_batched = config.form == MatmulForm::batched;
  // With two steps in an iteration, one is scaled while the other is multiplied, and their scales
  // are loaded early enough. A step past k multiplies zeros.
  const int steps = config.arithmetic == Arithmetic::scaled && config.is_persistent ? 2 : 1;
  const Splits splits(config, parameters, m, k, steps * bk);
  const Stack a_stack(parameters, is_batched);
  const Stack b_stack(parameters, config.form != MatmulForm::single);
  const Stack c_stack(parameters, is_batched);
  std::optional<Segments> groups;
  if (config.form == MatmulForm::grouped) groups.emplace(parameters, bm);
  std::optional<Scales> scales;
  if (config.arithmetic == Arithmetic::scaled) scales.emplace(parameters, m, n, k);

  const Blocks lhs(a, a_stride, m, k, bm, bk, config.a_transposed, a_stack);
  const Blocks rhs(b, b_stride, k, n, bk, bn, config.b_transposed, b_stack, config.reads_b_once);
  const Tile down = groups ? groups->blocks() : tl::cdiv(m, bm);
  const Tile across = tl::cdiv(n, bn);
  const auto place_of = [&](const Tile& tile) -> Place {
    const Tile within = is_batched ? tile % (down * across) : tile;
    const auto [i, j] =
        tl::swizzle2d(within / across, within % across, down, across, config.group_rows);
    if (!groups)
      return {is_batched ? tile / (down * across) : Tile(0), i * bm, j * bn, splits.rows()};
    const auto [group, row] = groups->block(i);
    return {group, groups->start(group) + row, j * bn, groups->start(group + 1)};
  };

  const Tile tiles = down * across * c_stack.count;
  const auto multiply = [&](const Tile& turn) {
    const Tile split = config.is_split ? turn / tiles : Tile(0);
    const Place place = place_of(turn - split * tiles);
    Tile sum = tl::zeros(config.is_swapped ? tl::Shape{bn, bm} : tl::Shape{bm, bn},
                         is_float(a.dtype()) ? tl::float32 : tl::int32);
    const auto add_step = [&](const Tile& at) {
      const Tile left = lhs.load(place.row, at, place.matrix);
      const Tile right = rhs.load(at, place.column, place.matrix);
      if (scales) {
        const Tile factors =
            scales->load(place, bm, at, a_stack.own(place.matrix), b_stack.own(place.matrix));
        sum += tl::dot(left, right, {.max_num_imprecise_acc = tl::kNeverPromote}) * factors;
      } else if (config.is_swapped) {
        sum = tl::dot(tl::trans(right), tl::trans(left), dot_options(config.arithmetic, sum));
      } else {
        sum = tl::dot(left, right, dot_options(config.arithmetic, sum));
      }
    };
    for (const Tile& at : tl::range(splits.first(split), splits.end(split), steps * bk)) {
      for (int step = 0; step < steps; ++step) add_step(at + step * bk);
    }
    if (config.is_swapped) sum = tl::trans(sum);
    if (!config.is_split) {
      sum = finish(epilogue, sum, place.row, place.column, parameters.rest(), place.matrix);
    }
    const int joined = config.joined_columns;
    const Blocks out(c, c_stride, place.end, n / joined, bm, bn / joined, config.c_transposed,
                     c_stack);
    out.store(splits.row(split) + place.row, place.column / joined, sum, place.matrix);
  };
  if (!config.is_persistent) {
    // Groups may have fewer blocks than were launched.
    if (groups) tl::return_if(tl::program_id(0) >= tiles);
    return multiply(tl::program_id(0));
  }
  for (const Tile& turn : tl::range(tl::program_id(0), tiles * splits.count, tl::num_programs(0),
                                    {.disallow_acc_multi_buffer = config.has_one_team})) {
    multiply(turn);
  }
}

void sum_splits_kernel(const MatmulConfig& config, const Epilogue& epilogue,
                       Parameters& parameters) {
  constexpr int kSplitsAtOnce = 8;
  const auto [parts, stride, rows_each, splits, c, c_stride, m, n] = parameters.take<8>();
  const int bm = config.block_m, bn = config.block_n;
  const Tile row = tl::program_id(0) / tl::cdiv(n, bn) * bm;
  const Tile column = tl::program_id(0) % tl::cdiv(n, bn) * bn;
  const Tile rows = (row + tl::arange(0, bm))(all, none);
  const Tile columns = (column + tl::arange(0, bn))(none, all);
  const Tile inside = (rows < m) & (columns < n);
  Tile sum = tl::zeros({bm, bn}, parts.dtype());
  for (const Tile& first : tl::range(0, splits, kSplitsAtOnce)) {
    for (int next = 0; next < kSplitsAtOnce; ++next) {
      const Tile split = first + next;
      sum += tl::load(parts + (split * rows_each + rows) * stride + columns,
                      {.mask = inside & (split < splits)});
    }
  }
  store_by_threads(config, c, c_stride, m, n, row, column,
                   finish(epilogue, sum, row, column, parameters.rest()));
}

}  // namespace kiln::kernels
