// NVIDIA's instructions, for use inside kiln::per_thread. docs/intrinsics.md lists every form; one
// that does not exist, or that the target lacks, is an error when the kernel is compiled.
//
// A global address is a pointer, a shared one a 32-bit integer (SharedBuffer::address), and a
// generic one a 64-bit integer. Coordinates of tensors are in PTX's order, the innermost first.
#pragma once

#include <kiln/explicit/threads.h>

#include <cstdint>
#include <vector>

namespace kiln::ptx {

using lang::Operand;
using lang::SourceLine;
using lang::Tile;

// In each enum, `none` leaves the modifier out.
enum class Semantic : uint8_t { none, weak, relaxed, acquire, release, acq_rel, sc };
enum class Scope : uint8_t { none, cta, cluster, gpu, sys };
// With `none`, a load, store or atomic takes the space from the type of its address.
enum class Space : uint8_t { none, global, shared_cta, shared_cluster };
enum class CacheOperator : uint8_t { none, ca, cg, cs, lu, cv, wb, wt };
enum class Eviction : uint8_t { none, normal, unchanged, first, last, no_allocate };
enum class Prefetch : uint8_t { none, bytes64, bytes128, bytes256 };
enum class Operation : uint8_t { add, min, max, inc, dec, bit_and, bit_or, bit_xor, exch };
enum class Rounding : uint8_t { rn, rz, rm, rp };

// .L2::cache_hint, with the policy for an eviction priority or with a 64-bit one of the user's.
struct CacheHint {
  Eviction eviction = Eviction::none;
  Operand policy;
};

// Special registers.

enum class Register : uint8_t {
  tid_x,
  ntid_x,
  laneid,
  warpid,
  nwarpid,
  smid,
  nsmid,
  ctaid_x,
  ctaid_y,
  ctaid_z,
  nctaid_x,
  nctaid_y,
  nctaid_z,
  clusterid_x,
  clusterid_y,
  clusterid_z,
  nclusterid_x,
  nclusterid_y,
  nclusterid_z,
  cluster_ctarank,
  cluster_nctarank,
  lanemask_eq,
  lanemask_le,
  lanemask_lt,
  lanemask_ge,
  lanemask_gt,
  clock,
  clock64,
  globaltimer,
};
// An int32, or for the last two an int64.
KILN_API Tile fetch_register(Register which, SourceLine line = SourceLine::current());

// Arithmetic.

struct FloatOptions {
  Rounding rounding = Rounding::rn;
  bool ftz = false;
  bool sat = false;
};
KILN_API Tile add_f32(const Operand& a, const Operand& b, FloatOptions options = {});
KILN_API Tile sub_f32(const Operand& a, const Operand& b, FloatOptions options = {});
KILN_API Tile mul_f32(const Operand& a, const Operand& b, FloatOptions options = {});
KILN_API Tile fma_f32(const Operand& a, const Operand& b, const Operand& c,
                      FloatOptions options = {});
KILN_API Tile add_f64(const Operand& a, const Operand& b, Rounding rounding = Rounding::rn);
KILN_API Tile sub_f64(const Operand& a, const Operand& b, Rounding rounding = Rounding::rn);
KILN_API Tile mul_f64(const Operand& a, const Operand& b, Rounding rounding = Rounding::rn);
KILN_API Tile fma_f64(const Operand& a, const Operand& b, const Operand& c,
                      Rounding rounding = Rounding::rn);

struct MaxOptions {
  bool ftz = false;
  bool nan = false;  // a NaN operand gives NaN
};
KILN_API Tile max_f32(const Operand& a, const Operand& b, MaxOptions options = {});
// Approximate, and flushing subnormals.
KILN_API Tile exp2(const Operand& x);
KILN_API Tile rcp(const Operand& x);
// The position of the `offset`th set bit of `mask`, counting from `base`.
KILN_API Tile fns_b32(const Operand& mask, const Operand& base, const Operand& offset);

// Within a warp.

KILN_API Tile any_sync(const Operand& mask, const Operand& predicate);
// True in one lane of a whole warp.
KILN_API Tile elect_sync(SourceLine line = SourceLine::current());
enum class Shuffle : uint8_t { up, down, bfly, idx };
// Exchanges a number of any type within groups of `width` lanes of a whole warp.
KILN_API Tile shfl_sync(Shuffle mode, const Operand& value, const Operand& lane, int width = 32);
enum class Change : uint8_t { inc, dec };
KILN_API void setmaxnreg(Change change, int registers, SourceLine line = SourceLine::current());

// Loads, stores and atomics.

struct AccessOptions {
  Scope scope = Scope::none;  // for the scoped forms, where it means `gpu`
  Space space = Space::none;
  bool weak = false;
  CacheOperator cop = CacheOperator::none;
  Eviction l1_evict = Eviction::none;
  Eviction l2_evict = Eviction::none;
  Prefetch prefetch = Prefetch::none;
  CacheHint cache_hint;
};
// With a `count` of 2, 4 or 8, each loads one vector.
KILN_API Tile ld(const Operand& address, DType dtype, const AccessOptions& options = {});
KILN_API Fragment ld(const Operand& address, DType dtype, int count,
                     const AccessOptions& options = {});
KILN_API Tile ld_relaxed(const Operand& address, DType dtype, const AccessOptions& options = {});
KILN_API Fragment ld_relaxed(const Operand& address, DType dtype, int count,
                             const AccessOptions& options = {});
KILN_API Tile ld_acquire(const Operand& address, DType dtype, const AccessOptions& options = {});
KILN_API Fragment ld_acquire(const Operand& address, DType dtype, int count,
                             const AccessOptions& options = {});
KILN_API Tile ld_volatile(const Operand& address, DType dtype, const AccessOptions& options = {});
KILN_API Fragment ld_volatile(const Operand& address, DType dtype, int count,
                              const AccessOptions& options = {});
KILN_API Tile ld_mmio(const Operand& pointer, DType dtype);
// ld_acquire at gpu scope, of the pointer's dtype.
KILN_API Tile ld_global_acquire(const Operand& pointer);

// What a store takes: one value, or a fragment to store as one vector. Through a pointer, a C++
// number takes the pointer's dtype; a tile is stored as it is.
struct Values {
  template <class Value>
    requires std::is_convertible_v<Value, Operand>
  Values(const Value& value) : elements{value} {}
  Values(const Fragment& fragment) : elements(fragment.begin(), fragment.end()) {}

