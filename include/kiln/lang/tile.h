// Tile, the one type of value in a kernel, and the types that carry values into its operations.
//
// A kernel's lambda runs once, on the host, and each operation records itself in a trace. A mistake
// does not throw: the trace keeps the first one, and `launch` or `compile` returns it.
#pragma once

#include <kiln/api.h>
#include <kiln/dtype.h>

#include <cstdint>
#include <optional>
#include <source_location>
#include <type_traits>
#include <vector>

namespace kiln {

namespace ir {
struct Value;
}

namespace detail {

struct TraceAccess;

// A value of one trace. A null value stands for the result of an operation that failed.
struct Handle {
  ir::Value* value = nullptr;
  uint64_t trace = 0;  // 0 if there is no value at all
};

}  // namespace detail

template <class T>
concept Number = Element<T> && std::is_arithmetic_v<T>;

}  // namespace kiln

namespace kiln::lang {

using kiln::DType;
using enum kiln::DType;

using Shape = std::vector<int>;
using SourceLine = std::source_location;

inline constexpr int kMaxTileElements = 1 << 20;

class Tile;

// What an operation takes: a tile, or a C++ number. A number is weakly typed: it takes the dtype of
// the other operand unless it is of a higher kind (boolean, integer, float). An Operand also knows
// the line where it was written, which is how operators learn theirs.
class KILN_API Operand {
 public:
  // An option that was not given.
  Operand() = default;
  Operand(const Tile& tile, SourceLine line = SourceLine::current());
  template <Number T>
  Operand(T number, SourceLine line = SourceLine::current()) : line_(line) {
    if constexpr (std::is_floating_point_v<T>) {
      kind_ = Kind::floating;
      real_ = number;
    } else {
      kind_ = std::is_same_v<T, bool> ? Kind::boolean : Kind::integer;
      is_negative_ = std::is_signed_v<T> && static_cast<int64_t>(number) < 0;
      bits_ = static_cast<uint64_t>(+number);
      real_ = static_cast<double>(number);
    }
  }

 private:
  friend struct detail::TraceAccess;
  enum class Kind : uint8_t { absent, tile, boolean, integer, floating };

  Kind kind_ = Kind::absent;
  bool is_negative_ = false;
  uint64_t bits_ = 0;
  double real_ = 0;
  detail::Handle handle_;
  SourceLine line_;
};

// Subscripts, as in NumPy: `all` is `:`, `none` adds a dimension, slice(a, b) is `a:b`.
struct Slice {
  int start = 0;
  std::optional<int> stop;
};
struct NewDimension {};
inline constexpr Slice all;
inline constexpr NewDimension none;
constexpr Slice slice(int start, int stop) { return {start, stop}; }

class Subscript {
 public:
  Subscript() = default;
  Subscript(Slice slice, SourceLine line = SourceLine::current()) : slice_(slice), line_(line) {}
  Subscript(NewDimension /*none*/, SourceLine line = SourceLine::current())
      : adds_dimension_(true), line_(line) {}

 private:
  friend class Tile;
  std::optional<Slice> slice_;
  bool adds_dimension_ = false;
  SourceLine line_;
};

struct CastOptions {
  bool bitcast = false;
};

// An n-dimensional array of numbers or pointers, or with no dimensions a scalar. Its dtype and
// shape are known when the kernel is traced.
//
// A Tile is a variable: a loop or branch carries each one that is assigned inside it. It has no
// move operations, because a move would hide the assignment in std::swap from the trace.
class KILN_API Tile {
 public:
  Tile();
  // A scalar: int1, float32, or the first of int32, uint32, int64 and uint64 that holds the number.
  template <Number T>
  Tile(T number, SourceLine line = SourceLine::current()) : Tile(Operand(number, line)) {}
  explicit Tile(const Operand& operand);
  Tile(const Tile& other);
  Tile& operator=(const Tile& other);
  ~Tile();

  // For a pointer, the dtype that it points to.
  DType dtype() const;
  bool is_pointer() const;
  Shape shape() const;
  int rank() const { return static_cast<int>(shape().size()); }

  Tile to(DType dtype, CastOptions options = {}, SourceLine line = SourceLine::current()) const;
  // Dimensions after the last subscript are kept whole.
  Tile operator()(Subscript first, Subscript second = {}, Subscript third = {},
                  Subscript fourth = {}, Subscript fifth = {}, Subscript sixth = {}) const;

 private:
  friend struct detail::TraceAccess;

  // Mutable because the trace rebinds every live tile, const or not, when a loop opens.
  mutable detail::Handle handle_;
  uint64_t serial_ = 0;  // under which the trace knows this object; 0 if none does
};

// The types of a kernel's parameters. In the body they are ordinary scalar tiles.
template <Element T>
class Ptr : public Tile {
 public:
  using Tile::operator=;
  explicit Ptr(const Tile& tile) : Tile(tile) {}
};

template <Element T>
class Scalar : public Tile {
 public:
  using Tile::operator=;
  explicit Scalar(const Tile& tile) : Tile(tile) {}
};

using I32 = Scalar<int32_t>;
using I64 = Scalar<int64_t>;
using U32 = Scalar<uint32_t>;
using U64 = Scalar<uint64_t>;
using F32 = Scalar<float>;
using F64 = Scalar<double>;

}  // namespace kiln::lang
