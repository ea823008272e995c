// Writes, reads and runs cases.
#include "case.h"

#include <kiln/dynamic_kernel.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <sstream>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "choices.h"
#include "status_macros.h"

namespace kiln::fuzz {
namespace {

using Bytes = std::vector<uint8_t>;

int byte_width(DType dtype) { return (lang::Type(dtype).bit_width() + 7) / 8; }

uint64_t encode(DType dtype, double number) {
  if (dtype == DType::float64) return std::bit_cast<uint64_t>(number);
  if (dtype == DType::float32) return std::bit_cast<uint32_t>(static_cast<float>(number));
  return detail::encode_narrow_float(dtype, number);
}

double decode(DType dtype, uint64_t bits) {
  if (dtype == DType::float64) return std::bit_cast<double>(bits);
  if (dtype == DType::float32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  return detail::decode_narrow_float(dtype, bits);
}

Bytes initial_bytes(const Argument& argument, uint64_t seed) {
  const DType dtype = *argument.pointee;
  std::vector<uint64_t> allowed;
  if (dtype == DType::int1) allowed = {0, 1};
  if (lang::Type(dtype).is_floating()) {
    for (int number = -data_bound(dtype); number <= data_bound(dtype); ++number) {
      allowed.push_back(encode(dtype, number));
    }
  }
  const size_t width = byte_width(dtype);
  Bytes bytes(argument.count * width);
  for (size_t at = 0; at < bytes.size(); at += width) {
    seed = scramble(seed);
    const uint64_t bits = allowed.empty() ? seed : allowed[seed % allowed.size()];
    std::memcpy(&bytes[at], &bits, width);
  }
  return bytes;
}

// The argument with the most bytes of those that lie in the same buffer as this one.
size_t owner_of_buffer(const std::vector<Argument>& arguments, size_t position) {
  const std::optional<int> shared = arguments[position].shared_buffer;
  if (!shared) return position;
  const auto bytes_in_buffer = [&](const Argument& argument) {
    return argument.shared_buffer == shared ? argument.count * byte_width(*argument.pointee) : 0;
  };
  return std::ranges::max_element(arguments, {}, bytes_in_buffer) - arguments.begin();
}

// What each buffer holds after the launch, in the place of its owner.
absl::StatusOr<std::vector<Bytes>> run(const Case& subject, const DynamicKernel& kernel,
                                       const Device& device) {
  std::vector<Buffer<uint8_t>> buffers(subject.arguments.size());
  DynamicKernel::Arguments arguments;
  for (const Argument& argument : subject.arguments) {
    if (!argument.pointee) {
      arguments.emplace_back(argument.number);
      continue;
    }
    const size_t owner = owner_of_buffer(subject.arguments, arguments.size());
    Buffer<uint8_t>& buffer = buffers[owner];
    if (buffer.size() == 0) {
      KILN_ASSIGN_OR_RETURN(buffer, device.upload(initial_bytes(subject.arguments[owner], owner)));
    }
    void* address = buffer.data() + argument.number * byte_width(*argument.pointee);
    arguments.emplace_back(address);
  }
  KILN_RETURN_IF_ERROR(kernel.launch(device, {subject.grid[0], subject.grid[1]}, arguments));
  KILN_RETURN_IF_ERROR(device.synchronize());
  std::vector<Bytes> results;
  for (const Buffer<uint8_t>& buffer : buffers) {
    KILN_ASSIGN_OR_RETURN(results.emplace_back(), buffer.download());
  }
  return results;
}

// Empty if there is none.
std::string difference(const Argument& argument, const Bytes& expected, const Bytes& actual) {
  const DType dtype = *argument.pointee;
  const bool is_float = lang::Type(dtype).is_floating();
  const int width = byte_width(dtype);
  std::string first;
  int count = 0;
  for (int index = 0; index < argument.count; ++index) {
    uint64_t wanted = 0;
    uint64_t found = 0;
    std::memcpy(&wanted, &expected[index * width], width);
    std::memcpy(&found, &actual[index * width], width);
    if (wanted == found || (is_float && decode(dtype, wanted) == decode(dtype, found))) continue;
    if (count++ > 0) continue;
    const auto show = [&](uint64_t bits) {
      return is_float ? absl::StrCat(decode(dtype, bits)) : absl::StrFormat("%#x", bits);
    };
    first = absl::StrCat("element ", index - argument.number, " is ", show(found), ", not ",
                         show(wanted));
  }
  return count == 0 ? "" : absl::StrCat(first, ", and ", count - 1, " more differ");
}

}  // namespace

int data_bound(DType dtype) {
  if (dtype == DType::float8e4b15) return 1;
  return byte_width(dtype) == 1 ? 2 : 4;
}

std::string Case::text() const {
  std::string text = absl::StrFormat("// device: %s\n// schedule: %d\n// grid: %d %d\n", device,
                                     schedule, grid[0], grid[1]);
  for (const auto& [number, pointee, count, shared_buffer] : arguments) {
    if (!pointee) {
      absl::StrAppendFormat(&text, "// number: %d\n", number);
      continue;
    }
    absl::StrAppendFormat(&text, "// buffer: %d %s from %d\n", count, lang::Type(*pointee).name(),
                          number);
    if (shared_buffer) absl::StrAppendFormat(&text, "// shares: %d\n", *shared_buffer);
  }
  return text + ir;
}

absl::StatusOr<Case> Case::parse(const std::string& text) {
  Case result;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("// ")) {
      absl::StrAppend(&result.ir, line, "\n");
      continue;
    }
    std::istringstream words(line.substr(3));
    std::string field;
    words >> field;
    if (field == "device:") words >> result.device;
    if (field == "schedule:") words >> result.schedule;
    if (field == "grid:") words >> result.grid[0] >> result.grid[1];
    if (field == "number:") words >> result.arguments.emplace_back().number;
    if (field == "buffer:") {
      Argument& buffer = result.arguments.emplace_back();
      std::string dtype;
      std::string from;
      words >> buffer.count >> dtype >> from >> buffer.number;
      const std::optional<lang::Type> type = lang::Type::parse(dtype);
      if (type) buffer.pointee = type->dtype;
      if (!type || buffer.count < 1) words.setstate(std::ios::failbit);
    }
    if (field == "shares:") {
      if (result.arguments.empty() || !result.arguments.back().pointee) {
        words.setstate(std::ios::failbit);
      } else {
        words >> result.arguments.back().shared_buffer.emplace();
      }
    }
    if (!words) return absl::InvalidArgumentError(absl::StrCat("cannot read `", line, "`"));
  }
  return result;
}

