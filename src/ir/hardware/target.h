// What the passes may know about a chip: its features, never its name. The modules under
// src/targets fill these in.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "ir/core/attributes.h"
#include "ir/hardware/hardware.h"
#include "ir/hardware/machine_model.h"
#include "ir/hardware/matrix.h"
#include "ir/layout/transposing_read.h"

namespace kiln::ir {

// Shared memory serves one group of lanes at a time, at full speed if they hit different banks.
struct Banks {
  int count = 32;  // of four bytes each
  // The lanes that a 16-byte read serves along with lane 0, where they are not simply the next
  // ones.
  LinearMap wide_read_lanes;
  int count_for_stores = count;
};

// A unit that moves a box of a strided tensor to or from shared memory, started by one thread.
struct CopyEngine {
  // Whether the launch encodes its descriptors, which limits them to the kernel's arguments.
  bool takes_tensor_maps = false;
  // Whether its copies are waited for as the threads' own are, by a count and then a barrier.
  bool is_counted = false;
  // If this is not 0, its buffers are row-major rather than panels. A load can pad their rows, if
  // those have a power of two of bytes, and no more than this.
  int longest_padded_row = 0;
  // Whether each warp can wait for its own stores alone.
  bool stores_by_warp = false;
  // Whether a store can add floats of up to 32 bits, and merge 32-bit integers in any way.
  bool merges = false;
  // Whether it gathers and scatters a matrix's rows, kRowsMovedTogether at a time.
  bool moves_rows = false;
};

struct Target {
  std::string name;
  int wave_size = 32;
  int max_threads = 1024;
  int shared_bytes = 0;           // the most that one block may have
  int reserved_shared_bytes = 0;  // that the driver takes besides, for each block
  int registers_per_thread = 0;   // of 32 bits
  int registers_per_block = 0;
  // The most that a multiprocessor runs at once, or 0 where the back end works that out.
  int resident_warps = 0;
  int resident_blocks = 0;
  Banks banks;
  MachineModel model;

  std::vector<MatrixInstruction> matrix_instructions;  // the best first
  // Whether those for 8-bit floats keep fewer digits of their sums than float32 has.
  bool sums_float8_imprecisely = false;
  // Loads and stores that move 8x8 matrices between panels and a matrix unit's registers.
  bool has_matrix_loads = false;
  std::vector<TransposingRead> transposing_reads;
  // The narrowest copy from global to shared memory that bypasses registers, or 0.
  int async_copy_bytes = 0;
  std::optional<CopyEngine> copy_engine;
  // Whether asynchronous units need a proxy fence to see, or overwrite, ordinary accesses.
  bool has_async_proxy = false;
  // Whether groups of this many warps can take different roles and trade registers, or 0.
  int partition_warps = 0;
  // Whether some of a block's warps can have a barrier of their own.
  bool has_named_barriers = false;
  // Whether one warp can wait for its own lanes alone, so that a block can hold several programs.
  bool has_warp_barriers = false;
  // Whether one instruction adds up to 16 bytes of floats to global memory, each atomically.
  bool has_vector_atomics = false;
  // Whether one adds a pair of float16. A single one takes a loop of compare-and-swap.
  bool has_paired_atomics = false;
  // If this is not 0, asynchronous matrix instructions accumulate in tensor memory.
  int tensor_memory_columns = 0;
  // The most blocks that can run together, reach each other's shared memory and share copies.
  int cluster_blocks = 1;
  // Whether a kernel can start before the one that it depends on has finished.
  bool overlaps_launches = false;

  // What each thread starts with, in a block whose warps will trade registers.
  int registers_at_launch(int threads) const {
    const int most = std::min(registers_per_block / threads, registers_per_thread);
    return most / kRegisterStep * kRegisterStep;
  }

  int registers_at_launch(const PartitionAttr& partitions) const {
    return registers_at_launch(partitions.resident * partitions.all_warps() * wave_size);
  }

  bool has_asynchronous_dots() const {
    return std::ranges::any_of(matrix_instructions, &MatrixInstruction::asynchronous);
  }

  const MatrixInstruction* find_matrix_instruction(const std::string& instruction) const {
    for (const MatrixInstruction& candidate : matrix_instructions) {
      if (candidate.name == instruction) return &candidate;
    }
    return nullptr;
  }

  // The instruction for a dot_scaled of these dtypes, or null.
  const MatrixInstruction* find_scaled_instruction(DType a, DType b, DType scale) const {
    for (const MatrixInstruction& candidate : matrix_instructions) {
      if (candidate.scales && candidate.a_dtype == a && candidate.b_dtype == b &&
          candidate.scale_dtype == scale)
        return &candidate;
    }
    return nullptr;
  }
};

}  // namespace kiln::ir
