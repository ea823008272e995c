// Compares a checking trace with the real one.
#pragma once

#include "frontend/host_state/user_body.h"

namespace kiln::frontend {

// Whether the two do the same things to the same values, but for what `log` says that the check has
// rehearsed or skipped. Where a value is computed, and whether an unused one is, does not matter.
bool is_same_trace(const ir::Function& real, const ir::Function& check, const BodyLog& log);

// Equal for two functions of the very same ops, which need not be complete.
size_t digest_of(const ir::Function& function);

}  // namespace kiln::frontend
