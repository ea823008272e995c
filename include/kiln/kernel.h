// Kernels: made from a lambda, launched with checked arguments, or compiled for inspection.
#pragma once

#include <kiln/device.h>
#include <kiln/lang/restrict.h>
#include <kiln/lang/tile.h>

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <absl/status/status.h>
#include <absl/status/statusor.h>

namespace kiln {

// x / divisor, rounded up, for a size that is not negative.
template <std::integral T, std::integral U>
constexpr T cdiv(T x, U divisor) {
  const T step = static_cast<T>(divisor);
  return x / step + (x % step > 0 ? 1 : 0);
}

struct KernelOptions {
  int num_warps = 4;   // a power of two
  int num_stages = 3;  // how many iterations' loads a loop keeps in flight for its dots
  // How many blocks share each program's tiles, on chips that have clusters. A power of two.
  int num_ctas = 1;
  // On sm90 and later, lets the kernel start before the stream's previous one has finished. That
  // promises that it touches none of what that one does until it has called kiln::cuda::gdc_wait.
  bool launch_pdl = false;
  bool debug = true;  // if false, tl::device_assert does nothing
  // Lets the compiler use other numbers of warps and stages, where the kernel cannot tell.
  bool are_hints = false;
  // For tuning: 1 gives each loop the schedule that the compiler ranks second, and so on to the
  // last.
  int schedule_rank = 0;
  // On NVIDIA's GPUs, runs all of a launch's programs at once, so that they may wait for each
  // other. A launch of more than fit fails.
  bool is_cooperative = false;
};

// How many programs to run along each axis. If any is zero, nothing runs.
struct Grid {
  template <std::integral X, std::integral Y = int, std::integral Z = int>
  Grid(X x, Y y = 1, Z z = 1)
      : extents{static_cast<int64_t>(x), static_cast<int64_t>(y), static_cast<int64_t>(z)} {}

  std::array<int64_t, 3> extents;
};

namespace driver {
struct Compilation;
class KernelState;
}  // namespace driver

// A kernel compiled for one target and one kind of arguments.
class KILN_API CompiledKernel {
 public:
  struct Stage {
    std::string name;
    std::string text;
  };
  struct Binary {
    std::string bytes;   // a cubin or an AMD code object
    std::string report;  // what the assembler says of registers and spills
  };

  // PTX or AMD assembly.
  const std::string& assembly() const;
  // For NVIDIA targets this needs ptxas.
  absl::StatusOr<Binary> assemble() const;
  // The kernel after each step, from the traced IR to the assembly.
  absl::StatusOr<std::vector<Stage>> stages() const;
  // The optimisations that were declined, each with its line and the reason.
  std::vector<std::string> remarks() const;
  int threads() const;
  int shared_bytes() const;

 private:
  friend struct detail::Access;
  explicit CompiledKernel(std::shared_ptr<const driver::Compilation> compilation)
      : compilation_(std::move(compilation)) {}

  std::shared_ptr<const driver::Compilation> compilation_;
};

namespace detail {

struct ParameterType {
  DType dtype;
  bool is_pointer = false;
  bool is_const = false;
  bool is_restrict = false;  // as tl::Restrict
  bool is_general = false;  // no launch compiles a variant for its divisibility, or for its being 1
};

struct RawArgument {
  uint64_t bits = 0;
  const runtime::Backend* owner = nullptr;  // of a Buffer
  // The array that a pointer lies in and that no access leaves, if that is known.
  uint64_t begin = 0;
  uint64_t end = 0;
};

// Gives the array that the argument at some position lies in, or an empty span. A launch asks only
// where the ranges of the kernel's indices do not prove its arguments disjoint.
using ArrayFinder = std::function<std::span<const std::byte>(int position)>;

// What a launch accepts for each type of parameter.
template <class Parameter>
struct Argument;

template <class T>
struct Argument<lang::Ptr<T>> : RawArgument {
  static constexpr ParameterType type = {dtype_of<T>(), true, std::is_const_v<T>};

  Argument(T* address) : RawArgument{reinterpret_cast<uintptr_t>(address)} {}
  // A span of device memory.
  template <class Item, size_t Extent>
    requires std::same_as<T, Item> || std::same_as<T, const Item>
  Argument(std::span<Item, Extent> array) : Argument(array.data()) {
    begin = bits;
    end = bits + array.size_bytes();
  }
  Argument(const Buffer<std::remove_const_t<T>>& buffer)
      : Argument(std::span<T>(buffer.data(), buffer.size())) {
    owner = buffer.untyped().backend;
  }
};

template <class T>
struct Argument<lang::Restrict<T>> : Argument<lang::Ptr<T>> {
  static constexpr ParameterType type = {dtype_of<T>(), true, std::is_const_v<T>, true};

