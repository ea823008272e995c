// Launches a matmul's kernels.
#include "matmul/call.h"
#include "rows/activations.h"
#include "segments.h"

namespace kiln::kernels {
namespace {

constexpr const char* kName = "matmul";

// The parameters of a Stack. The copy engine takes no stride of zero.
template <class Array>
void add_stack(Arguments& arguments, const Matrix<Array>& matrix, const Extents& extents) {
  arguments.add_all(AnySize{extents.count},
                    extents.count > 1 ? matrix.batch_stride : matrix.stride);
}

// Neighbouring sums lie in one thread, so the pairs cost no exchange.
Epilogue then_gate(Epilogue epilogue, Activation activation) {
  return [epilogue = std::move(epilogue), activation](const ProductBlock& block) {
    const tl::Shape shape = block.sum.shape();
    const Tile columns = tl::broadcast_to(epilogue ? epilogue(block) : block.sum, shape);
    const auto [gates, values] =
        tl::split(tl::reshape(columns.to(tl::float32), {shape[0], shape[1] / 2, 2}));
    return activate(activation, gates) * values;
  };
}

const Matmul& plain_matmul() {
  static const Matmul matmul;
  return matmul;
}

}  // namespace

struct Matmul::State {
  using Kernels = KernelSet<MatmulConfig>;
  using Kernel = void (*)(const MatmulConfig&, const Epilogue&, Parameters&);

  // What a kernel takes besides c, the sizes and the extras.
  struct Launch {
    Kernels& kernels;
    MatmulPlan plan;
    int64_t programs;
    Arguments factors;
    Arguments more;
  };

  State(Epilogue epilogue, ExtraTypes extra_types, std::optional<Activation> gate)
      : epilogue(gate ? then_gate(std::move(epilogue), *gate) : std::move(epilogue)),
        extra_types(std::move(extra_types)),
        joined_columns(gate ? 2 : 1) {}

  Kernels::Body fused(Kernel kernel) const {
    return [this, kernel](const MatmulConfig& config, Parameters& parameters) {
      kernel(config, epilogue, parameters);
    };
  }

  // Checks the arrays and calls `multiply`. Programs write their tiles while others still read, so
  // a result that overlaps an input is made elsewhere and then copied.
  absl::Status write_apart(const Stream& stream, MatmulCall& call, Views inputs,
                           const ExtraValues& extras,
                           const std::function<absl::Status()>& multiply) const {
    const Matrix<Output> c = call.c;
    const bool sums_fit = c.data.dtype == tl::int32 && call.a.data.dtype == tl::int8;
    if (!epilogue && !is_float(c.data.dtype) && !sums_fit)
      return invalid(kName, "without an epilogue, c must hold floats, or int32 for int8");
    std::ranges::copy(views_of_extras(extra_types, extras), std::back_inserter(inputs));
    const Extents extents = call.extents_of_c();
    const View result = view_of("c", c, extents);
    if (absl::Status status = check_layouts(kName, inputs, {result}); !status.ok()) return status;
    if (std::ranges::none_of(inputs, [&](const View& input) { return overlap(input, result); }))
      return multiply();

    const absl::StatusOr<Temporary> apart =
        Temporary::make(stream, c.data.dtype, extents, c.transposed);
    if (!apart.ok()) return apart.status();
    call.c = apart->matrix;
    // Rows in no group keep their values.
    if (call.form == MatmulForm::grouped) {
      absl::Status status = copy_matrix(stream, {c.data, c.stride, c.transposed}, call.c, extents);
      if (!status.ok()) return status;
    }
    if (absl::Status status = multiply(); !status.ok()) return status;
    return copy_matrix(stream, apart->as_input(), c, extents);
  }

