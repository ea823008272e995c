// Operations that make tiles or rearrange them, and a program's place in the grid.
#pragma once

#include <kiln/lang/tile.h>

#include <array>

namespace kiln::lang {

KILN_API Tile program_id(int axis, SourceLine line = SourceLine::current());
KILN_API Tile num_programs(int axis, SourceLine line = SourceLine::current());
// Renumbers (i, j) of a row-major size_i x size_j grid column by column, in groups of size_g rows.
KILN_API std::array<Tile, 2> swizzle2d(const Operand& i, const Operand& j, const Operand& size_i,
                                       const Operand& size_j, const Operand& size_g);

// start, ..., end - 1, as int32. Like every extent, the count need not be a power of two.
KILN_API Tile arange(int start, int end, SourceLine line = SourceLine::current());
KILN_API Tile full(const Shape& shape, const Operand& value, DType dtype);
KILN_API Tile zeros(const Shape& shape, DType dtype, SourceLine line = SourceLine::current());
KILN_API Tile zeros_like(const Operand& input);

KILN_API Tile broadcast_to(const Operand& input, const Shape& shape);
KILN_API Tile expand_dims(const Operand& input, int axis);
KILN_API Tile reshape(const Operand& input, const Shape& shape);
KILN_API Tile permute(const Operand& input, const std::vector<int>& dims);
// Swaps the last two dimensions.
KILN_API Tile trans(const Operand& input);

}  // namespace kiln::lang
