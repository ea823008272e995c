// Strided tensors in kernel arguments, and the many ways to spell an access to one's blocks.
#pragma once

#include <functional>
#include <vector>

#include "draft.h"

namespace kiln::fuzz {

// A dimension along which blocks start from `low` to `high`. The tensor may end before they do.
struct Axis {
  Axis(Draft& draft, int block, int low, int high);
  Axis(Draft& draft, int block, const Index& start) : Axis(draft, block, start.low, start.high) {}

  int block;
  int low;
  int high;
  int extent;
  Tile size;              // the extent, as the kernel knows it
  bool may_wrap = false;  // a load may take its index modulo the extent, in place of a mask
};

// Where a block starts.
struct Place {
  std::vector<Tile> starts;
  Tile plane = 0;  // which of the tensor's batches
};

enum class Update : uint8_t { add, max, min, bit_xor };

class Tensor {
 public:
  enum class Use : uint8_t { read, write, update };
  Tensor(Draft& draft, Use use, DType dtype, const std::vector<Axis>& axes, int planes = 1);

  DType dtype() const { return base_.dtype(); }
  const Shape& block() const { return block_; }
  const Axis& axis(int dim) const { return dimensions_[dim].axis; }
  const Tile& stride(int dim) const { return dimensions_[dim].stride; }

  // Each chooses among pointers, a descriptor and a block pointer.
  Value load(const Place& place) const;
  void store(const Place& place, const Tile& any_value) const;
  void update(const Place& place, Update update, const Tile& value) const;

  // `lower` may replace each index along a dimension by one from zero up to it.
  using Lowering = std::function<Tile(const Tile& index, int dim)>;
  Tile pointers(const Place& place, const Lowering& lower = {}) const;
  Tile mask(const Place& place) const;
  Value load_through(const Tile& pointers, const Place& place) const;

 private:
  struct Dimension {
    Axis axis;
    Tile stride;
    bool wraps = false;
    bool is_masked_above = false;
    bool is_masked_below = false;
  };

  tl::TensorDescriptor descriptor(const Place& place, std::vector<Tile>& offsets) const;
  tl::BlockPointer block_pointer(const Place& place) const;

  Draft& draft_;
  Shape block_;
  std::vector<Dimension> dimensions_;
  int planes_;
  Tile plane_stride_;
  Tile base_;
};

// Gives the old values.
Tile update_atomically(Update update, const Tile& pointers, const Tile& value,
                       const tl::AtomicOptions& options);

// The numbers below `count`, in order or not.
std::vector<int> any_order(Choices& choices, int count);

}  // namespace kiln::fuzz
