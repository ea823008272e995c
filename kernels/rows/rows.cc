// Softmax, the norms and cross-entropy.
#include <kiln/kernels/rows.h>

#include "rows/row_blocks.h"

namespace kiln::kernels {
namespace {

void softmax_kernel(const RowsConfig& config, Parameters& parameters) {
  const Rows rows(config, parameters, -kInfinity);
  const auto [out] = parameters.take<1>();
  const auto [largest, total] = rows.largest_and_total();
  const Tile scale = 1 / total;
  rows.store(out, [&](const Chunk& chunk) { return shifted_exp(chunk.x, largest) * scale; });
}

void rms_norm_kernel(const RowsConfig& config, Parameters& parameters) {
  const Rows rows(config, parameters, 0);
  const auto [weight, out, epsilon] = parameters.take<3>();
  const Tile squares = rows.sum([](const Chunk& chunk) { return chunk.x * chunk.x; });
  const Tile scale = tl::rsqrt(squares / rows.width + epsilon);
  rows.store(out,
             [&](const Chunk& chunk) { return chunk.x * scale * chunk.load_for_columns(weight); });
}

void layer_norm_kernel(const RowsConfig& config, Parameters& parameters) {
  const Rows rows(config, parameters, 0);
  const auto [weight, bias, out, epsilon] = parameters.take<4>();
  const Tile mean = rows.sum([](const Chunk& chunk) { return chunk.x; }) / rows.width;
  const Tile squares = rows.sum([&](const Chunk& chunk) {
    return tl::where(chunk.inside, (chunk.x - mean) * (chunk.x - mean), 0);
  });
  const Tile scale = tl::rsqrt(squares / rows.width + epsilon);
  rows.store(out, [&](const Chunk& chunk) {
    return (chunk.x - mean) * scale * chunk.load_for_columns(weight) + chunk.load_for_columns(bias);
  });
}

void cross_entropy_kernel(const RowsConfig& config, Parameters& parameters) {
  const Rows rows(config, parameters, -kInfinity);
  const auto [targets, loss, gradient, ignored] = parameters.take<4>();
  const Tile given = tl::load(targets + rows.row, {.mask = rows.exists}).to(tl::int64);
  const Tile counts = rows.exists & (given >= 0) & (given < rows.width) & (given != ignored);
  const Tile otherwise = tl::where(given == ignored, 0.0F, kNan);
  const Tile target = tl::where(counts, given.to(tl::int32), -1);
  const Tile chosen = rows.pick(target, counts);
  const auto [largest, total] = rows.largest_and_total();
  tl::store(loss + rows.row, tl::where(counts, largest - chosen + tl::log(total), otherwise),
            {.mask = rows.exists});
  if (!config.writes_rows) return;
  const Tile scale = 1 / total;
  rows.store(gradient, [&](const Chunk& chunk) {
    const Tile share = tl::where(counts, shifted_exp(chunk.x, largest) * scale, otherwise);
    return tl::where(chunk.column == target, share - 1, share);
  });
}

// One call's arrays. The first input is the matrix.
struct RowsCall {
  const char* name;
  int rows, columns;
  Views inputs, outputs;
  RowsWork work = RowsWork::maps;
};

// `values` are the kernel's parameters after the matrix and its sizes.
template <auto Kernel, class... Values>
absl::Status launch(const Stream& stream, const RowsCall& call, const Values&... values) {
  if (call.rows < 0 || call.columns < 0) return invalid(call.name, "a size is negative");
  if (absl::Status status = check_views(call.name, call.inputs, call.outputs); !status.ok())
    return status;

  static KernelSet<RowsConfig> kernels(call.name, Kernel);
  const Input x = call.inputs.front().data;
  const Chip chip = Chip::of(stream);
  RowsConfig config = choose_rows_config(chip, std::max(call.columns, 1), x.dtype, call.work);
  config.writes_rows = call.work != RowsWork::reduces;
  config.starts_early = chip.starts_early(call.rows);
  return kernels.launch(stream, config, {cdiv(call.rows, config.rows)},
                        Arguments(x, AnySize{call.rows}, call.columns, values...));
}

}  // namespace

absl::Status softmax(const Stream& stream, Input x, Output out, int rows, int columns) {
  const char* const name = "softmax";
  if (!are_floats({x, out})) return invalid(name, "x and out must hold floats");
  const RowsCall call{name,
                      rows,
                      columns,
                      {view_of_rows("x", x, rows, columns)},
                      {view_of_rows("out", out, rows, columns)}};
  return launch<softmax_kernel>(stream, call, out);
}

absl::Status rms_norm(const Stream& stream, Input x, Input weight, Output out, int rows,
                      int columns, float epsilon) {
  const char* const name = "rms_norm";
  if (!are_floats({x, weight, out})) return invalid(name, "x, weight and out must hold floats");
  const RowsCall call{
      name,
      rows,
      columns,
      {view_of_rows("x", x, rows, columns), view_of_rows("weight", weight, 1, columns)},
      {view_of_rows("out", out, rows, columns)},
      RowsWork::weighs};
  return launch<rms_norm_kernel>(stream, call, weight, out, epsilon);
}

absl::Status layer_norm(const Stream& stream, Input x, Input weight, Input bias, Output out,
                        int rows, int columns, float epsilon) {
  const char* const name = "layer_norm";
  if (!are_floats({x, weight, bias, out}))
    return invalid(name, "x, weight, bias and out must hold floats");
  const RowsCall call{
      name,
      rows,
      columns,
      {view_of_rows("x", x, rows, columns), view_of_rows("weight", weight, 1, columns),
       view_of_rows("bias", bias, 1, columns)},
      {view_of_rows("out", out, rows, columns)},
      RowsWork::weighs};
  return launch<layer_norm_kernel>(stream, call, weight, bias, out, epsilon);
}

absl::Status cross_entropy(const Stream& stream, Input logits, Input targets, Output loss,
                           Output gradient, int rows, int columns, int64_t ignore_index) {
  const char* const name = "cross_entropy";
  if (!are_floats({logits, loss, gradient}))
    return invalid(name, "logits, loss and gradient must hold floats");
  if (is_float(targets.dtype)) return invalid(name, "targets must hold integers");
  RowsCall call{
      name,
      rows,
      columns,
      {view_of_rows("logits", logits, rows, columns), view_of_rows("targets", targets, rows, 1)},
      {view_of_rows("loss", loss, rows, 1)}};
  call.work = gradient.address ? RowsWork::maps : RowsWork::reduces;
  if (gradient.address) call.outputs.push_back(view_of_rows("gradient", gradient, rows, columns));
  return launch<cross_entropy_kernel>(stream, call, targets, loss, gradient, ignore_index);
}

}  // namespace kiln::kernels
