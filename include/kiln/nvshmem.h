// Kernels that talk across GPUs through NVSHMEM, and the host's side of that. A PE is one member of
// a job: a process with a GPU, or a thread with a simulator. docs/multi-gpu.md is the guide.
#pragma once

#include <kiln/device.h>
#include <kiln/lang/tile.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace kiln::nvshmem {

// What the PEs of a job find each other by. Send it to them as bytes.
using UniqueId = std::array<std::byte, 128>;
// PE 0 makes it.
KILN_API absl::StatusOr<UniqueId> unique_id(const Device& device);

// This PE's place in a job. Copies refer to the same one, which ends when they and its buffers are
// gone. Every PE must start, allocate, free, call `barrier` and end in the same order: each of
// those waits for the others.
class KILN_API World {
 public:
  static absl::StatusOr<World> start(const Device& device, const UniqueId& id, int my_pe,
                                     int n_pes);
  // Uses the NVSHMEM that the application has started on this device, and leaves it running.
  static absl::StatusOr<World> join(const Device& device);

  int my_pe() const { return my_pe_; }
  int n_pes() const { return n_pes_; }

  // A symmetric buffer: each PE has one of this size, and an address in its own stands for the same
  // place in another's. It starts as zeros.
  template <Element T>
  absl::StatusOr<Buffer<T>> allocate(size_t count) const {
    return heap_.allocate<T>(count);
  }
  // Waits until all PEs are here, and their launches and transfers are complete.
  absl::Status barrier() const;

 private:
  explicit World(Device heap);

  Device heap_;
  int my_pe_;
  int n_pes_;
};

// The rest is for kernels, and takes scalars. In tile code, a call happens once for the program, in
// order with its loads and stores. Inside kiln::per_thread each thread calls for itself, but a
// `_warp` or `_block` form needs all the threads of one, with the same arguments.

using lang::Operand;
using lang::SourceLine;

enum class SignalOp : uint8_t { set, add };
enum class Compare : uint8_t { eq, ne, gt, le, lt, ge };

KILN_API lang::Tile my_pe(SourceLine line = SourceLine::current());
KILN_API lang::Tile n_pes(SourceLine line = SourceLine::current());

// Start a copy from the symmetric `source` on `pe`. It is complete after `quiet`.
KILN_API void getmem_nbi(const Operand& destination, const Operand& source, const Operand& bytes,
                         const Operand& pe);
KILN_API void getmem_nbi_warp(const Operand& destination, const Operand& source,
                              const Operand& bytes, const Operand& pe);
KILN_API void getmem_nbi_block(const Operand& destination, const Operand& source,
                               const Operand& bytes, const Operand& pe);

// Start a copy to the symmetric `destination` on `pe`. Until `quiet`, `source` must not change.
KILN_API void putmem_nbi(const Operand& destination, const Operand& source, const Operand& bytes,
                         const Operand& pe);
KILN_API void putmem_nbi_warp(const Operand& destination, const Operand& source,
                              const Operand& bytes, const Operand& pe);
KILN_API void putmem_nbi_block(const Operand& destination, const Operand& source,
                               const Operand& bytes, const Operand& pe);

// A put, and once it has arrived a `signal_op`.
KILN_API void putmem_signal_nbi(const Operand& destination, const Operand& source,
                                const Operand& bytes, const Operand& signal, const Operand& value,
                                SignalOp op, const Operand& pe);
KILN_API void putmem_signal_nbi_warp(const Operand& destination, const Operand& source,
                                     const Operand& bytes, const Operand& signal,
                                     const Operand& value, SignalOp op, const Operand& pe);
KILN_API void putmem_signal_nbi_block(const Operand& destination, const Operand& source,
                                      const Operand& bytes, const Operand& signal,
                                      const Operand& value, SignalOp op, const Operand& pe);

// Atomically updates the symmetric uint64 that `signal` points to, on `pe`.
KILN_API void signal_op(const Operand& signal, const Operand& value, SignalOp op,
                        const Operand& pe);
// Waits until a symmetric integer of 32 or 64 bits, on this PE, compares so with `value`.
KILN_API void wait_until(const Operand& address, Compare compare, const Operand& value);

// The puts and signals so far reach each PE before later ones do.
KILN_API void fence(SourceLine line = SourceLine::current());
// Waits until the gets, puts and signals so far are complete.
KILN_API void quiet(SourceLine line = SourceLine::current());
// A `quiet`, and a wait for every PE to do the same. Only one program of each PE may call it.
KILN_API void barrier_all(SourceLine line = SourceLine::current());

}  // namespace kiln::nvshmem
