// The intrinsics that NVIDIA's Blackwell adds to <kiln/ptx.h> and <kiln/cuda.h>. Those of tcgen05
// need sm100 or sm103. They have been assembled and simulated, and have not run on hardware.
//
// An address in tensor memory is a 32-bit integer. A kernel uses one `cta_group` throughout: 1 for
// a block by itself, 2 for a pair of a cluster's blocks.
#pragma once

#include <kiln/cuda.h>
#include <kiln/ptx.h>

#include <cstdint>
#include <optional>

namespace kiln::ptx {

// Arithmetic. A pair is a uint64, as from cuda::make_float2, and cannot saturate.

KILN_API Tile add_f32x2(const Operand& a, const Operand& b, FloatOptions options = {});
KILN_API Tile sub_f32x2(const Operand& a, const Operand& b, FloatOptions options = {});
KILN_API Tile mul_f32x2(const Operand& a, const Operand& b, FloatOptions options = {});
KILN_API Tile fma_f32x2(const Operand& a, const Operand& b, const Operand& c,
                        FloatOptions options = {});
KILN_API Tile reduce3_max_f32(const Operand& a, const Operand& b, const Operand& c);
KILN_API Tile reduce3_min_f32(const Operand& a, const Operand& b, const Operand& c);
// A float32 plus a bfloat16.
KILN_API Tile add_rn_f32_bf16(const Operand& sum, const Operand& x);

// Copies.

// Zeroes a multiple of 8 bytes of shared memory.
KILN_API void st_bulk(const Operand& address, const Operand& bytes);
// The coordinates are a column and four rows, and the tensor map's box is one row.
KILN_API void cp_async_bulk_tensor_tile_gather4_global_to_cluster(
    const Operand& destination, const Operand& mbarrier, const Operand& tensor_map,
    const Coordinates& coordinates, const BulkOptions& options = {}, int cta_group = 1);

// Cluster launch control.

// Asks for a cluster that has not started. The answer is 16 bytes of shared memory, which complete
// on the mbarrier; with `multicast`, in every block of this cluster.
KILN_API void clc_try_cancel(const Operand& response, const Operand& mbarrier,
                             bool multicast = false);
// The Register::ctaid_x of that cluster's first block, or -1 if there was none left.
KILN_API Tile clc_query_cancel(const Operand& response);

// Tensor memory. A whole warp executes each of these.

// Writes the address to shared memory. `columns` is a power of two from 32 to 512.
KILN_API void tcgen05_alloc(const Operand& result, int columns, int cta_group = 1);
KILN_API void tcgen05_dealloc(const Operand& address, int columns, int cta_group = 1);
KILN_API void tcgen05_relinquish_alloc_permit(int cta_group = 1,
                                              SourceLine line = SourceLine::current());

// Lanes by bits.
enum class MoveShape : uint8_t { s32x32b, s16x64b, s16x128b, s16x256b, s16x32bx2 };
struct MoveOptions {
  MoveShape shape = MoveShape::s32x32b;
  bool pack = false;  // a word is the low halves of two columns
  // How many columns after the first the second half of s16x32bx2 starts. By default, next to it.
  std::optional<int> half_offset;
};
// Each thread moves a power of two of words, at most 128. A load gives them as uint32.
KILN_API Fragment tcgen05_ld(const Operand& address, int words, const MoveOptions& options = {});
KILN_API void tcgen05_st(const Operand& address, const Fragment& values,
                         const MoveOptions& options = {});
KILN_API void tcgen05_wait_ld(SourceLine line = SourceLine::current());
KILN_API void tcgen05_wait_st(SourceLine line = SourceLine::current());

// The tensor cores. One thread executes each of these.

enum class MmaKind : uint8_t { f16, tf32, f8f6f4, i8, mxf8f6f4, mxf4, mxf4nvf4 };
enum class MmaType : uint8_t { f16, bf16, tf32, e4m3, e5m2, e2m3, e3m2, e2m1, u8, s8 };
struct MmaDescription {
  MmaKind kind = MmaKind::f16;
  int m = 128, n = 128;
  MmaType a = MmaType::f16;
  MmaType b = a;
  DType d = kind == MmaKind::i8 ? DType::int32 : DType::float32;
  bool trans_a = false;  // M is the inner dimension, not K
  bool trans_b = false;  // N is
  bool neg_a = false;
  bool neg_b = false;
  bool saturate = false;
  bool sparse = false;
  int sparsity_selector = 0;
  bool ue4m3_scales = false;  // and not ue8m0
};
// Both give a uint32. The second is for the kinds whose names start with mx.
KILN_API Tile tcgen05_encode_instr_descriptor(const MmaDescription& description,
                                              SourceLine line = SourceLine::current());
KILN_API Tile tcgen05_encode_instr_descriptor_block_scaled(const MmaDescription& description,
                                                           SourceLine line = SourceLine::current());
// The leading and stride offsets count 16 bytes. Transposed tf32 needs `atoms_of_32_bytes`, which
// goes with Swizzle::bytes128.
KILN_API Tile tcgen05_encode_matrix_descriptor(const Operand& address,
                                               const Operand& leading_offset,
                                               const Operand& stride_offset, Swizzle swizzle,
                                               bool atoms_of_32_bytes = false);

struct MmaOperands {
  Operand d;
  Operand a;  // a matrix descriptor, or an address in tensor memory
  Operand b;
  Operand descriptor;
  Operand enable_input_d = true;
};
struct MmaOptions {
  MmaKind kind = MmaKind::f16;
  int cta_group = 1;
  int scale_input_d = 0;         // for f16 and tf32: D is first divided by two this often
  Fragment disable_output_lane;  // without scales: none, or 4 words for each block
  int scale_block = 32;          // or 16, for mxf4nvf4
};
KILN_API void tcgen05_mma(const MmaOperands& operands, const MmaOptions& options = {});
KILN_API void tcgen05_mma_sp(const MmaOperands& operands, const Operand& metadata,
                             const MmaOptions& options = {});
KILN_API void tcgen05_mma_block_scale(const MmaOperands& operands, const Operand& a_scales,
                                      const Operand& b_scales, const MmaOptions& options);
KILN_API void tcgen05_mma_sp_block_scale(const MmaOperands& operands, const Operand& metadata,
                                         const Operand& a_scales, const Operand& b_scales,
                                         const MmaOptions& options);

// Rows by bits, and the warps that get the same rows.
enum class CopyShape : uint8_t {
  s128x256b,
  s128x128b,
  s64x128b_02_13,
  s64x128b_01_23,
  s32x128b,
  s4x256b,
};
enum class Decompress : uint8_t { none, from_4_bits, from_6_bits };
KILN_API void tcgen05_cp(const Operand& address, const Operand& descriptor, CopyShape shape,
                         int cta_group = 1, Decompress decompress = Decompress::none);
KILN_API void tcgen05_shift(const Operand& address, int cta_group = 1);
// Arrives once this thread's products, copies and shifts so far are complete; with a mask, in each
// block that it names.
KILN_API void tcgen05_commit(const Operand& mbarrier, int cta_group = 1,
                             const Operand& cta_mask = {});

// These go around a barrier or an mbarrier that is to order two threads' tcgen05 instructions.
KILN_API void tcgen05_fence_before_thread_sync(SourceLine line = SourceLine::current());
KILN_API void tcgen05_fence_after_thread_sync(SourceLine line = SourceLine::current());

}  // namespace kiln::ptx

namespace kiln::cuda {

KILN_API lang::Tile fadd2_rn(const lang::Operand& a, const lang::Operand& b);
KILN_API lang::Tile fmul2_rn(const lang::Operand& a, const lang::Operand& b);
// The address that many lanes and columns further on in tensor memory.
KILN_API lang::Tile get_tmem_addr(const lang::Operand& address, const lang::Operand& lanes,
                                  const lang::Operand& columns);
// A block-scaled instruction descriptor that takes the scales of A and B from byte `scale_id` on.
KILN_API lang::Tile runtime_instr_desc(const lang::Operand& descriptor,
                                       const lang::Operand& scale_id);
// The same mbarrier in the even block of this block's pair, for a copy whose `cta_group` is 2.
KILN_API lang::Tile sm100_tma_2sm_mbarrier_addr(const lang::Operand& mbarrier);

}  // namespace kiln::cuda
