// Expands the op table.
#include "ir/ops/op_table.h"

#include <vector>

#include <absl/strings/strip.h>

#include "ir/rules/type_rules.h"

namespace kiln::ir {
namespace {

std::vector<OpInfo> make_table() {
  using enum Space;
  constexpr bool kRead = false;
  constexpr bool kWrite = true;
  constexpr bool kAsync = true;
  const Effects kPure;
  const Effects kPinned{.pinned = true};
  const Effects kUnique{.unique = true};
  const Effects kExchanges{.exchanges = true};
  const Effects kWritesAndExchanges{.accesses = {{global, kWrite, 0}}, .exchanges = true};
  const Effects kReadsGlobal{{{global, kRead, 0}}};
  const Effects kWritesGlobal{{{global, kWrite, 0}}};
  const Effects kReadsShared{{{shared, kRead, 0}}};
  const Effects kWritesShared{{{shared, kWrite, 0}}};
  const Effects kReadsOperands{{{shared, kRead, 0}, {shared, kRead, 1}}};
  const Effects kCopiesIn{
      {{global, kRead, 0, Proxy::generic, kAsync}, {shared, kWrite, -1, Proxy::generic, kAsync}}};
  const Effects kCopiesOut{
      {{global, kWrite, 0, Proxy::generic, kAsync}, {shared, kRead, -1, Proxy::generic, kAsync}}};
  const Effects kEngineCopiesIn{
      {{global, kRead, 0, Proxy::async, kAsync}, {shared, kWrite, -1, Proxy::async, kAsync}}};
  const Effects kEngineCopiesOut{
      {{global, kWrite, 0, Proxy::async, kAsync}, {shared, kRead, -1, Proxy::async, kAsync}}};
  const Effects kWarpsCopyOut{
      {{global, kWrite, 0, Proxy::async, kAsync}, {shared, kWrite, -1, Proxy::async, kAsync}}};
  const Effects kMatrixUnitWrites{{{shared, kRead, 0, Proxy::async, kAsync},
                                   {shared, kRead, 1, Proxy::async, kAsync},
                                   {shared, kWrite, 2, Proxy::async, kAsync},
                                   {shared, kRead, 4, Proxy::async, kAsync},
                                   {shared, kRead, 5, Proxy::async, kAsync}}};
  const Effects kMatrixUnitReads{
      {{shared, kRead, 0, Proxy::async, kAsync}, {shared, kRead, 1, Proxy::async, kAsync}}, true};

  // A trailing underscore only keeps a name apart from C++'s keyword.
#define KILN_OP_INFO(name, Attr, operands, regions, type_rule, result, layout, effects) \
  {std::string(absl::StripSuffix(#name, "_")),                                          \
   Attr(),                                                                              \
   operands,                                                                            \
   regions,                                                                             \
   type_rules::type_rule,                                                               \
   ResultRule::result,                                                                  \
   LayoutRule::layout,                                                                  \
   effects},
  return {KILN_OPS(KILN_OP_INFO)};
#undef KILN_OP_INFO
}

const std::vector<OpInfo>& table() {
  static const auto* const rows = new std::vector<OpInfo>(make_table());
  return *rows;
}

}  // namespace

const OpInfo& info(OpKind kind) { return table()[static_cast<size_t>(kind)]; }

std::optional<OpKind> parse_op_kind(absl::string_view name) {
  for (size_t index = 0; index < table().size(); ++index) {
    if (table()[index].name == name) return static_cast<OpKind>(index);
  }
  return std::nullopt;
}

}  // namespace kiln::ir
