// Operand, which carries a tile or a C++ number, and its line, into an operation.
#pragma once

#include <kiln/api.h>
#include <kiln/dtype.h>

#include <cstdint>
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
    transcribe();
  }

 private:
  friend struct detail::TraceAccess;
  enum class Kind : uint8_t { absent, tile, boolean, integer, floating };

  void transcribe() const;

  Kind kind_ = Kind::absent;
  bool is_negative_ = false;
  uint64_t bits_ = 0;
  double real_ = 0;
  detail::Handle handle_;
  SourceLine line_;
};

}  // namespace kiln::lang
