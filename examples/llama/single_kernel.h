// All layers of a decoding step for one sequence, as one kernel.
#pragma once

#include <kiln/kiln.h>

#include <functional>

#include "checkpoint.h"
#include "linear.h"

namespace llama {

inline constexpr int kPageSize = 128;

// Each holds one layer's array after another. The last of the norms is the head's.
struct Stacks {
  Array norms, qkv, out, gate_and_up, down;  // rows of gates and of values alternate
  Array keys, values;  // by page, head, position and feature, with a sequence's pages in order
};

// Takes a token's embedding, which it overwrites, and its position. It appends to the cache, and
// writes the logits.
using SingleKernel = std::function<void(const kiln::Stream& stream, const Array& hidden,
                                        const kiln::Buffer<int>& position)>;

// Empty if the chip or the model's sizes do not suit it.
SingleKernel make_single_kernel(const kiln::Device& device, const Config& config,
                                const Stacks& stacks, const Array& head,
                                const kiln::Buffer<float>& angles,
                                const kiln::Buffer<float>& logits);

}  // namespace llama
