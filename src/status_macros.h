// Early returns for absl::Status, which Abseil does not ship. Every room may include this.
#pragma once

#include <utility>

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#define KILN_RETURN_IF_ERROR(expression)                                                \
  do {                                                                                  \
    if (absl::Status kiln_status = (expression); !kiln_status.ok()) return kiln_status; \
  } while (false)

#define KILN_JOIN_TOKENS(first, second) first##second
#define KILN_JOIN(first, second) KILN_JOIN_TOKENS(first, second)

// NOLINTBEGIN(bugprone-macro-parentheses): `declaration` is not an expression.
#define KILN_ASSIGN_OR_RETURN(declaration, expression)                                            \
  auto KILN_JOIN(kiln_result_, __LINE__) = (expression);                                          \
  if (!KILN_JOIN(kiln_result_, __LINE__).ok()) return KILN_JOIN(kiln_result_, __LINE__).status(); \
  declaration = *std::move(KILN_JOIN(kiln_result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)
