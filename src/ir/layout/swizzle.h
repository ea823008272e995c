// Chooses a buffer's swizzle from the register layouts that write and read it.
#pragma once

#include <span>

#include "ir/hardware/target.h"
#include "ir/layout/layout.h"

namespace kiln::ir {

struct SharedAccess {
  // Its bases are positions in the numbering that `choose_swizzle` is given.
  LinearMap registers;
  LinearMap lanes;
  bool is_read;
  int least_bytes = 0;  // its vector cannot be split into narrower accesses
};

// What the banks see of a read into `layout`: a transposing read, if the chip has one whose vector
// lies along `order`.
SharedAccess read_as_served(const Layout& layout, const LinearMap& order, int element_bytes,
                            const Target& target);

struct Swizzle {
  LinearMap offsets;  // of each bit in the order that was given
  int cost;           // cycles that the banks spend on one warp's accesses
};

// `order` lists position bits from the one that is to be contiguous outwards. Other bits do not
// affect the offset. The result XORs bits of the line's number into the number of the bank.
Swizzle choose_swizzle(const LinearMap& order, std::span<const SharedAccess> accesses,
                       int element_bytes, const Banks& banks);

}  // namespace kiln::ir
