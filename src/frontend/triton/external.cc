// The author's own assembly and libraries, and what Triton's library writes as assembly.
#include <kiln/lang/external.h>
#include <kiln/lang/libdevice.h>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include "frontend/operands.h"
#include "frontend/triton/library/library.h"
#include "frontend/triton/ops.h"

namespace kiln::frontend::triton {
namespace {

using ir::OpKind;

std::vector<Operand> all_operands(Reading& op) {
  std::vector<Operand> operands;
  for (int index = 0; index < op.count(); ++index) operands.emplace_back(op.tile(index));
  return operands;
}

// A kernel that cannot start early has nothing to wait for, and to let the next one start is only
// an offer. Without them it also runs on the devices that lack them.
Reader on_dependent_launch(OpKind kind) {
  return [=](Reading& op) {
    if (op.trace.options().launch_pdl) op.builder.effect(kind, {});
  };
}

// Authors write these as assembly only to be sure of the fast instruction. Kiln's op is that same
// instruction on NVIDIA's chips, and has a meaning on every other device too.
std::optional<Tile> as_math(absl::string_view text, const Tile& x) {
  static constexpr std::pair<absl::string_view, Tile (*)(const Operand&)> kInstructions[] = {
      {"ex2.approx.ftz.f32", lang::exp2},        {"sqrt.approx.f32", lang::sqrt},
      {"rsqrt.approx.f32", lang::rsqrt},         {"lg2.approx.f32", libdevice::fast_log2f},
      {"sin.approx.f32", libdevice::fast_sinf},  {"cos.approx.f32", libdevice::fast_cosf},
      {"tanh.approx.f32", libdevice::fast_tanhf}};
  const std::vector<absl::string_view> words =
      absl::StrSplit(text, absl::ByAnyChar(" \t\r\n,;"), absl::SkipEmpty());
  for (const auto& [instruction, function] : kInstructions) {
    if (words == std::vector<absl::string_view>{instruction, "$0", "$1"}) return function(x);
  }
  return std::nullopt;
}

void read_assembly(Reading& op) {
  const std::string text = op.literal();
  const std::string constraints = op.text("constraints");
  const int pack = op.integer("packed_element");
  // Before it had ops for them, Triton wrote these with a result that nothing sets.
  for (const auto& [instruction, kind] : {std::pair("wait", OpKind::gdc_wait),
                                          {"launch_dependents", OpKind::gdc_launch_dependents}}) {
    if (text != absl::StrCat("griddepcontrol.", instruction, "; // dummy $0")) continue;
    on_dependent_launch(kind)(op);
    return op.give(placeholder(op.builder, op.result_type().tile()));
  }

  const std::vector<Type>& types = op.op.result_types;
  if (!require(!types.empty(), "it needs the types of its results")) return;
  std::vector<DType> dtypes;
  for (const Type& type : types) {
    dtypes.push_back(type.element.is_pointer ? DType::int64 : type.element.dtype);
  }
  if (op.count() == 1 && op.flag("pure") && pack == 1 && dtypes == std::vector{DType::float32}) {
    const Tile x = op.tile(0);
    const bool is_float = !x.type().is_pointer && x.dtype() == DType::float32;
    if (const auto result = is_float ? as_math(text, x) : std::nullopt) return op.give(*result);
  }
  const std::vector<Tile> results = lang::inline_asm_elementwise(
      text, constraints, all_operands(op), dtypes, op.flag("pure"), pack);
  for (size_t index = 0; index < types.size(); ++index) {
    ir::Value* result = value_of(op.trace, results[index]);
    op.give(bitcast_to(op.builder, result, types[index].element));
  }
}

void read_library_call(Reading& op) {
  const std::string symbol = op.text("symbol");
  const DType result = op.result_type().element.dtype;
  Tiles arguments;
  for (int index = 0; index < op.count(); ++index) arguments.push_back(op.tile(index));
  if (const std::optional<Tile> known = call_math_library(symbol, arguments)) {
    return op.give(known->to(result));
  }
  lang::ExternOverload overload{.symbol = symbol, .result = result};
  for (const Tile& argument : arguments) overload.arguments.push_back(argument.dtype());
  op.give(lang::extern_elementwise(op.text("libname", ""), op.text("libpath", ""), all_operands(op),
                                   {overload}, op.flag("pure")));
}

}  // namespace

OpRows external_ops() {
  return {
      {"tt.elementwise_inline_asm", at_least(0), read_assembly},
      {"tt.extern_elementwise", at_least(0), read_library_call},
      {"tt.grid_dependency_wait", 0, on_dependent_launch(OpKind::gdc_wait)},
      {"tt.grid_dependency_launch_dependents", 0,
       on_dependent_launch(OpKind::gdc_launch_dependents)},
  };
}

}  // namespace kiln::frontend::triton
