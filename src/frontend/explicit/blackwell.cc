// Blackwell's intrinsics.
#include <kiln/blackwell.h>
#include <kiln/lang/arithmetic.h>
#include <kiln/lang/control.h>

#include <algorithm>

#include "frontend/explicit/modifiers.h"

namespace kiln::ptx {
namespace {

using namespace frontend;
using absl::StrCat;
using enum DType;

constexpr int kMostWords = 128;

std::string group(int cta_group) { return StrCat(".cta_group::", cta_group); }

const char* kind_name(MmaKind kind) {
  return pick(kind, {".kind::f16", ".kind::tf32", ".kind::f8f6f4", ".kind::i8", ".kind::mxf8f6f4",
                     ".kind::mxf4", ".kind::mxf4nvf4"});
}

Operand mask_of(const Operand& bits) {
  return is_given(bits) ? Operand(lang::cast(bits, uint16)) : bits;
}

Tile on_pairs(const char* name, FloatOptions options, const std::vector<Operand>& operands) {
  const std::string opcode =
      StrCat(std::string(name, 3), spell(options.rounding), spell(options.ftz, ".ftz"),
             spell(options.sat, ".sat"), ".f32x2");
  return invoke({name, line_of(operands[0]), opcode, operands, {uint64}})[0];
}

Tile of_three(const char* name, const char* opcode, const Operand& a, const Operand& b,
              const Operand& c) {
  const std::vector operands = {typed(a, float32), typed(b, float32), typed(c, float32)};
  return invoke({name, line_of(a), opcode, operands, {float32}})[0];
}

// The opcode, the address and the offset of the second half.
Invocation move(const char* name, const Operand& address, int words, const MoveOptions& options) {
  const bool is_load = name == std::string("tcgen05_ld");
  int words_in_shape = 1;
  if (options.shape == MoveShape::s16x128b) words_in_shape = 2;
  if (options.shape == MoveShape::s16x256b) words_in_shape = 4;
  Invocation invocation{
      name,
      line_of(address),
      StrCat(is_load ? "tcgen05.ld" : "tcgen05.st", ".sync.aligned",
             pick(options.shape, {".32x32b", ".16x64b", ".16x128b", ".16x256b", ".16x32bx2"}), ".x",
             words / words_in_shape, spell(options.pack, is_load ? ".pack::16b" : ".unpack::16b"),
             ".b32"),
      {address}};
  if (options.shape == MoveShape::s16x32bx2 || options.half_offset) {
    const int columns = std::clamp(words, 0, kMostWords) * (options.pack ? 2 : 1);
    invocation.operands.emplace_back(options.half_offset.value_or(columns));
  }
  return invocation;
}

// The metadata and the scales are left out where the instruction has none.
void multiply(const char* name, const MmaOperands& operands, const Operand& metadata,
              const Operand& a_scales, const Operand& b_scales, const MmaOptions& options) {
  const SourceLine line = line_of(operands.d);
  const Call call(name, line);
  Invocation invocation{name,
                        line,
                        StrCat("tcgen05.mma", spell(is_given(metadata), ".sp"),
                               group(options.cta_group), kind_name(options.kind)),
                        {operands.d, operands.a, operands.b, metadata, operands.descriptor}};
  std::vector<Operand>& all = invocation.operands;
  all.insert(all.end(), options.disable_output_lane.begin(), options.disable_output_lane.end());
  if (is_given(a_scales)) {
    if (options.scale_block != 16 && options.scale_block != 32) {
      return fail(name, line, "`scale_block` must be 16 or 32");
    }
    const int depth = options.kind == MmaKind::mxf8f6f4 ? 32 : 64;
    absl::StrAppend(&invocation.opcode, ".block_scale.scale_vec::", depth / options.scale_block,
                    "X");
    all.insert(all.end(), {a_scales, b_scales});
  } else if (options.disable_output_lane.size() == 0) {
    all.insert(all.end(), options.cta_group == 2 ? 8 : 4, 0);
  }
  all.push_back(operands.enable_input_d);
  if (options.kind <= MmaKind::tf32 || options.scale_input_d != 0) {
    all.emplace_back(options.scale_input_d);
  }
  invoke(invocation);
}

}  // namespace

Tile add_f32x2(const Operand& a, const Operand& b, FloatOptions options) {
  return on_pairs("add_f32x2", options, {a, b});
}

Tile sub_f32x2(const Operand& a, const Operand& b, FloatOptions options) {
  return on_pairs("sub_f32x2", options, {a, b});
}

Tile mul_f32x2(const Operand& a, const Operand& b, FloatOptions options) {
  return on_pairs("mul_f32x2", options, {a, b});
}

Tile fma_f32x2(const Operand& a, const Operand& b, const Operand& c, FloatOptions options) {
  return on_pairs("fma_f32x2", options, {a, b, c});
}

Tile reduce3_max_f32(const Operand& a, const Operand& b, const Operand& c) {
  return of_three("reduce3_max_f32", "max.f32", a, b, c);
}

Tile reduce3_min_f32(const Operand& a, const Operand& b, const Operand& c) {
  return of_three("reduce3_min_f32", "min.f32", a, b, c);
}

Tile add_rn_f32_bf16(const Operand& sum, const Operand& x) {
  const std::vector operands = {typed(x, bfloat16), typed(sum, float32)};
  return invoke({"add_rn_f32_bf16", line_of(sum), "add.rn.f32.bf16", operands, {float32}})[0];
}

void st_bulk(const Operand& address, const Operand& bytes) {
  const Call call("st_bulk", line_of(address));
  invoke({"st_bulk",
          line_of(address),
          "st.bulk.weak.shared::cta",
          {address, lang::cast(bytes, uint64)}});
}

void cp_async_bulk_tensor_tile_gather4_global_to_cluster(
    const Operand& destination, const Operand& mbarrier, const Operand& tensor_map,
    const Coordinates& coordinates, const BulkOptions& options, int cta_group) {
  const SourceLine line = line_of(destination);
  const std::string opcode = StrCat(
      "cp.async.bulk.tensor.2d.shared::cluster.global.tile::gather4.mbarrier::complete_tx::bytes",
      spell(is_given(options.cta_mask), ".multicast::cluster"), group(cta_group),
      spell(options.cache_hint), spell(is_given(options.byte_mask), ".cp_mask"));
  std::vector operands = {destination, tensor_map};
  operands.insert(operands.end(), coordinates.begin(), coordinates.end());
  operands.insert(operands.end(),
                  {mbarrier, mask_of(options.cta_mask), policy_of(options.cache_hint, line)});
  invoke({"cp_async_bulk_tensor_tile_gather4_global_to_cluster", line, opcode, operands});
}

void clc_try_cancel(const Operand& response, const Operand& mbarrier, bool multicast) {
  invoke({"clc_try_cancel",
          line_of(response),
          StrCat("clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes",
                 spell(multicast, ".multicast::cluster::all"), ".b128"),
          {response, mbarrier}});
}

Tile clc_query_cancel(const Operand& response) {
  const Call call("clc_query_cancel", line_of(response));
  const std::vector<Operand> halves = {ld(response, uint64), ld(response + 8, uint64)};
  const auto query = [&](const char* what, DType dtype) {
    return invoke({"clc_query_cancel",
                   line_of(response),
                   StrCat("clusterlaunchcontrol.query_cancel.", what, ".b128"),
                   halves,
                   {dtype}})[0];
  };
  Tile first(-1);
  lang::if_(query("is_canceled.pred", int1),
            [&] { first = query("get_first_ctaid::x.b32", int32); });
  return first;
}

void tcgen05_alloc(const Operand& result, int columns, int cta_group) {
  invoke({"tcgen05_alloc",
          line_of(result),
          StrCat("tcgen05.alloc", group(cta_group), ".sync.aligned.shared::cta.b32"),
          {result, columns}});
}

void tcgen05_dealloc(const Operand& address, int columns, int cta_group) {
  invoke({"tcgen05_dealloc",
          line_of(address),
          StrCat("tcgen05.dealloc", group(cta_group), ".sync.aligned.b32"),
          {address, columns}});
}

void tcgen05_relinquish_alloc_permit(int cta_group, SourceLine line) {
  invoke({"tcgen05_relinquish_alloc_permit", line,
          StrCat("tcgen05.relinquish_alloc_permit", group(cta_group), ".sync.aligned")});
}

Fragment tcgen05_ld(const Operand& address, int words, const MoveOptions& options) {
  Invocation load = move("tcgen05_ld", address, words, options);
  load.results.assign(std::clamp(words, 1, kMostWords + 1), uint32);
  return invoke(load);
}

void tcgen05_st(const Operand& address, const Fragment& values, const MoveOptions& options) {
  const Call call("tcgen05_st", line_of(address));
  const Fragment words = pack_words(values);
  Invocation store = move("tcgen05_st", address, words.size(), options);
  store.operands.insert(store.operands.end(), words.begin(), words.end());
  invoke(store);
}

void tcgen05_wait_ld(SourceLine line) {
  invoke({"tcgen05_wait_ld", line, "tcgen05.wait::ld.sync.aligned"});
}

void tcgen05_wait_st(SourceLine line) {
  invoke({"tcgen05_wait_st", line, "tcgen05.wait::st.sync.aligned"});
}

void tcgen05_mma(const MmaOperands& operands, const MmaOptions& options) {
  multiply("tcgen05_mma", operands, {}, {}, {}, options);
}

void tcgen05_mma_sp(const MmaOperands& operands, const Operand& metadata,
                    const MmaOptions& options) {
  multiply("tcgen05_mma_sp", operands, metadata, {}, {}, options);
}

void tcgen05_mma_block_scale(const MmaOperands& operands, const Operand& a_scales,
                             const Operand& b_scales, const MmaOptions& options) {
  multiply("tcgen05_mma_block_scale", operands, {}, a_scales, b_scales, options);
}

void tcgen05_mma_sp_block_scale(const MmaOperands& operands, const Operand& metadata,
                                const Operand& a_scales, const Operand& b_scales,
                                const MmaOptions& options) {
  multiply("tcgen05_mma_sp_block_scale", operands, metadata, a_scales, b_scales, options);
}

void tcgen05_cp(const Operand& address, const Operand& descriptor, CopyShape shape, int cta_group,
                Decompress decompress) {
  const std::string opcode =
      StrCat("tcgen05.cp", group(cta_group),
             pick(shape, {".128x256b", ".128x128b", ".64x128b.warpx2::02_13",
                          ".64x128b.warpx2::01_23", ".32x128b.warpx4", ".4x256b"}),
             pick(decompress, {"", ".b8x16.b4x16_p64", ".b8x16.b6x16_p32"}));
  invoke({"tcgen05_cp", line_of(address), opcode, {address, descriptor}});
}

void tcgen05_shift(const Operand& address, int cta_group) {
  invoke({"tcgen05_shift",
          line_of(address),
          StrCat("tcgen05.shift", group(cta_group), ".down"),
          {address}});
}

void tcgen05_commit(const Operand& mbarrier, int cta_group, const Operand& cta_mask) {
  invoke({"tcgen05_commit",
          line_of(mbarrier),
          StrCat("tcgen05.commit", group(cta_group), ".mbarrier::arrive::one.shared::cluster",
                 spell(is_given(cta_mask), ".multicast::cluster"), ".b64"),
          {mbarrier, mask_of(cta_mask)}});
}

void tcgen05_fence_before_thread_sync(SourceLine line) {
  invoke({"tcgen05_fence_before_thread_sync", line, "tcgen05.fence::before_thread_sync"});
}

void tcgen05_fence_after_thread_sync(SourceLine line) {
  invoke({"tcgen05_fence_after_thread_sync", line, "tcgen05.fence::after_thread_sync"});
}

}  // namespace kiln::ptx

namespace kiln::cuda {

using frontend::Call;
using frontend::line_of;
using lang::Operand;
using lang::Tile;

Tile fadd2_rn(const Operand& a, const Operand& b) { return ptx::add_f32x2(a, b); }

Tile fmul2_rn(const Operand& a, const Operand& b) { return ptx::mul_f32x2(a, b); }

Tile get_tmem_addr(const Operand& address, const Operand& lanes, const Operand& columns) {
  const Call call("get_tmem_addr", line_of(address));
  const auto word = [](const Operand& value) { return lang::cast(value, DType::uint32); };
  return word(address) + (word(lanes) << 16) + word(columns);
}

Tile sm100_tma_2sm_mbarrier_addr(const Operand& mbarrier) {
  const Call call("sm100_tma_2sm_mbarrier_addr", line_of(mbarrier));
  return ptx::mapa(mbarrier, ptx::fetch_register(ptx::Register::cluster_ctarank) & ~1);
}

}  // namespace kiln::cuda
