// The passes. pipeline.cc gives their order, and each one's file says how it works.
#pragma once

#include <absl/status/status.h>

#include "ir/core/ir.h"
#include "ir/hardware/target.h"

namespace kiln::passes {

using Pass = absl::Status(ir::Function& function, const ir::Target& target);

// On traced IR.
Pass assume_signs;
Pass simplify;
Pass guard_long_loops;
Pass merge_branches;
Pass nest_loops;
Pass merge_loads;
Pass count_loops;
Pass sink_loads;
Pass merge_counters;
Pass decode_scaled_dots;
Pass unroll_short_loops;
Pass split_pointers;
Pass compact_loads;
Pass promote_pointers;
Pass skip_iterations;
Pass transpose_dots;
Pass choose_warps;
Pass join_loops;
Pass split_programs;
Pass unroll_loops;
Pass promote_sums;
Pass legalize_descriptors;
Pass narrow_comparisons;
Pass plan_explicit;
Pass hoist_scalars;
Pass plan;

// On planned IR.
Pass keep_accumulators;
Pass assign_layouts;

// On IR that is laid out.
Pass stage_stores;
Pass hoist_tiles;
Pass prefetch_loads;
Pass fuse_reductions;
Pass make_scratch;
Pass choose_stages;
Pass specialize_warps;
Pass pair_dots;
Pass reread_operands;
Pass make_persistent;
Pass alternate_teams;
Pass size_rings;
Pass schedule_loops;
Pass overlap_tensor_dots;
Pass expand_stages;
Pass overlap_reads;
Pass hoist_loads;
Pass mark_read_only;
Pass finish_explicit;
Pass allocate_shared;

// On allocated IR.
Pass insert_barriers;
Pass start_early;

}  // namespace kiln::passes