  std::vector<Operand> elements;
};
KILN_API void st(const Operand& address, const Values& values, const AccessOptions& options = {});
KILN_API void st_relaxed(const Operand& address, const Values& values,
                         const AccessOptions& options = {});
KILN_API void st_release(const Operand& address, const Values& values,
                         const AccessOptions& options = {});
KILN_API void st_volatile(const Operand& address, const Values& values,
                          const AccessOptions& options = {});
KILN_API void st_mmio(const Operand& pointer, const Operand& value);

struct AtomicOptions {
  Semantic sem = Semantic::none;
  Scope scope = Scope::none;
  Space space = Space::none;
  CacheHint cache_hint;
};
// Gives the old value.
KILN_API Tile atom_scalar(const Operand& address, const Operand& value, Operation operation,
                          const AtomicOptions& options = {});
KILN_API Tile atom_cas(const Operand& address, const Operand& expected, const Operand& value,
                       const AtomicOptions& options = {});
KILN_API void red_scalar(const Operand& address, const Operand& value, Operation operation,
                         const AtomicOptions& options = {});

// The same place in the block of that rank. The first takes a shared or a generic address, and the
// second a generic one. Use a shared result with Space::shared_cluster.
KILN_API Tile mapa(const Operand& address, const Operand& rank);
KILN_API Tile map_shared_rank(const Operand& address, const Operand& rank);
// A store to another block that completes on an mbarrier there. Both addresses are from `mapa`.
KILN_API void st_async(const Operand& address, const Fragment& values, const Operand& mbarrier);

// Fences and barriers. Barrier 0 is the block's, and barrier 1 + i that of warp partition i.

KILN_API void fence(Semantic sem, Scope scope, SourceLine line = SourceLine::current());
KILN_API void fence_proxy_async(Space space = Space::none, SourceLine line = SourceLine::current());
KILN_API void fence_mbarrier_init(SourceLine line = SourceLine::current());
KILN_API void bar_arrive(const Operand& barrier, const Operand& thread_count);
KILN_API void bar_sync(const Operand& barrier, const Operand& thread_count);
struct ClusterBarrierOptions {
  Semantic sem = Semantic::none;
  bool aligned = true;
};
KILN_API void barrier_cluster_arrive(ClusterBarrierOptions options = {},
                                     SourceLine line = SourceLine::current());
KILN_API void barrier_cluster_wait(ClusterBarrierOptions options = {},
                                   SourceLine line = SourceLine::current());
KILN_API void griddepcontrol_wait(SourceLine line = SourceLine::current());
KILN_API void griddepcontrol_launch_dependents(SourceLine line = SourceLine::current());

// mbarriers, each at a shared address of this block.

KILN_API void mbarrier_init(const Operand& mbarrier, const Operand& thread_count);
struct ArriveOptions {
  Operand cta_id;  // arrives at the same mbarrier in the block of this rank
  Operand pred;
  Operand count;
  Scope scope = Scope::none;  // of its release
};
KILN_API void mbarrier_arrive(const Operand& mbarrier, const ArriveOptions& options = {});
KILN_API void mbarrier_arrive_cluster_count(const Operand& mbarrier, const Operand& cta_id,
                                            const Operand& count);
KILN_API void mbarrier_arrive_expect_tx(const Operand& mbarrier, const Operand& bytes,
                                        const ArriveOptions& options = {});
// These two try until the phase of that parity has ended.
KILN_API void mbarrier_try_wait(const Operand& mbarrier, const Operand& parity);
KILN_API void mbarrier_try_wait_acquire_cluster(const Operand& mbarrier, const Operand& parity);
// These two give whether it has.
KILN_API Tile mbarrier_try_wait_once(const Operand& mbarrier, const Operand& parity,
                                     const Operand& nanoseconds);
KILN_API Tile mbarrier_test_wait_parity(const Operand& mbarrier, const Operand& parity,
                                        Semantic sem = Semantic::none, Scope scope = Scope::none);

// Asynchronous copies.

struct CopyOptions {
  CacheHint cache_hint;
  Prefetch prefetch = Prefetch::none;
  Operand predicate;
  bool fill_zero = false;  // where the predicate is false, writes zeros in place of nothing
};
KILN_API void cp_async(const Operand& destination, const Operand& source, int bytes,
                       const CopyOptions& options = {});
KILN_API void cp_async_commit_group(SourceLine line = SourceLine::current());
KILN_API void cp_async_wait_group(int pending = 0, SourceLine line = SourceLine::current());
// Keeps the phase open until this thread's earlier copies have landed. With `noinc`, their landing
// is one of the arrivals that the mbarrier expects.
KILN_API void cp_async_mbarrier_arrive(const Operand& mbarrier, bool noinc = false);

struct BulkOptions {
  CacheHint cache_hint;
  Operand cta_mask;   // multicasts a load
  Operand byte_mask;  // .cp_mask of cp_async_bulk_s2g
};
// From global memory to this block's shared memory. The two are the same.
KILN_API void cp_async_bulk(const Operand& destination, const Operand& source, const Operand& bytes,
                            const Operand& mbarrier);
KILN_API void cp_async_bulk_g2s_cta(const Operand& destination, const Operand& source,
                                    const Operand& bytes, const Operand& mbarrier,
                                    const CacheHint& cache_hint = {});
KILN_API void cp_async_bulk_g2s_cluster(const Operand& destination, const Operand& source,
                                        const Operand& bytes, const Operand& mbarrier,
                                        const BulkOptions& options = {});
// To another block, whose addresses are from `mapa`. The two are the same.
KILN_API void cp_async_bulk_s2s_cluster(const Operand& destination, const Operand& source,
                                        const Operand& bytes, const Operand& mbarrier);
KILN_API void cp_async_bulk_shared_to_cluster(const Operand& destination, const Operand& source,
                                              const Operand& bytes, const Operand& mbarrier);
KILN_API void cp_async_bulk_s2g(const Operand& destination, const Operand& source,
                                const Operand& bytes, const BulkOptions& options = {});

// A tensor map is from tma::TensorDescriptor::tensor_map.
using Coordinates = std::vector<Operand>;
KILN_API void cp_async_bulk_tensor_global_to_cluster(const Operand& destination,
                                                     const Operand& mbarrier,
                                                     const Operand& tensor_map,
                                                     const Coordinates& coordinates,
                                                     const BulkOptions& options = {});
KILN_API void cp_async_bulk_tensor_global_to_cluster_prefetch(const Operand& tensor_map,
                                                              const Coordinates& coordinates,
                                                              const CacheHint& cache_hint = {});
KILN_API void cp_async_bulk_tensor_shared_to_global(const Operand& source,
                                                    const Operand& tensor_map,
                                                    const Coordinates& coordinates,
                                                    const CacheHint& cache_hint = {});
KILN_API void cp_async_bulk_tensor_shared_to_global_reduce(const Operand& source,
                                                           const Operand& tensor_map,
                                                           Operation operation,
                                                           const Coordinates& coordinates,
                                                           const CacheHint& cache_hint = {});
KILN_API void prefetch_tensormap(const Operand& tensor_map);
KILN_API void cp_async_bulk_commit_group(SourceLine line = SourceLine::current());
// With `read`, waits only until the copies have read their source.
KILN_API void cp_async_bulk_wait_group(int pending = 0, bool read = true,
                                       SourceLine line = SourceLine::current());

// Matrices. An operand's fragment holds its elements or the 32-bit words that they pack into. An
// accumulator's holds its elements, whose dtype is that of the product.

enum class MatrixType : uint8_t { f16, bf16, tf32, f64, e4m3, e5m2, s8, u8, s4, u4, b1 };
struct MmaForm {
  int m = 16, n = 8, k = 16;
  MatrixType a = MatrixType::f16;
  MatrixType b = a;
  bool saturate = false;
  Operation bit_op = Operation::bit_and;  // for b1: bit_and or bit_xor
};
// a * b + c, with `a` row-major and `b` column-major.
KILN_API Fragment mma(const MmaForm& form, const Fragment& a, const Fragment& b, const Fragment& c,
                      SourceLine line = SourceLine::current());
// `a` holds the half of each row's elements that `metadata` places.
KILN_API Fragment mma_sp(const MmaForm& form, const Fragment& a, const Fragment& b,
                         const Fragment& c, const Operand& metadata, int selector = 0);
// An accumulator of zeros.
KILN_API Fragment mma_fill(DType dtype, int count, SourceLine line = SourceLine::current());
// Stores a warp's accumulators, of 16 rows and two columns for each element, at a pointer.
KILN_API void mma_store(const Operand& pointer, const Fragment& accumulators,
                        const Operand& row_stride);

// Moves 1, 2 or 4 words for each thread. Lane 8i + r gives the address of row r of matrix i.
KILN_API Fragment ldmatrix(const Operand& address, int words, bool trans = false);
KILN_API void stmatrix(const Operand& address, const Fragment& values, bool trans = false);

enum class Swizzle : uint8_t { none, bytes32, bytes64, bytes128 };
// The leading and stride offsets count 16 bytes.
KILN_API Tile wgmma_encode_matrix_descriptor(const Operand& address, const Operand& leading_offset,
                                             const Operand& stride_offset, Swizzle swizzle);
struct WgmmaOptions {
  bool trans_a = false;  // M is the inner dimension, not K
  bool trans_b = false;  // N is
  int scale_a = 1;       // 1 or -1
  int scale_b = 1;
  Operand scale_d = true;  // whether to add the accumulators
};
KILN_API Fragment wgmma_mma_async_ss(const MmaForm& form, const Operand& a_descriptor,
                                     const Operand& b_descriptor, const Fragment& accumulators,
                                     const WgmmaOptions& options = {});
KILN_API Fragment wgmma_mma_async_rs(const MmaForm& form, const Fragment& a,
                                     const Operand& b_descriptor, const Fragment& accumulators,
                                     const WgmmaOptions& options = {});
// Keeps the compiler from moving the values' computation or use across the neighbouring intrinsics.
// Accumulators need it before wgmma_fence and after wgmma_wait_group.
KILN_API Fragment wgmma_noop_barrier(const Fragment& values,
                                     SourceLine line = SourceLine::current());
KILN_API void wgmma_fence(SourceLine line = SourceLine::current());
KILN_API void wgmma_commit_group(SourceLine line = SourceLine::current());
KILN_API void wgmma_wait_group(int pending, SourceLine line = SourceLine::current());

}  // namespace kiln::ptx
