// The intrinsics of the tensor cores.
#include <kiln/lang/arithmetic.h>

#include <algorithm>

#include "frontend/explicit/modifiers.h"

namespace kiln::ptx {
namespace {

using namespace frontend;
using absl::StrCat;
using enum DType;

const char* matrix_type(MatrixType type) {
  return pick(type, {".f16", ".bf16", ".tf32", ".f64", ".e4m3", ".e5m2", ".s8", ".u8", ".s4", ".u4",
                     ".b1"});
}

std::string sum_type(DType dtype) {
  if (dtype == bfloat16) return ".bf16";
  return StrCat(ir::is_float(dtype) ? ".f" : ".s", ir::bit_width(dtype));
}

std::string shape_of(const MmaForm& form) { return StrCat(".m", form.m, "n", form.n, "k", form.k); }

std::string types_of(const MmaForm& form, DType sum) {
  return StrCat(spell(form.saturate, ".satfinite"), sum_type(sum), matrix_type(form.a),
                matrix_type(form.b));
}

std::string bit_operation(const MmaForm& form) {
  return form.a == MatrixType::b1 ? StrCat(spell(form.bit_op), ".popc") : "";
}

void append(std::vector<Operand>& operands, const Fragment& values) {
  const Fragment words = pack_words(values);
  operands.insert(operands.end(), words.begin(), words.end());
}

// Runs a product whose results are like the accumulators `sum`.
Fragment multiply(Invocation product, const Fragment& sum) {
  const Fragment words = pack_words(sum);
  product.results.assign(words.size(), words[0].dtype());
  return unpack_words(invoke(product), sum[0].dtype());
}

// It is sparse if there are operands that say how.
Fragment multiply_in_warp(const char* name, SourceLine line, const MmaForm& form, const Fragment& a,
                          const Fragment& b, const Fragment& c,
                          const std::vector<Operand>& sparsity) {
  const Call call(name, line);
  const DType sum = c[0].dtype();
  Invocation product{name, line,
                     StrCat("mma", spell(!sparsity.empty(), ".sp"), ".sync.aligned", shape_of(form),
                            ".row.col", types_of(form, sum), sum_type(sum), bit_operation(form))};
  for (const Fragment* matrix : {&a, &b, &c}) append(product.operands, *matrix);
  product.operands.insert(product.operands.end(), sparsity.begin(), sparsity.end());
  return multiply(product, c);
}

Fragment multiply_in_warpgroup(const char* name, const MmaForm& form, const Fragment& a,
                               bool a_is_shared, const Operand& b, const Fragment& sum,
                               const WgmmaOptions& options) {
  const Call call(name, line_of(b));
  const bool transposes = form.a <= MatrixType::bf16;
  const bool scales = form.a <= MatrixType::e5m2;
  if ((options.trans_a && !(transposes && a_is_shared)) || (options.trans_b && !transposes) ||
      (!scales && (options.scale_a != 1 || options.scale_b != 1))) {
    fail(name, line_of(b),
         "only floats can be scaled, and only 16-bit ones in shared memory transposed");
  }
  Invocation product{name, line_of(b),
                     StrCat("wgmma.mma_async.sync.aligned", shape_of(form),
                            types_of(form, sum[0].dtype()), bit_operation(form))};
  std::vector<Operand>& operands = product.operands;
  append(operands, sum);
  append(operands, a);
  operands.insert(operands.end(), {b, lang::cast(options.scale_d, int1)});
  if (scales) operands.insert(operands.end(), {options.scale_a, options.scale_b});
  if (transposes && a_is_shared) operands.emplace_back(options.trans_a ? 1 : 0);
  if (transposes) operands.emplace_back(options.trans_b ? 1 : 0);
  return multiply(product, sum);
}

std::string move_opcode(const char* name, int matrices, bool trans) {
  return StrCat(name, ".sync.aligned.m8n8.x", matrices, spell(trans, ".trans"), ".shared::cta.b16");
}

}  // namespace

Fragment mma(const MmaForm& form, const Fragment& a, const Fragment& b, const Fragment& c,
             SourceLine line) {
  return multiply_in_warp("mma", line, form, a, b, c, {});
}

Fragment mma_sp(const MmaForm& form, const Fragment& a, const Fragment& b, const Fragment& c,
                const Operand& metadata, int selector) {
  return multiply_in_warp("mma_sp", line_of(metadata), form, a, b, c, {metadata, selector});
}

Fragment mma_fill(DType dtype, int count, SourceLine line) {
  return Fragment(count, lang::cast({0, line}, dtype));
}

// Lanes 4r to 4r + 3 hold rows r and r + 8 of each block of 8 columns, two neighbours each.
void mma_store(const Operand& pointer, const Fragment& accumulators, const Operand& row_stride) {
  const Call call("mma_store", line_of(pointer));
  if (!is_pointer(pointer) || accumulators.size() % 4 != 0) {
    return fail("mma_store", line_of(pointer),
                "it takes a pointer and a multiple of 4 accumulators");
  }
  const Tile lane = fetch_register(Register::laneid);
  const Tile first = pointer + (lane >> 2) * row_stride + (lane & 3) * 2;
  for (int index = 0; index < accumulators.size(); ++index) {
    st(first + index / 2 % 2 * 8 * row_stride + (index / 4 * 8 + index % 2),
       accumulators[index].to(first.dtype()));
  }
}

Fragment ldmatrix(const Operand& address, int words, bool trans) {
  constexpr int kMostWords = 4;
  return invoke({"ldmatrix",
                 line_of(address),
                 move_opcode("ldmatrix", words, trans),
                 {address},
                 std::vector(std::clamp(words, 1, kMostWords), uint32)});
}

void stmatrix(const Operand& address, const Fragment& values, bool trans) {
  const Call call("stmatrix", line_of(address));
  std::vector operands = {address};
  append(operands, values);
  invoke({"stmatrix", line_of(address), move_opcode("stmatrix", std::ssize(operands) - 1, trans),
          operands});
}

// PTX ISA 9.7.15.5.1.2.2: fields of 14 bits at bits 0, 16 and 32, and the swizzle from bit 62.
Tile wgmma_encode_matrix_descriptor(const Operand& address, const Operand& leading_offset,
                                    const Operand& stride_offset, Swizzle swizzle) {
  const Call call("wgmma_encode_matrix_descriptor", line_of(address));
  const auto field = [](const Operand& value) { return lang::cast(value, uint64) & 0x3fff; };
  const uint64_t mode = (4 - static_cast<uint64_t>(swizzle)) % 4;  // 1 is the widest
  return field(address >> 4) | field(leading_offset) << 16 | field(stride_offset) << 32 |
         mode << 62;
}

Fragment wgmma_mma_async_ss(const MmaForm& form, const Operand& a_descriptor,
                            const Operand& b_descriptor, const Fragment& accumulators,
                            const WgmmaOptions& options) {
  return multiply_in_warpgroup("wgmma_mma_async_ss", form, {Tile(a_descriptor)}, true, b_descriptor,
                               accumulators, options);
}

Fragment wgmma_mma_async_rs(const MmaForm& form, const Fragment& a, const Operand& b_descriptor,
                            const Fragment& accumulators, const WgmmaOptions& options) {
  return multiply_in_warpgroup("wgmma_mma_async_rs", form, a, false, b_descriptor, accumulators,
                               options);
}

Fragment wgmma_noop_barrier(const Fragment& values, SourceLine line) {
  const Call call("wgmma_noop_barrier", line);
  Fragment words;
  for (const Tile& word : pack_words(values)) {
    words.push_back(invoke({"wgmma_noop_barrier", line, "", {word}, {word.dtype()}})[0]);
  }
  return unpack_words(words, values[0].dtype());
}

void wgmma_fence(SourceLine line) { invoke({"wgmma_fence", line, "wgmma.fence.sync.aligned"}); }

void wgmma_commit_group(SourceLine line) {
  invoke({"wgmma_commit_group", line, "wgmma.commit_group.sync.aligned"});
}

void wgmma_wait_group(int pending, SourceLine line) {
  invoke({"wgmma_wait_group", line, "wgmma.wait_group.sync.aligned", {pending}});
}

}  // namespace kiln::ptx
