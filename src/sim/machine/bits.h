// Bit fields, and sets of a warp's lanes.
#pragma once

#include <bit>
#include <cstdint>

namespace kiln::sim {

constexpr uint64_t low_bits(int count) {
  return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
}
constexpr uint64_t bit_field(uint64_t value, int first, int count) {
  return (value >> first) & low_bits(count);
}
constexpr int64_t sign_extend(uint64_t value, int bits) {
  return static_cast<int64_t>(value << (64 - bits)) >> (64 - bits);
}

inline constexpr int kMaxLanes = 64;

// Bit n stands for lane n.
using LaneMask = uint64_t;

constexpr LaneMask lane_bit(int lane) { return LaneMask{1} << lane; }
constexpr bool has_lane(LaneMask mask, int lane) { return (mask & lane_bit(lane)) != 0; }
constexpr int first_lane(LaneMask mask) { return std::countr_zero(mask); }

// The lanes of a mask in rising order: `for (int lane : Lanes(mask))`.
class Lanes {
 public:
  explicit Lanes(LaneMask mask) : mask_(mask) {}

  Lanes begin() const { return *this; }
  static Lanes end() { return Lanes(0); }
  int operator*() const { return first_lane(mask_); }
  void operator++() { mask_ &= mask_ - 1; }
  bool operator==(const Lanes&) const = default;

 private:
  LaneMask mask_;
};

}  // namespace kiln::sim
