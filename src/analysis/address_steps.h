// How far apart the addresses of a tile's elements are, by working a few of them out.
//
// Index facts are proofs, and so say nothing of an index such as `x % 197 + 200 * (x / 197)`,
// although nearly all of its neighbours are next to each other. This is for costs, where a good
// guess is enough.
#pragma once

#include <optional>

#include <absl/container/inlined_vector.h>

#include "analysis/index_analysis.h"

namespace kiln::analysis {

// For each bit of a position in the tile (ir::Cover), the bytes from the first element's address to
// that of the element whose position has only that bit.
using AddressSteps = absl::InlinedVector<int64_t, 16>;

// In the first iteration of the first program. Nothing if a step depends on memory, or if nothing
// tells which of the strides that are arguments is the shortest.
std::optional<AddressSteps> sample_address_steps(const ir::Value* pointers,
                                                 const IndexAnalysis& indices);

}  // namespace kiln::analysis
