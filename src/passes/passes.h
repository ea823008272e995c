// The passes. pipeline.cc gives their order, and each one's file says how it works.
#pragma once

#include <absl/status/status.h>

#include "ir/ir.h"
#include "ir/target.h"

namespace kiln::passes {

using Pass = absl::Status(ir::Function& function, const ir::Target& target);

// On traced IR.
Pass simplify, split_pointers, hoist_scalars, legalize_descriptors, promote_pointers, join_loops,
    split_programs;
Pass unroll_loops, decode_scaled_dots;
// Before planning, and after scheduling.
Pass plan_explicit, finish_explicit;
// To planned IR, and to IR that is laid out.
Pass plan, keep_accumulators, assign_layouts;
// On IR that is laid out.
Pass stage_stores, interleave_products;
Pass hoist_tiles, make_scratch, specialize_warps, pair_products, size_rings, overlap_mma,
    expand_stages;
// To allocated IR, and on it.
Pass allocate_shared, insert_barriers;

}  // namespace kiln::passes
