// Reading and writing global memory: by tiles of pointers, by tensor descriptors, and atomically.
#pragma once

#include <kiln/lang/tile.h>

#include <vector>

namespace kiln::lang {

struct LoadOptions {
  Operand mask;
  Operand other;  // the result where the mask is false; zero if not given
};
KILN_API Tile load(const Operand& pointer, const LoadOptions& options = {});

struct StoreOptions {
  Operand mask;
};
// Converts `value` to the pointer's dtype.
KILN_API void store(const Operand& pointer, const Operand& value, const StoreOptions& options = {});

// A strided tensor that is read and written a block at a time, by the chip's copy engine where that
// can do it. Outside the tensor's shape, loads give zero and stores do nothing.
class KILN_API TensorDescriptor {
 public:
  Tile load(const std::vector<Operand>& offsets, SourceLine line = SourceLine::current()) const;
  void store(const std::vector<Operand>& offsets, const Operand& value) const;

  const Shape& block_shape() const { return block_shape_; }
  DType dtype() const { return base_.dtype(); }

 private:
  friend struct detail::TraceAccess;
  static constexpr int kMaxRank = 5;

  // Tiles in an array, so that a loop carries a descriptor that is assigned inside it.
  Tile base_;
  Tile extents_[kMaxRank];
  Tile strides_[kMaxRank];
  Shape block_shape_;
};

// Strides count elements. A tensor has one to five dimensions.
KILN_API TensorDescriptor make_tensor_descriptor(const Operand& base,
                                                 const std::vector<Operand>& shape,
                                                 const std::vector<Operand>& strides,
                                                 const Shape& block_shape);

enum class Semantic : uint8_t { relaxed, acquire, release, acq_rel };
enum class Scope : uint8_t { cta, gpu, sys };
struct AtomicOptions {
  Operand mask;
  Semantic sem = Semantic::acq_rel;
  Scope scope = Scope::gpu;
};
struct CompareSwapOptions {
  Semantic sem = Semantic::acq_rel;
  Scope scope = Scope::gpu;
};

// Each runs once for each element and gives the old value, or zero where the mask is false. They
// take 32-bit and 64-bit types, and atomic_add also float16 and bfloat16.
KILN_API Tile atomic_add(const Operand& pointer, const Operand& value, const AtomicOptions& = {});
KILN_API Tile atomic_max(const Operand& pointer, const Operand& value, const AtomicOptions& = {});
KILN_API Tile atomic_min(const Operand& pointer, const Operand& value, const AtomicOptions& = {});
KILN_API Tile atomic_and(const Operand& pointer, const Operand& value, const AtomicOptions& = {});
KILN_API Tile atomic_or(const Operand& pointer, const Operand& value, const AtomicOptions& = {});
KILN_API Tile atomic_xor(const Operand& pointer, const Operand& value, const AtomicOptions& = {});
KILN_API Tile atomic_xchg(const Operand& pointer, const Operand& value, const AtomicOptions& = {});
// Compares bits, also for floats.
KILN_API Tile atomic_cas(const Operand& pointer, const Operand& expected, const Operand& value,
                         CompareSwapOptions options = {});

// Waits for all of the program's threads.
KILN_API void debug_barrier(SourceLine line = SourceLine::current());

}  // namespace kiln::lang
