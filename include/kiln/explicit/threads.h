// Who runs a piece of a kernel: each thread by itself, some of the warps, or a cluster of blocks.
#pragma once

#include <kiln/explicit/layouts.h>

#include <functional>
#include <initializer_list>
#include <vector>

namespace kiln {

// Each thread runs `body` by itself. Inside, a scalar is the thread's own, tl::if_ and the loops
// may diverge, and the intrinsics take the place of tiles, tl::load and tl::store. Nothing made
// inside can be used outside, but for the result of `from_fragment`.
//
// The compiler does not order these accesses to memory with any others: use tl::debug_barrier.
KILN_API void per_thread(const std::function<void()>& body,
                         lang::SourceLine line = lang::SourceLine::current());
// The same in one thread of the partition, and always the same one.
KILN_API void one_thread(const std::function<void()>& body,
                         lang::SourceLine line = lang::SourceLine::current());
// Counts from 0 in each partition.
KILN_API lang::Tile thread_index(lang::SourceLine line = lang::SourceLine::current());

// Some scalars of one thread's. Unlike a std::vector of them, it is carried when a loop assigns it.
class Fragment {
 public:
  Fragment() = default;
  Fragment(std::initializer_list<lang::Tile> values) : values_(values) {}
  Fragment(int count, const lang::Tile& value) : values_(count < 0 ? 0 : count, value) {}
  // With no move operations, an assignment always goes element by element.
  Fragment(const Fragment&) = default;
  Fragment& operator=(const Fragment&) = default;
  ~Fragment() = default;

  int size() const { return static_cast<int>(values_.size()); }
  // An element past the end has no value, so that to use it is an error at the user's line.
  lang::Tile& operator[](int index) { return has(index) ? values_[index] : missing_; }
  const lang::Tile& operator[](int index) const { return has(index) ? values_[index] : missing_; }
  auto begin() const { return values_.begin(); }
  auto end() const { return values_.end(); }
  void push_back(const lang::Tile& value) { values_.push_back(value); }

 private:
  bool has(int index) const { return index >= 0 && index < size(); }

  std::vector<lang::Tile> values_;
  lang::Tile missing_;
};

// The elements that this thread holds of a tile from outside, in the order of their registers.
KILN_API Fragment to_fragment(const lang::Operand& tile, const RegisterLayout& layout);
// The reverse, for use after `per_thread`. Call it where the threads have not diverged.
KILN_API lang::Tile from_fragment(const Fragment& values, const lang::Shape& shape,
                                  const RegisterLayout& layout,
                                  lang::SourceLine line = lang::SourceLine::current());

struct WarpPartition {
  int warps = 4;      // a power of two
  int registers = 0;  // for each thread; give all partitions a count, or none
  std::function<void()> body;
};
// Runs each body on warps of its own, in place of the kernel's `num_warps`. It ends the kernel, and
// what comes before it may hold scalars, buffers and per-thread code, but no tiles.
KILN_API void warp_specialize(const std::vector<WarpPartition>& partitions,
                              lang::SourceLine line = lang::SourceLine::current());

// Has a cluster of that many blocks run each program. Unlike `num_ctas` it splits nothing: each
// block runs the whole kernel, and they can reach each other's shared memory. Call it first.
KILN_API void set_cluster_size(int blocks, lang::SourceLine line = lang::SourceLine::current());
// This block's place in its cluster.
KILN_API lang::Tile cluster_rank(lang::SourceLine line = lang::SourceLine::current());
// Waits for every thread of the cluster that has not exited. End with it if other blocks may
// still be using this one's shared memory.
KILN_API void cluster_barrier(lang::SourceLine line = lang::SourceLine::current());

}  // namespace kiln
