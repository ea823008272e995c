// The lowerings that follow from layouts alone, and so serve every target.
#pragma once

#include <span>

#include "ir/layout/exchange.h"
#include "targets/common/emitter.h"

namespace kiln::targets {

struct Buffer;
class LineTable;
class Timers;

// Fills `module` with the kernel, and sets the entry, threads and tensor maps of `code`.
absl::Status lower_kernel(llvm::Module& module, const ir::Function& function, const Chip& chip,
                          Code& code);
// What Emitter::lower_region calls.
Slots lower_region(Emitter& emitter, LineTable& lines, Timers& timers, const ir::Region& region);

using Lowering = void(Emitter& emitter, const ir::Op& op);

Lowering lower_elementwise, lower_cast, lower_sine_or_cosine;
Lowering lower_arange, lower_rearrangement, lower_conversion;
Lowering lower_load, lower_store, lower_atomic;
Lowering lower_shared_load, lower_shared_store, lower_channel_step, lower_skip;
Lowering lower_reduce, lower_scan;
Lowering lower_shared_gather, lower_shared_count;
Lowering lower_map, lower_assembly, lower_call, lower_assume;
Lowering lower_to_fragment, lower_from_fragment, lower_shared_view, lower_shared_address;
Lowering lower_mma, lower_fma_dot;

// Lowers a comparison, if each thread has a long run of indices on one side and a bound on the
// other.
bool try_to_compare_runs(Emitter& emitter, const ir::Op& op);

// Supplies the functions that the kernel calls: from the user's libraries, then from the vendor's.
absl::Status link_libraries(Emitter& emitter);

// Moves each of `tiles`, which are of the types of `op`'s results, through `op`'s scratch.
void exchange_through_scratch(Emitter& emitter, const ir::Op& op, const ir::Exchange& exchange,
                              std::span<Slots> tiles);

// Where a tensor copy starts in its tensor.
Slots block_offsets(const Emitter& emitter, const ir::Op& op);
// Does a tensor copy with ordinary accesses, shared among `workers` threads.
void copy_block_by_elements(Emitter& emitter, const ir::Op& op, const Buffer& buffer,
                            const Slots& offsets, llvm::Value* worker, int workers);

// Calls visit(slots) for each vector of a load, store or copy that is not dead.
void for_each_vector(const ir::Layout& layout, const ir::AccessAttr& access,
                     llvm::function_ref<void(llvm::ArrayRef<int> slots)> visit);

llvm::Value* num_programs(Emitter& emitter, int axis);
// For a persistent kernel.
llvm::Value* count_own_programs(Emitter& emitter);
llvm::Value* nth_program(Emitter& emitter, llvm::Value* turn, int axis);

}  // namespace kiln::targets
