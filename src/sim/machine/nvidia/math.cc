// NVVM's arithmetic intrinsics, which libdevice is made of. Each is decoded as the PTX instruction
// that it stands for: llvm.nvvm.fma.rz.ftz.f is fma.rz.ftz.f32.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "sim/machine/nvidia/families.h"
#include "sim/machine/step.h"

namespace kiln::sim::nvidia {
namespace {

struct Spelling {
  const char* name;  // the first part of the intrinsic's name
  const char* opcode;
};

// Their PTX type is that of the result.
constexpr Spelling kFloatOperations[] = {
    {"add", "add"},   {"mul", "mul"},     {"fma", "fma"},  {"div", "div"},  {"rcp", "rcp"},
    {"sqrt", "sqrt"}, {"rsqrt", "rsqrt"}, {"ex2", "ex2"},  {"lg2", "lg2"},  {"sin", "sin"},
    {"cos", "cos"},   {"tanh", "tanh"},   {"fmin", "min"}, {"fmax", "max"}, {"fabs", "abs"},
};

// They have that type twice.
constexpr Spelling kRoundings[] = {{"floor", "cvt.rmi"},
                                   {"ceil", "cvt.rpi"},
                                   {"trunc", "cvt.rzi"},
                                   {"round", "cvt.rni"},
                                   {"saturate", "cvt.sat"}};

// The types in the names of conversions such as llvm.nvvm.f2ull.rz.
constexpr Spelling kTypeNames[] = {
    {"f", "f32"},   {"ff", "f32"},    {"d", "f64"},       {"i", "s32"},
    {"ui", "u32"},  {"ll", "s64"},    {"ull", "u64"},     {"tf32", "tf32"},
    {"f16", "f16"}, {"bf16", "bf16"}, {"f16x2", "f16x2"}, {"bf16x2", "bf16x2"},
};

// By their whole name.
constexpr Spelling kIntegerOperations[] = {
    {"mulhi.i", "mul.hi.s32"},   {"mulhi.ui", "mul.hi.u32"}, {"mulhi.ll", "mul.hi.s64"},
    {"mulhi.ull", "mul.hi.u64"}, {"prmt", "prmt.b32"},       {"fns", "fns.b32"},
};

const char* type_name(const ScalarType& type) {
  if (type.format == &kBfloat) return "bf16";
  if (type.bits == 16) return "f16";
  return type.bits == 32 ? "f32" : "f64";
}

std::optional<std::string> find_opcode(absl::string_view name, const Value& result) {
  if (const Spelling* row = find_row(kIntegerOperations, name)) return row->opcode;
  std::vector<std::string> parts = absl::StrSplit(name, '.');
  const std::string head = parts.front();
  // The old intrinsics end in their type; the others' suffix has already been dropped.
  if (parts.back() == "f" || parts.back() == "d") parts.pop_back();
  if (parts.empty()) return std::nullopt;
  parts.front().clear();
  const std::string modifiers = absl::StrJoin(parts, ".");
  const char* type = type_name(result.type);
  if (const Spelling* row = find_row(kFloatOperations, head)) {
    return absl::StrCat(row->opcode, modifiers, ".", type, result.registers.size() > 1 ? "x2" : "");
  }
  if (const Spelling* row = find_row(kRoundings, head)) {
    return absl::StrCat(row->opcode, modifiers, ".", type, ".", type);
  }

  const std::pair<std::string, std::string> ends = absl::StrSplit(head, absl::MaxSplits('2', 1));
  const Spelling* from = find_row(kTypeNames, ends.first);
  const Spelling* to = find_row(kTypeNames, ends.second);
  if (from == nullptr || to == nullptr || parts.size() < 2) return std::nullopt;
  if (to->opcode[0] == 's' || to->opcode[0] == 'u') parts[1] += "i";
  return absl::StrCat("cvt", absl::StrJoin(parts, "."), ".", to->opcode, ".", from->opcode);
}

}  // namespace

Decoded decode_math_intrinsic(Builder& builder, const Call& call) {
  const absl::string_view name = absl::StripPrefix(call.name, "nvvm.");
  if (call.results.size() != 1 || call.results[0].bits() > 64) return std::nullopt;
  if (name == "lohi.i2d") {
    builder.emit_repack(call.results[0], {flatten(call.arguments), {.bits = 32}});
    return absl::OkStatus();
  }
  if (name == "d2i.lo" || name == "d2i.hi") {
    builder.emit_copy({call.result()}, {builder.repacked(call.arguments[0], 32)[name == "d2i.hi"]});
    return absl::OkStatus();
  }

  const Value& result = call.results[0];
  const std::optional<std::string> opcode = find_opcode(name, result);
  if (!opcode) return std::nullopt;
  const bool is_packed = result.registers.size() > 1;
  const Register output = is_packed ? builder.fresh() : result.scalar();
  Statement statement{.opcode = *opcode,
                      .operands = {{.registers = {output}, .bits = result.bits()}}};
  for (const Value& argument : call.arguments) {
    statement.operands.push_back({.registers = builder.repacked(argument, argument.bits())});
  }
  absl::Status status = decode_statement(builder, statement);
  if (is_packed) builder.emit_repack(result, {{output}, {.bits = result.bits()}});
  return status;
}

}  // namespace kiln::sim::nvidia
