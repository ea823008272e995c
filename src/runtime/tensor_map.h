// What a copy engine must be told about a tensor in global memory, and the form a kernel takes it
// in.
#pragma once

#include <array>
#include <cstdint>

namespace kiln::runtime {

inline constexpr int kMaxTensorRank = 5;

// Only a copy that reduces does arithmetic; to the others, all kinds of one size are alike.
enum class ElementKind : uint8_t { unsigned_integer, signed_integer, ieee_float, bfloat };

// The arguments of cuTensorMapEncodeTiled. Dimension 0 is the innermost, as it is there. Elements
// outside the tensor read as zero.
struct TensorMapSpec {
  uint64_t address = 0;
  int element_bytes = 0;
  int rank = 0;
  std::array<uint64_t, kMaxTensorRank> extents{};
  std::array<uint64_t, kMaxTensorRank> stride_bytes{};  // entry 0 is the element's size
  std::array<uint32_t, kMaxTensorRank> box{};
  int swizzle_bytes = 0;  // 0 (none), 32, 64 or 128
  ElementKind element_kind = ElementKind::unsigned_integer;

  bool operator==(const TensorMapSpec&) const = default;
};

// An encoded TensorMapSpec. Only the backend that made it knows its contents.
struct alignas(64) TensorMap {
  std::array<uint8_t, 128> bytes;
};

}  // namespace kiln::runtime
