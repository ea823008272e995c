// Keeps one traced kernel for each configuration and signature, so that a call costs only a launch.
#pragma once

#include <kiln/kernels/arguments.h>
#include <kiln/kiln.h>

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <mutex>
#include <string>
#include <tuple>

#include "chip.h"

namespace kiln::kernels {

namespace tl = lang;
using tl::all;
using tl::none;
using tl::Tile;
using Tiles = std::vector<Tile>;

// The longest axis along which int32 coordinates, which overhang it by some blocks, cannot wrap.
inline constexpr int kMostExtent = std::numeric_limits<int>::max() - (1 << 16);

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// Every configuration starts with this.
struct Resources {
  int warps = 4;
  int stages = 3;
  int blocks = 1;
  bool starts_early = false;  // while the stream's previous kernel still runs
  auto operator<=>(const Resources&) const = default;
};

// Before this, a kernel may read only constant arrays. The next may start at once, so that weights
// arrive while a run of small kernels leaves the memory idle.
inline void wait_for_previous_kernel(const Resources& resources) {
  if (!resources.starts_early) return;
  cuda::gdc_launch_dependents();
  cuda::gdc_wait();
}

// A size that changes from call to call, and whose divisibility is not worth a variant.
struct AnySize {
  int value;
};

// The values of a launch, in order, and the signature that they make. Each call checks its arrays
// for overlaps itself, so they are declared restrict, but for an output that is an input.
class Arguments {
 public:
  Arguments() = default;
  template <class... Values>
  explicit Arguments(const Values&... values) {
    add_all(values...);
  }

  template <class... Values>
  void add_all(const Values&... values) {
    (add(values), ...);
  }
  void add(Input input) {
    add({.dtype = input.dtype, .is_pointer = true, .is_const = true, .is_restrict = true},
        const_cast<void*>(input.address));
  }
  void add(Output output, bool is_restrict = true) {
    add({.dtype = output.dtype, .is_pointer = true, .is_restrict = is_restrict}, output.address);
  }
  template <Element T>
  void add(T number) {
    add({dtype_of<T>()}, number);
  }
  void add(AnySize size) { add({.dtype = DType::int32, .is_general = true}, size.value); }
  void add(ParameterType type, DynamicArgument value) {
    for (size_t index = 0; index < types.size() && type.is_pointer && value.address(); ++index) {
      ParameterType& other = types[index];
      const bool is_in_place = other.is_pointer && !(other.is_const && type.is_const) &&
                               values[index].address() == value.address();
      if (is_in_place) other.is_restrict = type.is_restrict = false;
    }
    types.push_back(type);
    values.push_back(value);
  }
  // A wrong count or type is left for the launch to report.
  void add_extras(const ExtraTypes& extra_types, const ExtraValues& extras) {
    types.insert(types.end(), extra_types.begin(), extra_types.end());
    values.insert(values.end(), extras.begin(), extras.end());
  }

  std::vector<ParameterType> types;
  DynamicKernel::Arguments values;
};

// Hands out a kernel's parameters in the order of its Arguments.
class Parameters {
 public:
  explicit Parameters(const Tiles& tiles) : tiles_(tiles) {}

  template <size_t Count>
  std::array<Tile, Count> take() {
    std::array<Tile, Count> taken;
    for (Tile& tile : taken) tile = tiles_[next_++];
    return taken;
  }
  Tiles rest() const { return {tiles_.begin() + next_, tiles_.end()}; }

 private:
  const Tiles& tiles_;
  int next_ = 0;
};

template <class Config>
class KernelSet {
 public:
  using Body = std::function<void(const Config&, Parameters&)>;
  // Who calls wait_for_previous_kernel.
  enum class Wait : uint8_t { first, in_body };

  KernelSet(std::string name, Body body, Wait wait = Wait::first)
      : name_(std::move(name)), body_(std::move(body)), wait_(wait) {}

  const DynamicKernel& get(const Config& config, const Arguments& arguments) {
    Key key{config, {}};
    for (const ParameterType& type : arguments.types) {
      key.second += static_cast<char>(4 * static_cast<int>(type.dtype) +
                                      (type.is_restrict ? 2 : 0) + (type.is_general ? 1 : 0));
    }
    const std::scoped_lock lock(mutex_);
    if (const auto found = kernels_.find(key); found != kernels_.end()) return found->second;
    const auto trace = [this, config](const Tiles& tiles) {
      Parameters parameters(tiles);
      if (wait_ == Wait::first) wait_for_previous_kernel(config);
      body_(config, parameters);
    };
    const KernelOptions options{.num_warps = config.warps,
                                .num_stages = config.stages,
                                .num_ctas = config.blocks,
                                .launch_pdl = config.starts_early};
    return kernels_.emplace(key, DynamicKernel(name_, options, arguments.types, trace))
        .first->second;
  }

  absl::Status launch(const Stream& stream, const Config& config, const Grid& grid,
                      const Arguments& arguments) {
    return get(config, arguments).launch(stream, grid, arguments.values);
  }

 private:
  using Key = std::pair<Config, std::string>;

  std::string name_;
  Body body_;
  Wait wait_;
  std::mutex mutex_;
  std::map<Key, DynamicKernel> kernels_;
};

// What is read once then makes room for more of itself, and leaves the rest of L2 alone.
inline tl::EvictionPolicy eviction_for(bool is_read_once) {
  return is_read_once ? tl::EvictionPolicy::evict_first : tl::EvictionPolicy::none;
}

inline bool is_float(DType dtype) { return tl::Type(dtype).is_floating(); }
inline bool are_floats(std::initializer_list<Input> arrays) {
  return std::ranges::all_of(arrays, is_float, &Input::dtype);
}
inline bool is_float8(DType dtype) { return is_float(dtype) && tl::Type(dtype).bit_width() == 8; }
inline bool is_float16(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }

inline DType arithmetic_dtype(DType stored) {
  return stored == tl::float64 ? tl::float64 : tl::float32;
}

inline absl::Status invalid(const char* kernel, const std::string& problem) {
  return absl::InvalidArgumentError(std::string(kernel) + ": " + problem);
}

}  // namespace kiln::kernels
