// Reading and writing global memory: by pointers, block pointers and descriptors, and atomically.
#pragma once

#include <kiln/lang/tile.h>

#include <vector>

namespace kiln::lang {

KILN_API Tile load(const Operand& pointer, const LoadOptions& options = {});
// Converts `value` to the pointer's dtype.
KILN_API void store(const Operand& pointer, const Operand& value, const StoreOptions& options = {});

}  // namespace kiln::lang

namespace kiln::detail {

inline constexpr int kMaxTensorRank = 5;

// Its tiles are in arrays, so that a loop carries one that is assigned inside it.
struct StridedTensor {
  lang::Tile base;
  lang::Tile extents[kMaxTensorRank];
  lang::Tile strides[kMaxTensorRank];
  lang::Shape block_shape;
  lang::EvictionPolicy eviction_policy = lang::EvictionPolicy::none;
};

}  // namespace kiln::detail

namespace kiln::lang {

// A block of a strided tensor, which `advance` moves.
class KILN_API BlockPointer {
 public:
  const Shape& block_shape() const { return tensor_.block_shape; }
  DType dtype() const { return tensor_.base.dtype(); }

  [[nodiscard]] BlockPointer advance(const std::vector<Operand>& offsets,
                                     SourceLine line = SourceLine::current()) const;
  void store(const Operand& value, const StoreOptions& options = {}) const;

 private:
  friend struct detail::TraceAccess;

  detail::StridedTensor tensor_;
  // The block's corner is the sum of the two. The int64 part takes whatever might overflow the
  // int32 one, and so in most kernels is zero and folds away.
  Tile offsets_[detail::kMaxTensorRank];
  Tile wide_offsets_[detail::kMaxTensorRank];
};

// Strides count elements. `order` lists the dimensions from the most contiguous one.
KILN_API BlockPointer make_block_ptr(const Operand& base, const std::vector<Operand>& shape,
                                     const std::vector<Operand>& strides,
                                     const std::vector<Operand>& offsets, const Shape& block_shape,
                                     const std::vector<int>& order);
[[nodiscard]] inline BlockPointer advance(const BlockPointer& base,
                                          const std::vector<Operand>& offsets,
                                          SourceLine line = SourceLine::current()) {
  return base.advance(offsets, line);
}
KILN_API Tile load(const BlockPointer& pointer, const LoadOptions& options = {},
                   SourceLine line = SourceLine::current());
inline void store(const BlockPointer& pointer, const Operand& value,
                  const StoreOptions& options = {}) {
  pointer.store(value, options);
}

// A strided tensor that is read and written a block at a time, by the chip's copy engine where that
// can do it. Outside the tensor's shape, loads give the padding and stores do nothing.
class KILN_API TensorDescriptor {
 public:
  Tile load(const std::vector<Operand>& offsets, SourceLine line = SourceLine::current()) const;
  void store(const std::vector<Operand>& offsets, const Operand& value) const;

  // Each element is updated atomically, in relaxed order.
  void atomic_add(const std::vector<Operand>& offsets, const Operand& value) const;
  void atomic_min(const std::vector<Operand>& offsets, const Operand& value) const;
  void atomic_max(const std::vector<Operand>& offsets, const Operand& value) const;
  void atomic_and(const std::vector<Operand>& offsets, const Operand& value) const;
  void atomic_or(const std::vector<Operand>& offsets, const Operand& value) const;
  void atomic_xor(const std::vector<Operand>& offsets, const Operand& value) const;

  // For a matrix whose block is one row: the block at `column` of each of `rows`.
  Tile gather(const Operand& rows, const Operand& column) const;
  void scatter(const Operand& value, const Operand& rows, const Operand& column) const;

  const Shape& block_shape() const { return tensor_.block_shape; }
  DType dtype() const { return tensor_.base.dtype(); }
  Type block_type() const { return lang::block_type(dtype(), block_shape()); }
  Type type() const { return tensor_descriptor_type(block_type()); }

 private:
  friend struct detail::TraceAccess;

  detail::StridedTensor tensor_;
  Tile pads_with_nan_;  // a tile, so that a loop carries it with the rest
};

struct DescriptorOptions {
  Padding padding_option = Padding::zero;
  EvictionPolicy eviction_policy = EvictionPolicy::none;  // of its loads
};
// Strides count elements. A tensor has one to five dimensions.
KILN_API TensorDescriptor make_tensor_descriptor(const Operand& base,
                                                 const std::vector<Operand>& shape,
                                                 const std::vector<Operand>& strides,
                                                 const Shape& block_shape,
                                                 DescriptorOptions options = {});
inline Tile load_tensor_descriptor(const TensorDescriptor& descriptor,
                                   const std::vector<Operand>& offsets,
                                   SourceLine line = SourceLine::current()) {
  return descriptor.load(offsets, line);
}
inline void store_tensor_descriptor(const TensorDescriptor& descriptor,
                                    const std::vector<Operand>& offsets, const Operand& value) {
  descriptor.store(offsets, value);
}

// Each runs once for each element and gives the old value, or zero where the mask is false. They
// take 32-bit and 64-bit types, and add, max and min also float16 and bfloat16.
KILN_API Tile atomic_add(const Operand& pointer, const Operand& value, const AtomicOptions& = {});
KILN_API Tile atomic_max(const Operand& pointer, const Operand& value, const AtomicOptions& = {});
KILN_API Tile atomic_min(const Operand& pointer, const Operand& value, const AtomicOptions& = {});
KILN_API Tile atomic_and(const Operand& pointer, const Operand& value, const AtomicOptions& = {});
KILN_API Tile atomic_or(const Operand& pointer, const Operand& value, const AtomicOptions& = {});
KILN_API Tile atomic_xor(const Operand& pointer, const Operand& value, const AtomicOptions& = {});
KILN_API Tile atomic_xchg(const Operand& pointer, const Operand& value, const AtomicOptions& = {});
// Compares bits, also for floats. It takes 16-bit types too.
KILN_API Tile atomic_cas(const Operand& pointer, const Operand& expected, const Operand& value,
                         CompareSwapOptions options = {});

// Waits for all of the program's threads.
KILN_API void debug_barrier(SourceLine line = SourceLine::current());

}  // namespace kiln::lang