  absl::Status run(const Stream& stream, const MatmulCall& call, Launch launch,
                   const ExtraValues& extras) {
    MatmulConfig& config = launch.plan.config;
    const int splits = launch.plan.splits;
    config.is_split = splits > 1 && launch.programs > 0;
    config.joined_columns = config.is_split ? 1 : joined_columns;
    // How far an epilogue reads from a pointer is for the compiler to prove.
    const bool c_is_restrict = std::ranges::none_of(extra_types, &ParameterType::is_pointer);
    const auto add_result = [&](Arguments& arguments, const Matrix<Output>& out, bool is_restrict) {
      arguments.add(out.data, is_restrict);
      arguments.add(out.stride);
      // Along a contiguous axis, a size that is known to be even allows wider accesses.
      arguments.add({.dtype = tl::int32, .is_general = !call.a.transposed && !out.transposed},
                    call.m);
      arguments.add(call.n);
    };
    const auto multiply_into = [&](const Matrix<Output>& out, bool is_restrict) {
      config.c_transposed = out.transposed;
      Arguments& arguments = launch.factors;
      add_result(arguments, out, is_restrict);
      arguments.add(call.k);
      if (config.is_split) arguments.add(AnySize{splits});
      arguments.add_extras(launch.more.types, launch.more.values);
      arguments.add_extras(extra_types, extras);
      return launch.kernels.launch(stream, config, {launch.programs}, arguments);
    };
    if (!config.is_split) return multiply_into(call.c, c_is_restrict);

    const int rows_each = cdiv(call.m, config.block_m) * config.block_m;
    const DType dtype = is_float(call.a.data.dtype) ? tl::float32 : tl::int32;
    const absl::StatusOr<Temporary> parts =
        Temporary::make(stream, dtype, {rows_each * splits, call.n}, false);
    if (!parts.ok()) return parts.status();
    if (absl::Status status = multiply_into(parts->matrix, true); !status.ok()) return status;
    MatmulConfig small{{.starts_early = Chip::of(stream).overlaps_launches}, 4, 128};
    small.c_transposed = call.c.transposed;
    small.joined_columns = joined_columns;
    Arguments sum(parts->as_input().data, parts->matrix.stride, AnySize{rows_each},
                  AnySize{splits});
    add_result(sum, call.c, c_is_restrict);
    sum.add_extras(extra_types, extras);
    return sums.launch(stream, small, {count_tiles(small, call.m, call.n)}, sum);
  }

  absl::Status multiply_few_rows(const Stream& stream, const MatmulCall& call, MatmulConfig config,
                                 const ExtraValues& extras) {
    config.reads_b_early = config.starts_early && call.b.data.is_constant;
    Arguments more;
    if (const auto* norm = std::get_if<RmsNorm>(&call.options.prologue)) {
      config.normalizes = true;
      more.add_all(norm->weight, norm->epsilon);
    }
    if (const auto* gated = std::get_if<GatedActivation>(&call.options.prologue))
      config.gate = gated->activation;
    const Arguments factors(call.a.data, call.a.stride, call.b.data, call.b.stride);
    const int64_t programs = count_tiles(config, call.m, call.n);
    return run(stream, call, {few_rows, {config}, programs, factors, more}, extras);
  }

  absl::Status multiply(const Stream& stream, MatmulCall& call, const ExtraValues& extras) {
    const Chip chip = Chip::of(stream);
    if (const std::optional<MatmulConfig> config =
            choose_few_rows_config(chip, call.problem(chip))) {
      return multiply_few_rows(stream, call, *config, extras);
    }
    if (absl::Status status = call.run_prologue(stream); !status.ok()) return status;
    if (absl::Status status = call.prepare_operands(stream, chip); !status.ok()) return status;
    const MatmulProblem problem = call.problem(chip);
    const MatmulPlan plan = plan_matmul(chip, problem);
    const MatmulConfig& config = plan.config;
    Launch launch{tiled, plan, count_tiles(config, call.m, call.n) * call.count * plan.splits,
                  Arguments(call.a.data, call.a.stride, call.b.data, call.b.stride)};
    if (call.form == MatmulForm::batched) {
      add_stack(launch.more, call.a, call.extents_of_a());
      add_stack(launch.more, call.b, call.extents_of_b());
      add_stack(launch.more, call.c, call.extents_of_c());
    }
    absl::StatusOr<SegmentPlan> groups;
    if (call.form == MatmulForm::grouped) {
      groups = SegmentPlan::make(stream, call.starts, call.count, call.m, config.block_m);
      if (!groups.ok()) return groups.status();
      add_stack(launch.more, call.b, call.extents_of_b());
      groups->add_to(launch.more);
      launch.programs = int64_t{groups->most_blocks()} * cdiv(call.n, config.block_n);
    }
    if (config.arithmetic == Arithmetic::scaled) {
      launch.more.add_all(Input(call.options.scales.a), Input(call.options.scales.b));
    }
    if (plan.tiles_each > 0) {
      launch.programs = cdiv(launch.programs, plan.tiles_each);
    } else if (config.is_persistent) {
      launch.programs =
          std::min<int64_t>(launch.programs, cdiv(chip.multiprocessors, config.blocks));
    }
    return run(stream, call, std::move(launch), extras);
  }

  absl::Status check_and_multiply(const Stream& stream, MatmulCall call,
                                  const ExtraValues& extras) {
    call.joined_columns = joined_columns;
    if (const char* problem = call.problem_with_sizes()) return invalid(kName, problem);
    if (const char* problem = call.problem_with_dtypes()) return invalid(kName, problem);
    if (const char* problem = call.problem_with_prologue()) return invalid(kName, problem);
    return write_apart(stream, call, call.inputs(), extras,
                       [&] { return multiply(stream, call, extras); });
  }

