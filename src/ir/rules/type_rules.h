// The type rules that the op table names. Each gives what is wrong with an op, or nothing, and may
// rely on the counts of operands and regions in the table. Layouts are not their concern.
#pragma once

#include <string>

namespace kiln::ir {
struct Op;
}

namespace kiln::ir::type_rules {

using Rule = std::string(const Op&);

// Ops that the front end traces.
Rule constant, grid, arange, splat, broadcast, reshape, permute, hint, window;
Rule arithmetic, bitwise, floating, math, compare, select, cast, bitcast, offset;
Rule load, store, atomic, tensor_load, tensor_store;
Rule dot, dot_scaled, reduce, scan, gather, histogram, map, external;
Rule control, yield, no_values, assume, trap, report, special_register;

// Ops that passes make.
Rule convert_layout, shared_alloc, shared_load, shared_store, shared_count;
Rule channel, channel_slot, channel_step, copy_in, tensor_copy, mma_wait, partitions;
Rule tmem_access, tmem_mma;
Rule warp_copy_out, undefined, block_rank, nth_program, reduce_blocks;

// The explicit level.
Rule pin_layout, per_thread, thread_index, to_fragment, from_fragment, intrinsic;
Rule shared_view, shared_address, tensor_map, mover, memrealtime;

}  // namespace kiln::ir::type_rules
