// Writes and reads structs field by field: "KILN", the version, then each number as it lies in a
// little-endian host's memory, and each string or list after its length.
#include "runtime/export/formats.h"

#include <cstring>
#include <type_traits>

#include <absl/strings/str_cat.h>

#include "status_macros.h"

namespace kiln::runtime {
namespace {

constexpr uint32_t kMagic = 0x4e4c494b;

absl::Status damaged_error() { return absl::DataLossError("the compiled code is damaged"); }

template <class Struct, class Wanted>
concept Is = std::is_same_v<std::remove_const_t<Struct>, Wanted>;

// A binding must name every field, so a struct that gains one stops compiling here. List the field,
// and raise kFormatVersion. In an earlier version, such a field has its default.

// This version added footprints, proofs of signs, the variants that they choose among, open
// extents, cooperative launches, and blocks of several programs.
constexpr uint32_t kVersionWithRanges = 2;
constexpr uint32_t kVersionWithPersistence = 3;

void fields(Is<Interval> auto& interval, auto& visit) {
  auto& [low, high] = interval;
  visit(low, high);
}

void fields(Is<RangeStep> auto& step, auto& visit) {
  auto& [kind, bits, is_signed, left, right, constant] = step;
  visit(kind, bits, is_signed, left, right, constant);
}

void fields(Is<UsedIndices> auto& used, auto& visit) {
  auto& [map, dim, indices, must_fit] = used;
  visit(map, dim, indices, must_fit);
}

void fields(Is<Footprint> auto& footprint, auto& visit) {
  auto& [argument, bytes, is_written, is_restrict] = footprint;
  visit(argument, bytes, is_written, is_restrict);
}

void fields(Is<Footprints> auto& footprints, auto& visit) {
  auto& [steps, pointers] = footprints;
  visit(steps, pointers);
}

void fields(Is<SignProof> auto& proof, auto& visit) {
  auto& [steps, values] = proof;
  visit(steps, values);
}

void fields(Is<RecipeStep> auto& step, auto& visit) {
  auto& [kind, bits, is_signed, left, right, constant] = step;
  visit(kind, bits, is_signed, left, right, constant);
}

void fields(Is<TensorMapSpec> auto& spec, auto& visit) {
  auto& [address, element_bytes, rank, extents, stride_bytes, box, swizzle_bytes, kind] = spec;
  visit(address, element_bytes, rank, extents, stride_bytes, box, swizzle_bytes, kind);
}

void fields(Is<TensorMapRecipe> auto& map, auto& visit) {
  auto& [fixed, address, extents, strides] = map;
  visit(fixed, address, extents, strides);
}

void fields(Is<ReportSite> auto& site, auto& visit) {
  auto& [location, text, shape, format, hex_digits] = site;
  visit(location, text, shape, format, hex_digits);
}

void fields(Is<LaunchRecipe> auto& recipe, auto& visit) {
  auto& [steps, maps, reports, ranges, used_indices] = recipe;
  visit(steps, maps, reports);
  if (visit.version >= kVersionWithRanges) visit(ranges, used_indices);
}

void fields(Is<KernelImage> auto& image, auto& visit) {
  auto& [entry, code, threads, shared_bytes, cluster_size, recipe, launch_pdl, nvshmem,
         is_cooperative, programs_per_block, is_persistent] = image;
  visit(entry, code, threads, shared_bytes, cluster_size, recipe, launch_pdl, nvshmem);
  if (visit.version >= kVersionWithRanges) visit(is_cooperative, programs_per_block);
  if (visit.version >= kVersionWithPersistence) visit(is_persistent);
}

void fields(Is<Parameter> auto& parameter, auto& visit) {
  auto& [kind, pointee_bytes, type, most_divisor] = parameter;
  visit(kind, pointee_bytes, type);
}

void fields(Is<Signature> auto& signature, auto& visit) {
  auto& [label, parameters, footprints, signs] = signature;
  visit(label, parameters);
  if (visit.version >= kVersionWithRanges) visit(footprints, signs);
}

void fields(Is<Variant> auto& variant, auto& visit) {
  // An export takes no argument to be near its accesses and no loop to be short, as by default.
  auto& [facts, use_copy_engine, overlapping, signs_unproved, far_reaching, loop_counts] = variant;
  visit(facts, use_copy_engine);
  if (visit.version >= kVersionWithRanges) visit(overlapping, signs_unproved);
}

void fields(Is<PackagedVariant> auto& packaged, auto& visit) {
  auto& [target, variant, image] = packaged;
  visit(target, variant, image);
}

void fields(Is<Package> auto& package, auto& visit) {
  auto& [signature, variants] = package;
  visit(signature, variants);
}

void fields(Is<SavedImage> auto& saved, auto& visit) {
  auto& [key, image] = saved;
  visit(key, image);
}

void fields(Is<SavedKernels> auto& saved, auto& visit) {
  auto& [chip, code_kind, target, features, images] = saved;
  visit(chip, code_kind, target, features, images);
}

template <class T>
concept List = requires(T list) { list.data(); };

template <class T>
concept ListOfScalars = List<T> && std::is_scalar_v<typename T::value_type>;

struct Writer {
  std::string bytes;
  uint32_t version = kFormatVersion;

