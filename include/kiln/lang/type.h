// The type of a value in a kernel, as a value on the host.
#pragma once

#include <kiln/lang/operand.h>

#include <optional>
#include <string>
#include <string_view>

namespace kiln::lang {

struct KILN_API Type {
  Type(DType dtype) : dtype(dtype) {}

  // Reads Triton's spellings, such as "fp16", "u8", "*kfp32" and "tensordesc<bf16[64, 32]>".
  static std::optional<Type> parse(std::string_view text);
  // That spelling, with "[64, 32]" after it for a tile. `parse` reads it back.
  std::string name() const;
  // Of one element.
  int bit_width() const;
  bool is_floating() const;
  bool is_int() const;
  bool is_int_signed() const;

  bool operator==(const Type&) const = default;

  DType dtype;  // for a pointer, what it points to
  bool is_pointer = false;
  bool is_const = false;
  bool is_descriptor = false;
  Shape shape;  // for a descriptor, that of its block
};

struct PointerOptions {
  bool is_const = false;
};
KILN_API Type pointer_type(DType pointee, PointerOptions options = {});
KILN_API Type block_type(Type element, const Shape& shape);
KILN_API Type tensor_descriptor_type(Type block);

}  // namespace kiln::lang
