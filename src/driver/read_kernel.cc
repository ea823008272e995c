// Parses a kernel and plays its ops back into a trace.
#include "driver/read_kernel.h"

#include "frontend/trace.h"
#include "ir/text.h"
#include "passes/passes.h"
#include "status_macros.h"

namespace kiln::detail {

absl::StatusOr<DynamicKernel> read_kernel(const std::string& text, const std::string& file) {
  KILN_ASSIGN_OR_RETURN(const auto source, ir::parse(text, file));
  std::vector<ParameterType> parameters;
  for (const ir::Value* parameter : source->parameters()) {
    const ir::Element element = parameter->type.element();
    parameters.push_back({element.dtype, element.is_pointer, element.is_const});
  }
  return DynamicKernel(source->name, {}, parameters, [&](const std::vector<lang::Tile>&) {
    ir::Builder builder = frontend::Trace::current()->builder();
    ir::Function& function = builder.function();
    function.attr = source->attr;
    function.location = source->location;
    ir::ValueMap map;
    for (const ir::Value* parameter : source->parameters()) {
      map.set(parameter, function.parameters()[parameter->index()]);
    }
    for (const ir::Op* op = source->body().first; op != source->body().last; op = op->next) {
      builder.clone(op, map);
    }
  });
}

absl::StatusOr<std::string> simplified_kernel(const std::string& text) {
  KILN_ASSIGN_OR_RETURN(const auto function, ir::parse(text, "kernel"));
  KILN_RETURN_IF_ERROR(passes::simplify(*function, ir::Target()));
  return ir::print(*function, {.locations = false});
}

}  // namespace kiln::detail
