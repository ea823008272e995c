// MFMA and WMMA in their dense, single-block forms. The layouts are those of AMD's Matrix
// Instruction Calculator and, for gfx950 and gfx1250, of mma_exec.h in its emulator, rocjitsu.
//
// All have one pattern. Results are square, and a wave is cut into groups of as many lanes as a
// side. A lane's place in its group gives its row of A and its column of B and D. Along the other
// axis, the groups take turns to hold a run of consecutive elements.
#include "sim/machine/amd/matrix_cores.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include "sim/machine/amd/families.h"
#include "status_macros.h"

namespace kiln::sim::amd {
namespace {

constexpr ElementType kF64{64, &kDouble};
constexpr ElementType kF32{32, &kFloat};
constexpr ElementType kXf32{32, &kTensorFloat};
constexpr ElementType kF16{16, &kHalf};
constexpr ElementType kBf16{16, &kBfloat};
constexpr ElementType kF8{8, &kE4m3};  // stands for all four pairs of fp8 and bf8
constexpr ElementType kI32{32};
constexpr ElementType kI8{8};

// In place of a run: every group holds all of K.
constexpr int kReplicated = 0;

struct Form {
  const char* name;
  Generations generations;
  int side;
  int k;
  ElementType operand;
  ElementType accumulator;
  int operand_run;
  int accumulator_run;
};

constexpr Form kForms[] = {
    {"mfma.f64.16x16x4f64", kGfx9, 16, 4, kF64, kF64, 1, 1},
    {"mfma.f32.16x16x4f32", kGfx9, 16, 4, kF32, kF32, 1, 4},
    {"mfma.f32.32x32x2f32", kGfx9, 32, 2, kF32, kF32, 1, 4},
    {"mfma.f32.16x16x8.xf32", kGfx942, 16, 8, kXf32, kF32, 2, 4},
    {"mfma.f32.32x32x4.xf32", kGfx942, 32, 4, kXf32, kF32, 2, 4},
    {"mfma.f32.16x16x16f16", kGfx9, 16, 16, kF16, kF32, 4, 4},
    {"mfma.f32.32x32x8f16", kGfx9, 32, 8, kF16, kF32, 4, 4},
    {"mfma.f32.16x16x16bf16.1k", kGfx9, 16, 16, kBf16, kF32, 4, 4},
    {"mfma.f32.32x32x8bf16.1k", kGfx9, 32, 8, kBf16, kF32, 4, 4},
    {"mfma.i32.16x16x16i8", kGfx90a, 16, 16, kI8, kI32, 4, 4},
    {"mfma.i32.32x32x8i8", kGfx90a, 32, 8, kI8, kI32, 4, 4},
    {"mfma.i32.16x16x32.i8", kGfx942 | kGfx950, 16, 32, kI8, kI32, 8, 4},
    {"mfma.i32.32x32x16.i8", kGfx942 | kGfx950, 32, 16, kI8, kI32, 8, 4},
    {"mfma.f32.16x16x32.fp8.fp8", kGfx942 | kGfx950, 16, 32, kF8, kF32, 8, 4},
    {"mfma.f32.32x32x16.fp8.fp8", kGfx942 | kGfx950, 32, 16, kF8, kF32, 8, 4},
    {"mfma.f32.16x16x32.f16", kGfx950, 16, 32, kF16, kF32, 8, 4},
    {"mfma.f32.32x32x16.f16", kGfx950, 32, 16, kF16, kF32, 8, 4},
    {"mfma.f32.16x16x32.bf16", kGfx950, 16, 32, kBf16, kF32, 8, 4},
    {"mfma.f32.32x32x16.bf16", kGfx950, 32, 16, kBf16, kF32, 8, 4},
    {"mfma.i32.16x16x64.i8", kGfx950, 16, 64, kI8, kI32, 16, 4},
    {"mfma.i32.32x32x32.i8", kGfx950, 32, 32, kI8, kI32, 16, 4},

    {"wmma.f32.16x16x16.f16", kGfx11, 16, 16, kF16, kF32, kReplicated, 1},
    {"wmma.f32.16x16x16.bf16", kGfx11, 16, 16, kBf16, kF32, kReplicated, 1},
    {"wmma.f16.16x16x16.f16", kGfx11, 16, 16, kF16, kF16, kReplicated, 1},
    {"wmma.bf16.16x16x16.bf16", kGfx11, 16, 16, kBf16, kBf16, kReplicated, 1},
    {"wmma.i32.16x16x16.iu8", kGfx11, 16, 16, kI8, kI32, kReplicated, 1},

    {"wmma.f32.16x16x16.f16", kGfx12, 16, 16, kF16, kF32, 4, 8},
    {"wmma.f32.16x16x16.bf16", kGfx12, 16, 16, kBf16, kF32, 4, 8},
    {"wmma.f16.16x16x16.f16", kGfx12, 16, 16, kF16, kF16, 4, 8},
    {"wmma.bf16.16x16x16.bf16", kGfx12, 16, 16, kBf16, kBf16, 4, 8},
    {"wmma.i32.16x16x16.iu8", kGfx12, 16, 16, kI8, kI32, 8, 8},
    {"wmma.f32.16x16x16.fp8.fp8", kGfx12, 16, 16, kF8, kF32, 8, 8},

    {"wmma.f32.16x16x4.f32", kGfx1250, 16, 4, kF32, kF32, 2, 8},
    {"wmma.f32.16x16x32.f16", kGfx1250, 16, 32, kF16, kF32, 8, 8},
    {"wmma.f32.16x16x32.bf16", kGfx1250, 16, 32, kBf16, kF32, 8, 8},
    {"wmma.f16.16x16x32.f16", kGfx1250, 16, 32, kF16, kF16, 8, 8},
    {"wmma.bf16.16x16x32.bf16", kGfx1250, 16, 32, kBf16, kBf16, 8, 8},
    {"wmma.i32.16x16x64.iu8", kGfx1250, 16, 64, kI8, kI32, 16, 8},
    {"wmma.f32.16x16x64.fp8.fp8", kGfx1250, 16, 64, kF8, kF32, 16, 8},
    {"wmma.f16.16x16x64.fp8.fp8", kGfx1250, 16, 64, kF8, kF16, 16, 8},
};

int register_bits(const ElementType& type) { return std::max(type.bits, 32); }

// A fragment whose rows go across the lanes of a group.
Fragment make_fragment(const Chip& chip, const ElementType& type, int side, int columns, int run,
                       int elements_per_register) {
  const int groups = chip.lanes / side;
  const int elements = run == kReplicated ? columns : columns / groups;
  return {.rows = side,
          .columns = columns,
          .type = type,
          .registers = elements / elements_per_register,
          .elements_per_register = elements_per_register,
          .layout = [=](int lane, int index) {
            if (run == kReplicated) return Coordinate{lane % side, index};
            return Coordinate{lane % side,
                              (index / run * groups + lane / side) * run + index % run};
          }};
}

MatrixOperands make_operands(const Chip& chip, const Form& form) {
  const Fragment operand = make_fragment(chip, form.operand, form.side, form.k, form.operand_run,
                                         register_bits(form.operand) / form.operand.bits);
  // gfx11 gives each 16-bit result the low half of a register of its own.
  const int packing =
      is_one_of(chip, kGfx11) ? 1 : register_bits(form.accumulator) / form.accumulator.bits;
  Fragment accumulator =
      make_fragment(chip, form.accumulator, form.side, form.side, form.accumulator_run, packing);
  accumulator.layout = [transposed = accumulator.layout](int lane, int index) {
    const Coordinate at = transposed(lane, index);
    return Coordinate{.row = at.column, .column = at.row};
  };
  return {operand, operand, accumulator};
}

absl::Status decode_multiply(Builder& builder, const Call& call) {
  KILN_ASSIGN_OR_RETURN(
      MatrixOperands operands,
      find_matrix_operands(builder.chip(), absl::StripPrefix(call.name, "amdgcn.")));
  // A, B and C are the first three wide arguments. The others are constant modifiers.
  const std::array<const Fragment*, 3> fragments = {&operands.a, &operands.b,
                                                    &operands.accumulator};
  size_t found = 0;
  Registers inputs;
  std::vector<uint64_t> modifiers;
  for (const Value& argument : call.arguments) {
    if (found == fragments.size() || argument.bits() < 32) {
      KILN_ASSIGN_OR_RETURN(modifiers.emplace_back(), builder.immediate(argument.scalar()));
      continue;
    }
    const Fragment& fragment = *fragments[found++];
    if (argument.bits() != fragment.registers * register_bits(fragment.type)) {
      return chip_lacks(builder.chip(), "llvm." + call.name + " with operands of these sizes");
    }
    const Registers registers = builder.repacked(argument, register_bits(fragment.type));
    inputs.insert(inputs.end(), registers.begin(), registers.end());
  }
  if (absl::EndsWith(call.name, "iu8")) {
    operands.a.type.is_signed = std::exchange(modifiers[0], 0) != 0;
    operands.b.type.is_signed = std::exchange(modifiers[1], 0) != 0;
    operands.accumulator.type.saturates = std::exchange(modifiers.back(), 0) != 0;
  }
  if (found != fragments.size() || std::ranges::any_of(modifiers, std::identity())) {
    return not_modelled("llvm." + call.name + " with modifiers that are not zero");
  }
  const Value result{builder.fresh(operands.accumulator.registers),
                     {.bits = register_bits(operands.accumulator.type)}};
  emit_matrix_multiply(builder, result.registers, inputs, operands.a, operands.b,
                       operands.accumulator);
  builder.emit_repack(call.results[0], result);
  return absl::OkStatus();
}

// The scaled forms: 16x16x128, with an E8M0 scale for each 32 elements along K.
constexpr int kScaledSide = 16;
constexpr int kScaledK = 128;
constexpr int kScaleBlock = 32;

// Which of a call's arguments describe one operand.
struct ScaledPlaces {
  int data;
  int format;
  int scales;
};

struct ScaledOperand {
  Fragment fragment;
  bool scales_span_lanes;

