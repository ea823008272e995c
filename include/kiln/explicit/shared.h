// Buffers in shared memory that a kernel's author allocates, views, reads and writes.
#pragma once

#include <kiln/explicit/layouts.h>

#include <vector>

namespace kiln {

namespace detail {
struct BufferAccess;
}

// A buffer, or a view of a part of one. It is not a variable: loops do not carry it, so index a
// buffer of several slots with a tile that they do carry.
//
// The compiler puts barriers and proxy fences between the loads, stores and dots of one partition.
// What reaches a buffer through its address, or from another partition, is the author's to order.
class KILN_API SharedBuffer {
 public:
  DType dtype() const { return dtype_; }
  const lang::Shape& shape() const { return shape_; }

  // One entry of the first dimension, which the view lacks.
  SharedBuffer index(const lang::Operand& position) const;
  SharedBuffer slice(int start, int length, int dim = 0,
                     lang::SourceLine line = lang::SourceLine::current()) const;
  // As slice(position * length, length, dim), for a position that is known only at run time.
  SharedBuffer part(const lang::Operand& position, int length, int dim = 0) const;
  SharedBuffer permute(const std::vector<int>& dims,
                       lang::SourceLine line = lang::SourceLine::current()) const;
  // Swaps the last two dimensions.
  SharedBuffer transpose(lang::SourceLine line = lang::SourceLine::current()) const;

  lang::Tile load(lang::SourceLine line = lang::SourceLine::current()) const;
  lang::Tile load(const RegisterLayout& layout,
                  lang::SourceLine line = lang::SourceLine::current()) const;
  // Converts and broadcasts `value` to the buffer's dtype and shape.
  void store(const lang::Operand& value) const;

  // The uint32 address in shared memory of an element, by default of the first, for intrinsics.
  lang::Tile address(const std::vector<lang::Operand>& coordinates = {},
                     lang::SourceLine line = lang::SourceLine::current()) const;

 private:
  friend struct detail::BufferAccess;

  detail::Handle handle_;
  DType dtype_ = DType::int32;
  lang::Shape shape_;
};

// The buffer is not initialised, and keeps its memory until the kernel ends.
KILN_API SharedBuffer allocate_shared_memory(DType dtype, const lang::Shape& shape,
                                             const SharedMemoryLayout& layout,
                                             lang::SourceLine line = lang::SourceLine::current());
// Row-major, with no swizzle or padding.
KILN_API SharedBuffer allocate_shared_memory(DType dtype, const lang::Shape& shape,
                                             lang::SourceLine line = lang::SourceLine::current());

}  // namespace kiln
