// What the builder, verifier, printer, parser and passes know about each kind of op.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <absl/container/inlined_vector.h>
#include <absl/strings/string_view.h>

#include "ir/core/attributes.h"
#include "ir/ops/op_list.h"

namespace kiln::ir {

struct Op;

enum class OpKind : uint8_t {
#define KILN_OP_KIND(name, ...) name,
  KILN_OPS(KILN_OP_KIND)
#undef KILN_OP_KIND
};

// How the builder finds the result's type.
enum class ResultRule : uint8_t {
  none,
  given,     // by the caller
  first,     // that of the first operand
  last,      // that of the last operand
  boolean,   // the first operand's shape
  int32,     // a scalar
  permuted,  // the first operand's, in the attribute's order
};

// How the layouts of an op's tiles are related. layout_rules.h spells each out.
enum class LayoutRule : uint8_t {
  none,
  any,
  elementwise,
  broadcast,
  reshape,
  permute,
  reduce,
  matrix,
  carry,
};

// Accesses through different proxies are unordered, even within a thread, without a proxy fence.
enum class Proxy : uint8_t { generic, async };

struct Effect {
  Space space;
  bool writes;
  int operand;  // the pointer or buffer, if the op has so many; -1 is the last operand
  Proxy proxy = Proxy::generic;
  bool asynchronous = false;  // it may happen at any time until a matching wait
};

struct Effects {
  absl::InlinedVector<Effect, 2> accesses;
  bool pinned = false;     // it synchronises or yields, and so is neither moved nor removed
  bool unique = false;     // two such ops with equal operands are still different things
  bool exchanges = false;  // values may pass between its threads, through a last operand of scratch
};

struct OpInfo {
  std::string name;
  Attribute attribute;  // of the right type, with its defaults
  int operands;         // not counting scratch; -1 is any number
  int regions;
  std::string (*type_rule)(const Op&);  // gives the problem, or nothing
  ResultRule result_rule;
  LayoutRule layout_rule;
  Effects effects;
};

const OpInfo& info(OpKind kind);
std::optional<OpKind> parse_op_kind(absl::string_view name);

// Ops from here on exist only after planning, unless a kernel's author wrote them (explicit.h).
inline bool is_made_by_passes(OpKind kind) { return kind >= OpKind::convert_layout; }
// Ops that scalar.h evaluates, element by element.
inline bool is_elementwise(OpKind kind) { return kind >= OpKind::add && kind <= OpKind::offset; }

}  // namespace kiln::ir
