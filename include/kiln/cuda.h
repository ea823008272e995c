// CUDA C++'s device functions, for use inside kiln::per_thread. Addresses are as in <kiln/ptx.h>.
#pragma once

#include <kiln/lang/cuda.h>
#include <kiln/ptx.h>

#include <optional>
#include <string_view>
#include <vector>

namespace kiln::cuda {

using lang::Operand;
using lang::SourceLine;
using lang::Tile;

// The thread's number in its block, whatever its partition.
KILN_API Tile thread_rank(SourceLine line = SourceLine::current());
KILN_API Tile clock64(SourceLine line = SourceLine::current());
KILN_API void nano_sleep(const Operand& nanoseconds);
KILN_API void trap_when_assert_failed(const Operand& condition);
// C's printf. Narrow numbers widen as they do there.
KILN_API void printf(std::string_view format, const std::vector<Operand>& arguments = {},
                     SourceLine line = SourceLine::current());

struct FunctionSource {
  std::string_view source_code;  // CUDA C++ that defines the function
  std::optional<DType> return_type;
};
// Calls a device function that NVRTC compiles. It takes booleans, integers, float32, float64 and
// pointers to them. The result has no value if the function returns none.
KILN_API Tile func_call(std::string_view name, const std::vector<Operand>& arguments,
                        const FunctionSource& source, SourceLine line = SourceLine::current());

// Barriers and fences.

KILN_API void warp_sync(SourceLine line = SourceLine::current());
KILN_API void warpgroup_sync(const Operand& barrier);
KILN_API void cta_sync(SourceLine line = SourceLine::current());
KILN_API Tile syncthreads_and(const Operand& condition);
KILN_API Tile syncthreads_or(const Operand& condition);
KILN_API void cluster_sync(SourceLine line = SourceLine::current());
// Every block must be resident. `counter` points to a 32-bit integer that is zero before its first
// use, and that serves for any number of barriers and launches, one at a time.
KILN_API void grid_sync(const Operand& counter);
KILN_API void thread_fence(SourceLine line = SourceLine::current());

// Votes and reductions. Every thread that takes part gets the result.

KILN_API Tile ballot_sync(const Operand& mask, const Operand& predicate);
KILN_API Tile reduce_add_sync_u32(const Operand& mask, const Operand& value);
KILN_API Tile reduce_min_sync_u32(const Operand& mask, const Operand& value);

enum class Reduction : uint8_t { sum, max, min };
// Over groups of `width` neighbouring lanes of a whole warp.
KILN_API Tile warp_reduce(const Operand& value, Reduction reduction, int width = 32);
KILN_API Tile warp_sum(const Operand& value, int width = 32);
KILN_API Tile warp_max(const Operand& value, int width = 32);
KILN_API Tile warp_min(const Operand& value, int width = 32);
// Over the whole block. `scratch` is the shared address of one element for each warp.
KILN_API Tile cta_reduce(const Operand& value, Reduction reduction, int num_warps,
                         const Operand& scratch);
KILN_API Tile cta_sum(const Operand& value, int num_warps, const Operand& scratch);
KILN_API Tile cta_max(const Operand& value, int num_warps, const Operand& scratch);
KILN_API Tile cta_min(const Operand& value, int num_warps, const Operand& scratch);

// Memory. The atomics are relaxed, at gpu scope, and give the old value.

KILN_API Tile ldg(const Operand& pointer, DType dtype);
KILN_API Tile atomic_add(const Operand& address, const Operand& value);
KILN_API Tile atomic_cas(const Operand& address, const Operand& expected, const Operand& value);
KILN_API Tile cvta_generic_to_shared(const Operand& address);
KILN_API Tile cvta_shared_to_generic(const Operand& address);
// The low half of a 64-bit address of shared memory.
KILN_API Tile smem_addr_from_uint64(const Operand& address);

// Bits and packed numbers. A float2 is a uint64; a half2, a bfloat162 and an fp8x4 are a uint32.
// The first element is in the low bits, and conversions round to nearest even.

// One more than the position of the lowest set bit, or 0.
KILN_API Tile ffs_u32(const Operand& value);
KILN_API Tile uint_as_float(const Operand& bits);
KILN_API Tile float_as_uint(const Operand& value);
KILN_API Tile half2float(const Operand& value);
KILN_API Tile bfloat162float(const Operand& value);
KILN_API Tile make_float2(const Operand& x, const Operand& y);
KILN_API Tile float2_x(const Operand& packed);
KILN_API Tile float2_y(const Operand& packed);
KILN_API Tile float22half2(const Operand& packed);
KILN_API Tile float22bfloat162_rn(const Operand& x, const Operand& y);
KILN_API Tile float22bfloat162_rn_from_float2(const Operand& packed);
KILN_API Tile bfloat1622float2(const Operand& packed);
// Between four half2 and eight floats.
KILN_API Fragment half8tofloat8(const Fragment& pairs, SourceLine line = SourceLine::current());
KILN_API Fragment float8tohalf8(const Fragment& values, SourceLine line = SourceLine::current());
// Of two pairs of `dtype`, which is bfloat16 or float16.
KILN_API Tile hmin2(const Operand& a, const Operand& b, DType dtype = DType::bfloat16);
KILN_API Tile hmax2(const Operand& a, const Operand& b, DType dtype = DType::bfloat16);
// Saturates.
KILN_API Tile fp8x4_e4m3_from_float4(const Operand& x, const Operand& y, const Operand& z,
                                     const Operand& w);

}  // namespace kiln::cuda
