// Encodes the descriptors that tcgen05 takes. Tables are those of the PTX ISA, version 9.1.
#include <kiln/blackwell.h>
#include <kiln/lang/arithmetic.h>

#include "frontend/explicit/access.h"

namespace kiln::ptx {
namespace {

using namespace frontend;
using enum DType;

bool is_block_scaled(MmaKind kind) { return kind >= MmaKind::mxf8f6f4; }

struct TypeCode {
  MmaKind kind;
  MmaType type;
  uint32_t code;
};

// Tables 42 to 44. The other block-scaled kinds have the codes of the first with their types.
constexpr TypeCode kTypeCodes[] = {
    {MmaKind::f16, MmaType::f16, 0},     {MmaKind::f16, MmaType::bf16, 1},
    {MmaKind::tf32, MmaType::tf32, 2},   {MmaKind::f8f6f4, MmaType::e4m3, 0},
    {MmaKind::f8f6f4, MmaType::e5m2, 1}, {MmaKind::f8f6f4, MmaType::e2m3, 3},
    {MmaKind::f8f6f4, MmaType::e3m2, 4}, {MmaKind::f8f6f4, MmaType::e2m1, 5},
    {MmaKind::i8, MmaType::u8, 0},       {MmaKind::i8, MmaType::s8, 1},
    {MmaKind::mxf4, MmaType::e2m1, 1},
};

std::optional<uint32_t> type_code(MmaKind kind, MmaType type) {
  if (kind == MmaKind::mxf8f6f4) kind = MmaKind::f8f6f4;
  if (kind == MmaKind::mxf4nvf4) kind = MmaKind::mxf4;
  for (const TypeCode& row : kTypeCodes) {
    if (row.kind == kind && row.type == type) return row.code;
  }
  return std::nullopt;
}

// What is wrong whatever the .cta_group, or null.
const char* find_problem(const MmaDescription& form, bool scaled) {
  const bool is_integer = form.kind == MmaKind::i8;
  if (is_block_scaled(form.kind) != scaled) return "this kind has the other form of descriptor";
  if (!type_code(form.kind, form.a) || !type_code(form.kind, form.b) ||
      (form.kind == MmaKind::f16 && form.a != form.b)) {
    return "this kind does not multiply these types";
  }
  const bool has_half_sums = form.a == MmaType::f16 || form.kind == MmaKind::f8f6f4;
  if (form.d != (is_integer ? int32 : float32) && !(form.d == float16 && has_half_sums)) {
    return "these types cannot be summed in that dtype";
  }
  if (form.m != 128 && form.m != 256 && (scaled || form.m != 64)) {
    return "M must be 128 or 256, or without scales 64";
  }
  if (form.n < 8 || form.n > 256 || form.n % 8 != 0) return "N must be a multiple of 8 up to 256";
  const auto is_narrow = [](MmaType type) {
    return type == MmaType::e2m3 || type == MmaType::e3m2 || type == MmaType::e2m1;
  };
  if ((form.trans_a && is_narrow(form.a)) || (form.trans_b && is_narrow(form.b))) {
    return "an operand of fewer than 8 bits cannot be transposed";
  }
  if (is_integer ? form.neg_a || form.neg_b : form.saturate) {
    return "only floats are negated, and only integers saturate";
  }
  const int last_selector = form.sparse && form.kind <= MmaKind::tf32 ? 3 : 0;
  if (form.sparsity_selector < 0 || form.sparsity_selector > last_selector) {
    return "only sparse f16 and tf32 have a selector, from 0 to 3";
  }
  if (form.ue4m3_scales && form.kind != MmaKind::mxf4nvf4) return "only mxf4nvf4 has ue4m3 scales";
  return nullptr;
}

Tile encode(const char* name, const MmaDescription& form, bool scaled, SourceLine line) {
  const Call call(name, line);
  if (const char* problem = find_problem(form, scaled)) {
    fail(name, line, problem);
    return {};
  }
  uint32_t sum_code = form.d == float16 ? 0 : 1;
  if (form.d == int32) sum_code = 2;
  const std::pair<int, uint32_t> fields[] = {{0, form.sparsity_selector},
                                             {2, form.sparse},
                                             {3, form.saturate},
                                             {4, scaled ? 0 : sum_code},
                                             {7, type_code(form.kind, form.a).value_or(0)},
                                             {10, type_code(form.kind, form.b).value_or(0)},
                                             {13, form.neg_a},
                                             {14, form.neg_b},
                                             {15, form.trans_a},
                                             {16, form.trans_b},
                                             {17, form.n / 8},
                                             {23, scaled && !form.ue4m3_scales},
                                             {24, form.m / 16}};
  uint32_t bits = 0;
  for (const auto& [first_bit, value] : fields) bits |= value << first_bit;
  return lang::cast(bits, uint32);
}

}  // namespace

Tile tcgen05_encode_instr_descriptor(const MmaDescription& description, SourceLine line) {
  return encode("tcgen05_encode_instr_descriptor", description, /*scaled=*/false, line);
}

Tile tcgen05_encode_instr_descriptor_block_scaled(const MmaDescription& description,
                                                  SourceLine line) {
  return encode("tcgen05_encode_instr_descriptor_block_scaled", description, /*scaled=*/true, line);
}

// Table 40: wgmma's descriptor with a version at bit 46, and one more bit for the swizzle.
Tile tcgen05_encode_matrix_descriptor(const Operand& address, const Operand& leading_offset,
                                      const Operand& stride_offset, Swizzle swizzle,
                                      bool atoms_of_32_bytes) {
  constexpr const char* kName = "tcgen05_encode_matrix_descriptor";
  const Call call(kName, line_of(address));
  uint64_t bits = uint64_t{1} << 46;
  if (atoms_of_32_bytes) {
    if (swizzle != Swizzle::bytes128) {
      fail(kName, line_of(address), "atoms of 32 bytes need the swizzle of 128");
    }
    swizzle = Swizzle::none;
    bits |= uint64_t{1} << 61;
  }
  return wgmma_encode_matrix_descriptor(address, leading_offset, stride_offset, swizzle) | bits;
}

}  // namespace kiln::ptx

namespace kiln::cuda {

// Table 43 has the two IDs at bits 4 and 29.
lang::Tile runtime_instr_desc(const lang::Operand& descriptor, const lang::Operand& scale_id) {
  const frontend::Call call("runtime_instr_desc", frontend::line_of(descriptor));
  constexpr uint32_t kOneInBoth = 1 << 4 | 1 << 29;
  const lang::Tile rest = lang::cast(descriptor, DType::uint32) & ~(3 * kOneInBoth);
  return rest | (lang::cast(scale_id, DType::uint32) & 3) * kOneInBoth;
}

}  // namespace kiln::cuda
