// A tile's addresses as a sum of its coordinates and of scalars, each times a constant.
//
// `row + i * 1024 + arange(1024)` is one, and shows that whatever `i` is, each address belongs to
// one place of the tile. All is counted in elements and modulo 2^32, so the form stays true where
// an index wraps. Addresses that differ modulo 2^32 differ.
#pragma once

#include <optional>

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include "ir/core/ir.h"

namespace kiln::analysis {

struct LinearAddress {
  static std::optional<LinearAddress> of(const ir::Value* pointers);

  uint32_t factor_of(const ir::Value* scalar) const;

  ir::Dims shape;
  absl::InlinedVector<uint32_t, 4> strides;
  absl::flat_hash_map<const ir::Value*, uint32_t> factors;  // of scalars, the base among them
  uint32_t constant = 0;
};

// Whether the two tiles, in any iterations of any loops, either coincide place by place or share no
// address.
bool lie_on_one_grid(const LinearAddress& first, const LinearAddress& second);

// Of two tiles on one grid in a loop's body: whether `ahead`, so many iterations later, is another
// tile than `behind`.
bool are_apart(const LinearAddress& ahead, const LinearAddress& behind, const ir::Op* loop,
               int iterations);

}  // namespace kiln::analysis