  // The scales are the input after the fragment's.
  Matrix gather(Step& step, size_t first_input) const {
    constexpr double kE2m1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
    Matrix matrix = fragment.gather(step, first_input);
    const uint64_t* scales = step.input(first_input + fragment.registers);
    for (int row = 0; row < kScaledSide; ++row) {
      for (int k = 0; k < kScaledK; ++k) {
        double& value = matrix[{row, k}];
        if (fragment.type.format == nullptr) {
          const int nibble = static_cast<int>(value);
          value = nibble < 8 ? kE2m1[nibble] : -kE2m1[nibble - 8];
        }
        const int block = k / kScaleBlock;
        const uint64_t scale = scales_span_lanes
                                   ? bit_field(scales[row + kScaledSide * block], 0, 8)
                                   : bit_field(scales[row], 8 * block, 8);
        value = scale == 0xff ? NAN : std::ldexp(value, static_cast<int>(scale) - 127);
      }
    }
    return matrix;
  }
};

absl::StatusOr<ScaledOperand> decode_scaled_operand(Builder& builder, const Call& call,
                                                    const ScaledPlaces& places, Registers& inputs) {
  constexpr uint64_t kBf8Format = 1;
  constexpr uint64_t kFp4Format = 4;
  constexpr int kRunBits = 128;
  const Chip& chip = builder.chip();
  KILN_ASSIGN_OR_RETURN(const uint64_t format, builder.immediate(call.argument(places.format)));
  if (format > kBf8Format && format != kFp4Format) return not_modelled("6-bit floats");
  const ElementType type = format == kFp4Format
                               ? ElementType{.bits = 4, .is_signed = false}
                               : ElementType{8, &eight_bit_format(chip, format == kBf8Format)};
  const Fragment fragment =
      make_fragment(chip, type, kScaledSide, kScaledK, kRunBits / type.bits, 32 / type.bits);
  const Registers registers = builder.repacked(call.arguments[places.data], 32);
  if (std::ssize(registers) < fragment.registers) {
    return chip_lacks(chip, "llvm." + call.name + " with operands of these sizes");
  }
  inputs.insert(inputs.end(), registers.begin(), registers.begin() + fragment.registers);
  inputs.push_back(call.argument(places.scales));
  return ScaledOperand{fragment, is_one_of(chip, kGfx9)};
}

absl::Status decode_scaled(Builder& builder, const Call& call) {
  const bool is_mfma = is_one_of(builder.chip(), kGfx9);
  for (int modifier : is_mfma ? std::vector{5, 7} : std::vector{4, 6, 7, 9, 10, 12, 13}) {
    if (builder.constant_value(call.argument(modifier)) == 0) continue;
    return not_modelled("llvm." + call.name + " with modifiers that are not zero");
  }
  const Form form{.side = kScaledSide,
                  .k = kScaledK,
                  .operand = kF8,
                  .accumulator = kF32,
                  .operand_run = 16,
                  .accumulator_run = is_mfma ? 4 : 8};
  const Fragment sum = make_operands(builder.chip(), form).accumulator;
  Registers inputs = call.arguments[is_mfma ? 2 : 5].registers;
  const ScaledPlaces a_places = is_mfma ? ScaledPlaces{0, 3, 6} : ScaledPlaces{1, 0, 8};
  const ScaledPlaces b_places = is_mfma ? ScaledPlaces{1, 4, 8} : ScaledPlaces{3, 2, 11};
  KILN_ASSIGN_OR_RETURN(const ScaledOperand a,
                        decode_scaled_operand(builder, call, a_places, inputs));
  const size_t b_input = inputs.size();
  KILN_ASSIGN_OR_RETURN(const ScaledOperand b,
                        decode_scaled_operand(builder, call, b_places, inputs));
  builder.emit(call.results[0].registers, inputs, [=](Step& step) {
    if (!step.converge_warp()) return;
    Matrix result = sum.gather(step, 0);
    const Matrix left = a.gather(step, sum.registers);
    result.add_product(left, b.gather(step, b_input));
    sum.scatter(step, result);
  });
  return absl::OkStatus();
}

constexpr Intrinsic kIntrinsics[] = {
    {"mfma.scale.f32.16x16x128.f8f6f4", decode_scaled, kGfx950},
    {"wmma.scale.f32.16x16x128.f8f6f4", decode_scaled, kGfx1250},
    {"mfma.", decode_multiply, kGfx9},
    {"wmma.", decode_multiply, kWave32},
};

}  // namespace

Family matrix_intrinsics() { return kIntrinsics; }

absl::StatusOr<MatrixOperands> find_matrix_operands(const Chip& chip, absl::string_view name) {
  const std::string row_name = absl::StrReplaceAll(name, {{"bf8", "fp8"}});
  for (const Form& form : kForms) {
    if (row_name != form.name || !is_one_of(chip, form.generations)) continue;
    MatrixOperands operands = make_operands(chip, form);
    if (form.operand.format == kF8.format) {
      operands.a.type.format = &eight_bit_format(chip, absl::StrContains(name, ".bf8."));
      operands.b.type.format = &eight_bit_format(chip, absl::EndsWith(name, ".bf8"));
    }
    return operands;
  }
  const std::string intrinsic = absl::StrCat("llvm.amdgcn.", name);
  return find_row(kForms, row_name) != nullptr ? chip_lacks(chip, intrinsic)
                                               : not_modelled(intrinsic);
}

}  // namespace kiln::sim::amd
