// The stored forms of compiled code: an image in the disk cache, a package in an exported object.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <absl/status/statusor.h>

#include "runtime/backend.h"
#include "runtime/signature.h"

namespace kiln::runtime {

// Rises with every change to a struct that formats.cc lists, or to what a field of one means. Users
// keep exported packages, so the reader must then go on reading the earlier versions too.
inline constexpr uint32_t kFormatVersion = 3;

struct PackagedVariant {
  std::string target;
  Variant variant;
  KernelImage image;
};

// All that was exported of one kernel.
struct Package {
  Signature signature;
  std::vector<PackagedVariant> variants;  // of those that fit a launch, the first is the best
};

struct SavedImage {
  std::string key;
  KernelImage image;
};

// What a rehearsal needed on one kind of chip.
struct SavedKernels {
  std::string chip;
  CodeKind code_kind = CodeKind::machine;
  std::string target;         // that the code was compiled for
  std::vector<int> features;  // of that target, as ChipFeatures has them
  std::vector<SavedImage> images;
};

std::string encode(const KernelImage& image);
std::string encode(const Package& package);
std::string encode(const SavedKernels& saved);

// The last eight bytes of a package, or of saved kernels, are this checksum of the others: 64-bit
// FNV-1a.
uint64_t checksum_of(std::string_view bytes);

// The error is DataLoss.
absl::StatusOr<KernelImage> decode_image(std::string_view bytes);
absl::StatusOr<Package> decode_package(std::string_view bytes);
absl::StatusOr<SavedKernels> decode_saved_kernels(std::string_view bytes);

}  // namespace kiln::runtime
