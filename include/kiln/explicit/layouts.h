// Layouts that a kernel's author chooses: of tiles in registers, and of buffers in shared memory.
// An `order` lists dimensions from the innermost outwards.
#pragma once

#include <kiln/lang/tile.h>

#include <optional>
#include <utility>
#include <variant>
#include <vector>

namespace kiln {

// Each thread holds a block of neighbours, each warp a block of threads and the program a block of
// warps. All counts are powers of two. A larger tile repeats the pattern in further registers; in a
// smaller one, threads hold duplicates.
struct BlockedLayout {
  lang::Shape size_per_thread;
  lang::Shape threads_per_warp;
  lang::Shape warps_per_cta;
  std::vector<int> order;
};

// For each bit of a register's, a lane's and a warp's number, the coordinates that it adds. Each is
// zero or a power of two along one dimension.
struct LinearLayout {
  std::vector<lang::Shape> registers;
  std::vector<lang::Shape> lanes;
  std::vector<lang::Shape> warps;
};

// The accumulator of mma.sync (version 2) or wgmma (version 3).
struct NVMMALayout {
  int version = 2;
  lang::Shape warps_per_cta;
};

// Operand 0 or 1 of that product. `k_width` neighbours along K share a 32-bit register.
struct DotOperandLayout {
  int operand_index = 0;
  NVMMALayout parent;
  int k_width = 2;
};

struct RegisterLayout {
  using Base = std::variant<BlockedLayout, LinearLayout, NVMMALayout, DotOperandLayout>;

  template <class Layout>
    requires std::is_constructible_v<Base, Layout>
  RegisterLayout(Layout layout) : base(std::move(layout)) {}

  Base base;
  std::vector<int> sliced_dims;  // that have been removed from it, in turn
};

// What is left of `parent` without a dimension, as after a reduction along it.
struct SliceLayout : RegisterLayout {
  SliceLayout(int dim, RegisterLayout parent) : RegisterLayout(std::move(parent)) {
    sliced_dims.push_back(dim);
  }
};

// Both give `tile` in that layout, and the compiler fits the layouts around it to that. They differ
// only under `forbid_implied_conversions`, where data may move between threads in the second alone.
KILN_API lang::Tile pin_layout(const lang::Operand& tile, const RegisterLayout& layout);
KILN_API lang::Tile convert_layout(const lang::Operand& tile, const RegisterLayout& layout);

// Makes it an error for the compiler to move a tile of this kernel between threads on its own.
KILN_API void forbid_implied_conversions();

// A shared layout may have fewer dimensions than its buffer. The buffer's leading ones then count
// slots, each of which has that layout.

// In row i, each group of `vec` elements moves to its number XOR (i / per_phase % max_phase).
struct SwizzledSharedLayout {
  int vec = 1;
  int per_phase = 1;
  int max_phase = 1;
  std::vector<int> order;
};

// Leaves `padding` elements free after every `interval`. Both are powers of two.
struct PaddedSharedLayout {
  struct Pair {
    int interval;
    int padding;
  };
  std::vector<Pair> interval_padding_pairs;
  std::vector<int> order;
};

// What NVIDIA's copy engine writes and wgmma reads.
struct NVMMASharedLayout {
  std::optional<int> swizzle_byte_width;  // 0, 32, 64 or 128; by default the widest that fits
  int rank = 2;
  bool transposed = false;  // the first dimension is the inner one
};

using SharedMemoryLayout =
    std::variant<NVMMASharedLayout, SwizzledSharedLayout, PaddedSharedLayout>;

}  // namespace kiln