  void operator()(const auto&... values) { (write(values), ...); }

  template <class T>
  void write(const T& value) {
    if constexpr (List<T>) write(uint64_t{value.size()});
    if constexpr (std::is_scalar_v<T>) {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else if constexpr (ListOfScalars<T>) {
      bytes.append(reinterpret_cast<const char*>(value.data()), value.size() * sizeof value[0]);
    } else if constexpr (List<T>) {
      for (const auto& item : value) write(item);
    } else {
      fields(value, *this);
    }
  }
};

// After it has run out of bytes it leaves values as they are.
struct Reader {
  std::string_view rest;
  bool ok = true;
  uint32_t version = 0;

  void operator()(auto&... values) { (read(values), ...); }

  void take(void* destination, size_t bytes) {
    ok = ok && bytes <= rest.size();
    if (!ok || bytes == 0) return;
    std::memcpy(destination, rest.data(), bytes);
    rest.remove_prefix(bytes);
  }

  void read_length(List auto& list) {
    uint64_t length = 0;
    read(length);
    if constexpr (requires { list.resize(0); }) {
      if (length <= rest.size()) list.resize(length);
    }
    ok = ok && length == list.size();
  }

  template <class T>
  void read(T& value) {
    if constexpr (List<T>) read_length(value);
    if constexpr (std::is_same_v<T, bool>) {
      uint8_t byte = 0;
      read(byte);
      value = byte == 1;
      ok = ok && byte <= 1;
    } else if constexpr (std::is_scalar_v<T>) {
      take(&value, sizeof value);
    } else if constexpr (ListOfScalars<T>) {
      take(value.data(), value.size() * sizeof value[0]);
    } else if constexpr (List<T>) {
      for (auto& item : value) read(item);
    } else {
      fields(value, *this);
    }
  }
};

// Reads the header, and then all of the rest into `values`.
absl::Status decode(std::string_view bytes, auto&... values) {
  Reader reader{bytes};
  uint32_t magic = 0;
  reader(magic, reader.version);
  if (!reader.ok || magic != kMagic) return absl::DataLossError("this is not Kiln's compiled code");
  if (reader.version < 1 || reader.version > kFormatVersion) {
    return absl::DataLossError(absl::StrCat(
        "the compiled code has format ", reader.version, ", and this runtime reads formats up to ",
        kFormatVersion, ": use the runtime of the release that exported it"));
  }
  reader(values...);
  return reader.ok && reader.rest.empty() ? absl::OkStatus() : damaged_error();
}

std::string encode_with_checksum(const auto& value) {
  Writer writer;
  writer(kMagic, kFormatVersion, value);
  writer(checksum_of(writer.bytes));
  return std::move(writer.bytes);
}

absl::Status decode_with_checksum(std::string_view bytes, auto& value) {
  uint64_t checksum = 0;
  KILN_RETURN_IF_ERROR(decode(bytes, value, checksum));
  bytes.remove_suffix(sizeof checksum);
  return checksum == checksum_of(bytes) ? absl::OkStatus() : damaged_error();
}

}  // namespace

uint64_t checksum_of(std::string_view bytes) {
  constexpr uint64_t kOffsetBasis = 0xcbf29ce484222325;
  constexpr uint64_t kPrime = 0x100000001b3;
  uint64_t hash = kOffsetBasis;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * kPrime;
  return hash;
}

// An image needs no checksum of its own, since the cache has one for each entry.
std::string encode(const KernelImage& image) {
  Writer writer;
  writer(kMagic, kFormatVersion, image);
  return std::move(writer.bytes);
}

std::string encode(const Package& package) { return encode_with_checksum(package); }
std::string encode(const SavedKernels& saved) { return encode_with_checksum(saved); }

absl::StatusOr<KernelImage> decode_image(std::string_view bytes) {
  KernelImage image;
  KILN_RETURN_IF_ERROR(decode(bytes, image));
  return image;
}

absl::StatusOr<Package> decode_package(std::string_view bytes) {
  Package package;
  KILN_RETURN_IF_ERROR(decode_with_checksum(bytes, package));
  const size_t argument_count = package.signature.parameters.size();
  if (!package.signature.footprints.is_sound(argument_count)) return damaged_error();
  if (!package.signature.signs.is_sound(argument_count)) return damaged_error();
  for (const auto& [target, variant, image] : package.variants) {
    if (variant.facts.size() != argument_count || !image.recipe.is_sound(argument_count) ||
        image.programs_per_block < 1) {
      return damaged_error();
    }
  }
  return package;
}

absl::StatusOr<SavedKernels> decode_saved_kernels(std::string_view bytes) {
  SavedKernels saved;
  KILN_RETURN_IF_ERROR(decode_with_checksum(bytes, saved));
  return saved;
}

}  // namespace kiln::runtime