  Epilogue epilogue;
  ExtraTypes extra_types;
  int joined_columns;
  Kernels tiled{"matmul", fused(matmul_kernel)};
  Kernels few_rows{"few_rows_matmul", fused(few_rows_kernel), Kernels::Wait::in_body};
  Kernels quantized{"quantized_matmul", fused(quantized_matmul_kernel)};
  Kernels sums{"sum_splits", fused(sum_splits_kernel)};
};

Matmul::Matmul(Epilogue epilogue, ExtraTypes extra_types, std::optional<Activation> gate)
    : state_(std::make_shared<State>(std::move(epilogue), std::move(extra_types), gate)) {}

absl::Status Matmul::operator()(const Stream& stream, Matrix<Input> a, Matrix<Input> b,
                                Matrix<Output> c, int m, int n, int k, const ExtraValues& extras,
                                const MatmulOptions& options) const {
  return state_->check_and_multiply(stream, {a, b, c, m, n, k, options}, extras);
}

absl::Status Matmul::batched(const Stream& stream, Matrix<Input> a, Matrix<Input> b,
                             Matrix<Output> c, int count, int m, int n, int k,
                             const ExtraValues& extras, const MatmulOptions& options) const {
  return state_->check_and_multiply(stream, {a, b, c, m, n, k, options, MatmulForm::batched, count},
                                    extras);
}

absl::Status Matmul::grouped(const Stream& stream, Matrix<Input> a, Matrix<Input> b,
                             Matrix<Output> c, const int32_t* starts, int count, int m, int n,
                             int k, const ExtraValues& extras, const MatmulOptions& options) const {
  // The copy engine starts a contiguous axis only at a multiple of 16 bytes.
  if (a.transposed || c.transposed) return invalid(kName, "in groups, only b can be transposed");
  return state_->check_and_multiply(
      stream, {a, b, c, m, n, k, options, MatmulForm::grouped, count, starts}, extras);
}

absl::Status Matmul::operator()(const Stream& stream, Matrix<Input> a, QuantizedMatrix b,
                                Matrix<Output> c, int m, int n, int k, const ExtraValues& extras,
                                const Prologue& prologue) const {
  constexpr int kWeightsInWord = 8;
  MatmulCall call{a, {}, c, m, n, k, {.prologue = prologue}};
  call.joined_columns = state_->joined_columns;
  if (const char* problem = call.problem_with_sizes()) return invalid(kName, problem);
  if (const char* problem = call.problem_with_prologue()) return invalid(kName, problem);
  if (k % QuantizedMatrix::kGroup != 0)
    return invalid(kName, "with 4-bit weights, k must be a multiple of 128");
  if (a.transposed) return invalid(kName, "with 4-bit weights, a cannot be transposed");
  if (!is_float16(a.data.dtype) || b.scales.dtype != a.data.dtype)
    return invalid(kName, "a and the scales must both hold float16, or both bfloat16");
  const Chip chip = Chip::of(stream);
  const MatmulPlan plan = plan_quantized_matmul(chip, call.problem(chip));
  const int64_t programs = count_tiles(plan.config, m, n) * plan.splits;
  const int64_t weights = int64_t{n} * k;
  Views inputs = call.views_of_a();
  inputs.push_back(View::dense("b.words", b.words, weights / kWeightsInWord));
  inputs.push_back(View::dense("b.scales", b.scales, weights / QuantizedMatrix::kGroup));
  return state_->write_apart(stream, call, inputs, extras, [&] {
    if (absl::Status status = call.run_prologue(stream); !status.ok()) return status;
    const Arguments factors(call.a.data, call.a.stride, Input(b.words), b.scales);
    return state_->run(stream, call, {state_->quantized, plan, programs, factors}, extras);
  });
}

absl::Status matmul(const Stream& stream, Matrix<Input> a, Matrix<Input> b, Matrix<Output> c, int m,
                    int n, int k, const MatmulOptions& options) {
  return plain_matmul()(stream, a, b, c, m, n, k, {}, options);
}

absl::Status matmul(const Stream& stream, Matrix<Input> a, QuantizedMatrix b, Matrix<Output> c,
                    int m, int n, int k) {
  return plain_matmul()(stream, a, b, c, m, n, k);
}

absl::Status batched_matmul(const Stream& stream, Matrix<Input> a, Matrix<Input> b,
                            Matrix<Output> c, int count, int m, int n, int k,
                            const MatmulOptions& options) {
  return plain_matmul().batched(stream, a, b, c, count, m, n, k, {}, options);
}

absl::Status grouped_matmul(const Stream& stream, Matrix<Input> a, Matrix<Input> b,
                            Matrix<Output> c, const int32_t* starts, int count, int m, int n, int k,
                            const MatmulOptions& options) {
  return plain_matmul().grouped(stream, a, b, c, starts, count, m, n, k, {}, options);
}

}  // namespace kiln::kernels
