// AMD's chips.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "sim/machine/chip.h"

namespace kiln::sim::amd {

// Chips of one generation have the same instructions. These are bits, so that a table can name
// all the generations that have an instruction. A Chip's `version` is one of them.
using Generations = int;
inline constexpr Generations kGfx90a = 1 << 0;  // CDNA 2
inline constexpr Generations kGfx942 = 1 << 1;  // CDNA 3
inline constexpr Generations kGfx950 = 1 << 2;  // CDNA 4
inline constexpr Generations kGfx11 = 1 << 3;   // RDNA 3 and 3.5
inline constexpr Generations kGfx12 = 1 << 4;   // RDNA 4
inline constexpr Generations kGfx1250 = 1 << 5;
inline constexpr Generations kGfx9 = kGfx90a | kGfx942 | kGfx950;
inline constexpr Generations kWave32 = kGfx11 | kGfx12 | kGfx1250;
inline constexpr Generations kAll = kGfx9 | kWave32;

inline bool is_one_of(const Chip& chip, Generations generations) {
  return (chip.version & generations) != 0;
}

std::optional<Chip> find_chip(const std::string& name);

}  // namespace kiln::sim::amd