  using Argument<lang::Ptr<T>>::Argument;
};

// A number converts unless that could narrow it; a double may still stand for a float.
template <class From, class To>
concept Widens =
    (std::is_floating_point_v<From> && std::is_floating_point_v<To>) || std::is_same_v<From, To> ||
    (Number<From> && Number<To> && requires(From from) { std::array<To, 1>{from}; });

template <class T>
struct Argument<lang::Scalar<T>> : RawArgument {
  static constexpr ParameterType type = {dtype_of<T>()};

  template <Widens<T> From>
  Argument(From from) {
    const T value = static_cast<T>(from);
    std::memcpy(&bits, &value, sizeof value);
  }
};

class KILN_API UntypedKernel {
 public:
  using Body = std::function<void(const std::vector<lang::Tile>& parameters)>;

  UntypedKernel(std::string_view name, const KernelOptions& options,
                const std::vector<ParameterType>& parameters, const Body& body,
                lang::SourceLine line);

  absl::Status launch(const Stream& stream, const Grid& grid,
                      std::span<const RawArgument> arguments,
                      const ArrayFinder& find_array = {}) const;
  absl::Status preload(const Stream& stream, std::span<const RawArgument> arguments) const;
  absl::StatusOr<CompiledKernel> compile(std::string_view target,
                                         std::span<const RawArgument> arguments) const;
  absl::StatusOr<std::string> ir() const;

 private:
  friend struct Access;
  explicit UntypedKernel(std::shared_ptr<driver::KernelState> state) : state_(std::move(state)) {}

  std::shared_ptr<driver::KernelState> state_;
};

}  // namespace detail

// Copies of a Kernel share its compiled variants. Any thread may use it.
template <class... Parameters>
class Kernel {
 public:
  template <class Body>
  Kernel(std::string_view name, const KernelOptions& options, Body body,
         lang::SourceLine line = lang::SourceLine::current())
      : untyped_(
            name, options, {detail::Argument<Parameters>::type...},
            [&](const std::vector<lang::Tile>& tiles) {
              call(body, tiles, std::index_sequence_for<Parameters...>());
            },
            line) {}

  // Queues the kernel on a stream or a device. The first launch with each kind of arguments (their
  // alignment, divisibility by powers of two up to 16, equality to 1, and whether they may overlap)
  // compiles a variant.
  absl::Status launch(const Stream& stream, const Grid& grid,
                      detail::Argument<Parameters>... arguments) const {
    return untyped_.launch(stream, grid, Arguments{arguments...});
  }

  // Compiles and loads what a launch with such arguments would, so that the launch does not stall.
  // A null pointer stands for an aligned one, whether or not that overlaps another.
  absl::Status preload(const Stream& stream, detail::Argument<Parameters>... arguments) const {
    return untyped_.preload(stream, Arguments{arguments...});
  }

  // Compiles the variant that these arguments would get on `target`. It needs no GPU. Null
  // pointers stand for aligned and disjoint ones.
  absl::StatusOr<CompiledKernel> compile(std::string_view target,
                                         detail::Argument<Parameters>... arguments) const {
    return untyped_.compile(target, Arguments{arguments...});
  }

  // The traced IR, as the `kiln` command reads it. It is an error if that depends on the target.
  absl::StatusOr<std::string> ir() const { return untyped_.ir(); }

 private:
  friend class Export;
  template <class Config, class KernelType>
  friend class Autotuner;
  using Arguments = std::array<detail::RawArgument, sizeof...(Parameters)>;

  template <class Body, size_t... Index>
  static void call(Body& body, const std::vector<lang::Tile>& tiles,
                   std::index_sequence<Index...>) {
    // The lambda may be traced several times, and a mutable one starts each from the same captures.
    if constexpr (!std::is_invocable_v<const Body&, Parameters...> &&
                  std::is_copy_constructible_v<Body>) {
      Body copy = body;
      copy(Parameters(tiles[Index])...);
    } else {
      body(Parameters(tiles[Index])...);
    }
  }

  detail::UntypedKernel untyped_;
};

namespace detail {

template <class... Parameters>
Kernel<std::remove_cvref_t<Parameters>...> kernel_for(std::function<void(Parameters...)>);

template <class Body>
using KernelFor = decltype(kernel_for(std::function(std::declval<Body>())));

}  // namespace detail

// Traces `body`, whose parameters are tl::Ptr<T>, tl::Restrict<T> and tl::Scalar<T>, and which
// returns nothing. The kernel never calls it after this has returned.
template <class Body>
detail::KernelFor<Body> kernel(std::string_view name, const KernelOptions& options, Body body,
                               lang::SourceLine line = lang::SourceLine::current()) {
  return {name, options, std::move(body), line};
}

template <class Body>
detail::KernelFor<Body> kernel(std::string_view name, Body body,
                               lang::SourceLine line = lang::SourceLine::current()) {
  return {name, KernelOptions(), std::move(body), line};
}

}  // namespace kiln