absl::Status check(const Case& subject) {
  KILN_ASSIGN_OR_RETURN(const DynamicKernel kernel, DynamicKernel::read(subject.text(), "case"));
  KILN_ASSIGN_OR_RETURN(const Device cpu, Device::open("cpu"));
  // With so few multiprocessors, a persistent kernel's blocks run several programs each.
  KILN_ASSIGN_OR_RETURN(const Device device, Device::open(subject.device, {.seed = subject.schedule,
                                                                           .resident_blocks = 2}));
  // A GPU's context takes long to make, and lasts while any device is open.
  static const Device first_opened = device;

  const absl::StatusOr<std::vector<Bytes>> expected = run(subject, kernel, cpu);
  if (!expected.ok()) {
    return absl::InternalError(absl::StrCat("on cpu: ", expected.status().message()));
  }
  KILN_ASSIGN_OR_RETURN(const std::vector<Bytes> actual, run(subject, kernel, device));
  for (size_t index = 0; index < actual.size(); ++index) {
    if (actual[index] == (*expected)[index]) continue;
    const std::string problem =
        difference(subject.arguments[index], (*expected)[index], actual[index]);
    if (problem.empty()) continue;
    return absl::DataLossError(
        absl::StrCat("the result differs from cpu's in argument ", index, ": ", problem));
  }
  return absl::OkStatus();
}

}  // namespace kiln::fuzz
