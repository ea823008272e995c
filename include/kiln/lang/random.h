// Counter-based random numbers: Philox (Salmon, Moraes, Dror and Shaw), drawn as Triton draws them.
#pragma once

#include <kiln/lang/tile.h>

#include <array>

namespace kiln::lang {

struct RandomOptions {
  int n_rounds = 10;
};

// One draw for each offset: a uint32, a float32 in [0, 1), or a standard normal one.
KILN_API Tile randint(const Operand& seed, const Operand& offset, RandomOptions options = {});
KILN_API Tile rand(const Operand& seed, const Operand& offset, RandomOptions options = {});
KILN_API Tile randn(const Operand& seed, const Operand& offset, RandomOptions options = {});
// Four for the price of one. The first is the draw above.
KILN_API std::array<Tile, 4> randint4x(const Operand& seed, const Operand& offset,
                                       RandomOptions options = {});
KILN_API std::array<Tile, 4> rand4x(const Operand& seed, const Operand& offset,
                                    RandomOptions options = {});
KILN_API std::array<Tile, 4> randn4x(const Operand& seed, const Operand& offset,
                                     RandomOptions options = {});

// The generator itself, on counters of 32 or 64 bits.
KILN_API std::array<Tile, 4> philox(const Operand& seed, const Operand& c0, const Operand& c1,
                                    const Operand& c2, const Operand& c3,
                                    RandomOptions options = {});
KILN_API std::array<Tile, 4> philox_impl(const Operand& c0, const Operand& c1, const Operand& c2,
                                         const Operand& c3, const Operand& k0, const Operand& k1,
                                         RandomOptions options = {});
KILN_API Tile uint_to_uniform_float(const Operand& x);
// The Box-Muller transform.
KILN_API std::array<Tile, 2> pair_uniform_to_normal(const Operand& u1, const Operand& u2);

}  // namespace kiln::lang
