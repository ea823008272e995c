// Holds the simulator's conversions of narrow floats to LLVM's.
#include "sim/machine/floats.h"

#include <cmath>

#include <gtest/gtest.h>
#include <llvm/ADT/APFloat.h>

namespace kiln::sim {
namespace {

using llvm::APFloat;

struct FormatPair {
  const FloatFormat& ours;
  const llvm::fltSemantics& theirs;
};

const FormatPair kFormats[] = {
    {kHalf, APFloat::IEEEhalf()},           {kBfloat, APFloat::BFloat()},
    {kE4m3, APFloat::Float8E4M3FN()},       {kE5m2, APFloat::Float8E5M2()},
    {kE4m3Fnuz, APFloat::Float8E4M3FNUZ()}, {kE5m2Fnuz, APFloat::Float8E5M2FNUZ()},
    {kE3m2, APFloat::Float6E3M2FN()},       {kE2m3, APFloat::Float6E2M3FN()},
    {kE2m1, APFloat::Float4E2M1FN()},
};

constexpr std::pair<Rounding, llvm::RoundingMode> kRoundings[] = {
    {Rounding::nearest_even, llvm::RoundingMode::NearestTiesToEven},
    {Rounding::nearest_away, llvm::RoundingMode::NearestTiesToAway},
    {Rounding::toward_zero, llvm::RoundingMode::TowardZero},
    {Rounding::down, llvm::RoundingMode::TowardNegative},
    {Rounding::up, llvm::RoundingMode::TowardPositive},
};

bool same(double a, double b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

TEST(Floats, EveryEncodingHasTheSameValue) {
  for (const auto& [ours, theirs] : kFormats) {
    for (uint64_t bits = 0; bits >> ours.bits == 0; ++bits) {
      const double expected = APFloat(theirs, llvm::APInt(ours.bits, bits)).convertToDouble();
      ASSERT_TRUE(same(ours.decode(bits), expected)) << ours.bits << " bits: " << bits;
    }
  }
}

TEST(Floats, RoundsAtAndAroundEveryTieTheSame) {
  for (const auto& [ours, theirs] : kFormats) {
    const uint64_t step = ours.bits <= 8 ? 1 : 31;
    for (uint64_t bits = 1; bits >> (ours.bits - 1) == 0; bits += step) {
      const double below = ours.decode(bits - 1);
      const double gap = ours.decode(bits) - below;
      for (double part : {0.0, 0.499, 0.5, 0.501, 1.5, 1.501, 1e6}) {
        for (double value : {below + part * gap, -below - part * gap}) {
          for (const auto& [rounding, mode] : kRoundings) {
            APFloat expected(value);
            bool is_inexact = false;
            expected.convert(theirs, mode, &is_inexact);
            ASSERT_TRUE(same(ours.decode(ours.round(value, rounding)), expected.convertToDouble()))
                << value << " to " << ours.bits << " bits, rounding " << static_cast<int>(rounding);
          }
        }
      }
    }
  }
}

}  // namespace
}  // namespace kiln::sim
