// Matrix products, in each of Triton's precisions.
#include <kiln/lang/arithmetic.h>
#include <kiln/lang/dot.h>

#include <vector>

#include "frontend/operands.h"
#include "frontend/triton/ops.h"
#include "ir/scaled_dot.h"

namespace kiln::frontend::triton {
namespace {

enum class InputPrecision : uint8_t { ieee, tf32, tf32x3, bf16x3, bf16x6 };

// The bfloat16 numbers that add up to `numbers`, the largest first.
std::vector<Tile> pieces_of(Tile numbers, int count) {
  std::vector<Tile> pieces;
  for (int piece = 0; piece < count; ++piece) {
    pieces.push_back(numbers.to(DType::bfloat16));
    numbers = numbers - pieces.back().to(DType::float32);
  }
  return pieces;
}

// Multiplies the pairs of pieces that matter, the smallest products first.
Tile product_of_pieces(const Tile& a, const Tile& b, const Tile& accumulator, int count) {
  const std::vector<Tile> left = pieces_of(a, count);
  const std::vector<Tile> right = pieces_of(b, count);
  Tile rests = lang::dot(left[count - 1], right[0]);
  for (int order = count - 1; order > 0; --order) {
    for (int piece = order == count - 1 ? 1 : 0; piece <= order; ++piece) {
      rests = lang::dot(left[order - piece], right[piece], {.acc = rests});
    }
  }
  // An infinity has no rest, and makes one NaN. A true NaN is in the main product too.
  rests = lang::where(rests == rests, rests, 0);  // NOLINT(misc-redundant-expression)
  return lang::dot(left[0], right[0], {.acc = rests}) + accumulator;
}

// Triton writes 0 for the chips that it never promotes on, and more than K for the others.
int imprecise_terms(Reading& op) {
  const ir::Type a = op.value(0)->type;
  if (!ir::is_float8(a.dtype()) || a.rank() == 0) return ir::kDefaultImpreciseTerms;
  const int terms = op.integer("maxNumImpreciseAcc", 0);
  return terms < 1 || terms > a.shape().back() ? ir::kNeverPromote : terms;
}

void read_dot(Reading& op) {
  using enum InputPrecision;
  constexpr Spelling<InputPrecision> kPrecisions[] = {
      {"ieee", ieee}, {"tf32", tf32}, {"tf32x3", tf32x3}, {"bf16x3", bf16x3}, {"bf16x6", bf16x6}};
  const InputPrecision asked = op.choose(op.text("inputPrecision", "ieee"), kPrecisions);
  const InputPrecision precision = op.value(0)->type.dtype() == DType::float32 ? asked : tf32;
  if (precision == tf32x3) {
    return op.give(lang::dot(op.tile(0), op.tile(1),
                             {.acc = op.tile(2), .input_precision = lang::InputPrecision::tf32x3}));
  }
  if (precision == bf16x3 || precision == bf16x6) {
    return op.give(
        product_of_pieces(op.tile(0), op.tile(1), op.tile(2), precision == bf16x3 ? 2 : 3));
  }
  // Kiln accumulates float16 in float32, and rounds once.
  const DType dtype = op.value(2)->type.dtype();
  ir::Value* sum = op.builder.cast(op.value(2), dtype == DType::float16 ? DType::float32 : dtype);
  const ir::DotAttr options{precision == ieee ? ir::Precision::ieee : ir::Precision::tf32,
                            imprecise_terms(op)};
  sum = op.builder.value(ir::OpKind::dot, {op.value(0), op.value(1), sum}, options);
  op.give(op.builder.cast(sum, dtype));
}

// Its operands are `a [scale s], b [scale t], accumulator`.
void read_scaled_dot(Reading& op) {
  using enum lang::ScaledFormat;
  constexpr Spelling<lang::ScaledFormat> kFormats[] = {
      {"e2m1", e2m1}, {"e4m3", e4m3}, {"e5m2", e5m2}, {"bf16", bf16}, {"fp16", fp16}};
  int next = 0;
  const auto take = [&] {
    return op.trace.tile(with_sign(op.builder, op.value(next++), Sign::is_unsigned));
  };
  const auto take_scales = [&] {
    return op.has_label(next, "scale") ? Operand(take()) : Operand();
  };
  const Tile a = take();
  const Operand a_scales = take_scales();
  const Tile b = take();
  const Operand b_scales = take_scales();
  const lang::ScaledFormat a_format = op.choose(op.text("lhs"), kFormats);
  const lang::ScaledFormat b_format = op.choose(op.text("rhs"), kFormats);
  const Tile product = lang::dot_scaled(a, a_scales, a_format, b, b_scales, b_format,
                                        {.acc = take(),
                                         .fast_math = op.flag("fastMath"),
                                         .lhs_k_pack = op.flag("lhs_k_pack", true),
                                         .rhs_k_pack = op.flag("rhs_k_pack", true)});
  if (a_format != fp16 && b_format != fp16) return op.give(product);
  // Beside a float16 operand, Triton's meaning is to scale and multiply in float16.
  op.give(ir::decode_scaled_dot(op.builder, *value_of(op.trace, product)->op, DType::float16));
}

}  // namespace

OpRows dot_ops() {
  return {
      {"tt.dot", 3, read_dot},
      {"tt.dot_scaled", {3, 5}, read_scaled_dot},
  };
}

}  // namespace kiln::frontend::triton
