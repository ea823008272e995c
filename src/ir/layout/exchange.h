// How values move between threads: for a layout conversion, and within a reduction or a scan. The
// passes size scratch memory and weigh layouts by these plans, and the targets carry them out.
//
// Partial results have *partial layouts*: the bits that have been combined are zero bases or gone,
// and each value sits at the lowest position of the elements that it stands for.
#pragma once

#include <optional>
#include <vector>

#include "ir/hardware/target.h"
#include "ir/layout/layout.h"
#include "ir/layout/shared_layout.h"

namespace kiln::ir {

enum class ConversionKind : uint8_t { none, renaming, shuffles, shared_memory };

struct Conversion {
  ConversionKind kind;
  int cost;  // in about the time of one simple instruction of each warp
};

Conversion plan_conversion(const Layout& from, const Layout& to, int element_bytes);

// An iteration through shared memory: threads store in one layout, and load in another.
struct Exchange {
  Layout from;
  Layout to;
};

struct ExchangeBuffer {
  SharedLayout layout;
  // Register bits of both layouts that the buffer leaves out. Each value of them is a round.
  uint32_t round_mask;
  int bytes;
};

ExchangeBuffer plan_buffer(const Exchange& exchange, int element_bytes, const Target& target);

// Drops `bits` from a layout: their registers go, and their threads become duplicates.
Layout combined_over(const Layout& layout, uint32_t bits);

// After each warp has reduced what it holds, this brings all warps' results to each.
std::optional<Exchange> plan_reduction(const Layout& layout, int axis);

// A scan takes the bits of its axis from the lowest, a run of one holder at a time.
struct ScanStep {
  enum class Holder : uint8_t { registers, lanes, warps };
  Holder holder;
  uint32_t bits;
  // For warps: moves the running totals so that each thread has those of all these warps.
  std::optional<Exchange> exchange;
};

std::vector<ScanStep> plan_scan(const Layout& layout, int axis);

}  // namespace kiln::ir
