// What AMD's chips alone have: a clock, and the tensor data mover of gfx1250.
#pragma once

#include <kiln/explicit/shared.h>

#include <optional>
#include <vector>

namespace kiln::detail {
struct MoverAccess;
}

namespace kiln::hip {

// An int64 count of a clock of constant rate. Each wave reads it for itself.
KILN_API lang::Tile memrealtime(lang::SourceLine line = lang::SourceLine::current());

}  // namespace kiln::hip

// All of a program's threads make these calls together, outside `per_thread`.
namespace kiln::tdm {

// A tensor that reads as zero outside its shape, and is moved a block at a time.
class TensorDescriptor {
 public:
  struct BlockType {
    DType dtype = DType::int32;
    lang::Shape shape;
  };

  const BlockType& block_type() const { return block_type_; }
  const lang::Shape& block_shape() const { return block_type_.shape; }
  DType dtype() const { return block_type_.dtype; }
  const SharedMemoryLayout& layout() const { return layout_; }

 private:
  friend struct detail::MoverAccess;

  std::vector<lang::Tile> tensor_;  // the base, the extents and the strides
  BlockType block_type_;
  SharedMemoryLayout layout_;
};

// The three lists have one length, from 1 to 5. Strides count elements, and the last is 1. The
// layout is row-major: padded with one interval, or swizzled with a `max_phase` of 1.
KILN_API TensorDescriptor make_tensor_descriptor(const lang::Operand& base,
                                                 const std::vector<lang::Operand>& shape,
                                                 const std::vector<lang::Operand>& strides,
                                                 const lang::Shape& block_shape,
                                                 const SharedMemoryLayout& layout);

// A barrier in LDS, whose phase ends when `arrivals` loads have landed. Make it outside any loop.
class KILN_API Mbarrier {
 public:
  explicit Mbarrier(int arrivals = 1, lang::SourceLine line = lang::SourceLine::current());

  // Waits for the end of the latest phase whose number has this parity. The first is number 0.
  void wait(const lang::Operand& parity) const;
  const lang::Tile& address() const { return address_; }

 private:
  lang::Tile address_;
};

struct LoadOptions {
  lang::Operand pred = true;  // if false, the load does nothing but counts as outstanding
  std::optional<Mbarrier> mbarrier;
};
// These start a copy of the block at `offsets`. A negative offset or stride traps.
KILN_API void async_load(const TensorDescriptor& source, const std::vector<lang::Operand>& offsets,
                         const SharedBuffer& destination, const LoadOptions& options = {},
                         lang::SourceLine line = lang::SourceLine::current());
// The mover cannot skip padding when it reads, so the layout must have none.
KILN_API void async_store(const TensorDescriptor& destination,
                          const std::vector<lang::Operand>& offsets, const SharedBuffer& source,
                          lang::SourceLine line = lang::SourceLine::current());
// Waits until at most that many loads and stores are outstanding. They finish in order.
KILN_API void async_wait(int num_outstanding = 0,
                         lang::SourceLine line = lang::SourceLine::current());

}  // namespace kiln::tdm
