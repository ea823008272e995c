// What the copy engine can take.
#pragma once

#include "ir/target.h"
#include "passes/index_analysis.h"

namespace kiln::passes {

// Why the engine cannot take a tensor_load or a tensor_store, or null.
const char* engine_objection(const ir::Op& op, const IndexAnalysis& analysis,
                             const ir::Target& target);

}  // namespace kiln::passes
