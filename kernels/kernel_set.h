// Keeps one traced kernel for each configuration and signature, so that a call costs only a launch.
#pragma once

#include <kiln/kernels/arguments.h>
#include <kiln/kiln.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <string>
#include <tuple>

namespace kiln::kernels {

namespace tl = lang;
using tl::all;
using tl::none;
using tl::Tile;
using Tiles = std::vector<Tile>;

// Every configuration starts with this.
struct Resources {
  int warps = 4;
  int stages = 3;
  int blocks = 1;
  auto operator<=>(const Resources&) const = default;
};

// The values of a launch, in order, and the signature that they make.
class Arguments {
 public:
  template <class... Values>
  explicit Arguments(const Values&... values) {
    add_all(values...);
  }

  template <class... Values>
  void add_all(const Values&... values) {
    (add(values), ...);
  }
  void add(Input input) { add({input.dtype, true, true}, const_cast<void*>(input.address)); }
  void add(Output output) { add({output.dtype, true, false}, output.address); }
  template <Element T>
  void add(T number) {
    add({dtype_of<T>()}, number);
  }
  void add(ParameterType type, DynamicArgument value) {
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
  KernelSet(std::string name, Body body) : name_(std::move(name)), body_(std::move(body)) {}

  const DynamicKernel& get(const Config& config, const Arguments& arguments) {
    Key key{config, {}};
    for (const ParameterType& type : arguments.types) key.second += static_cast<char>(type.dtype);
    const std::scoped_lock lock(mutex_);
    if (const auto found = kernels_.find(key); found != kernels_.end()) return found->second;
    const auto trace = [this, config](const Tiles& tiles) {
      Parameters parameters(tiles);
      body_(config, parameters);
    };
    const KernelOptions options{
        .num_warps = config.warps, .num_stages = config.stages, .num_ctas = config.blocks};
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
  std::mutex mutex_;
  std::map<Key, DynamicKernel> kernels_;
};

// What the rules that choose configurations know about a device.
struct Chip {
  std::string target;
  int multiprocessors;

  static Chip of(const Stream& stream) {
    const Device device = stream.device();
    return {device.target(), device.multiprocessors()};
  }
  // One block with a producer of its own fills a multiprocessor, and blocks form clusters.
  bool specializes() const { return target == "sm90" || has_tensor_memory(); }
  // Its matrix unit takes 128 rows at a time.
  bool has_tensor_memory() const { return target.starts_with("sm10"); }
};

inline bool is_float8(DType dtype) {
  return tl::Type(dtype).is_floating() && tl::Type(dtype).bit_width() == 8;
}

// For arrays that are multiplied with each other and summed in float32.
inline const char* problem_with_dtypes(std::initializer_list<Input> arrays) {
  const DType first = arrays.begin()->dtype;
  for (const Input& array : arrays) {
    if (array.dtype == DType::float64) return "it does not take float64";
    if (array.dtype == first || (is_float8(first) && is_float8(array.dtype))) continue;
    return "the arrays that it multiplies must hold one dtype, or all 8-bit floats";
  }
  return nullptr;
}

inline absl::Status invalid(const char* kernel, const char* problem) {
  return absl::InvalidArgumentError(std::string(kernel) + ": " + problem);
}

}  // namespace kiln::kernels
