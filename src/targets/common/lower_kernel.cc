// Declares the kernel and binds its parameters.
#include <algorithm>

#include <absl/strings/ascii.h>
#include <llvm/IR/Module.h>

#include "ir/queries.h"
#include "targets/common/llvm/line_table.h"
#include "targets/common/lower.h"
#include "targets/common/timers.h"

namespace kiln::targets {
namespace {

using ir::Op;
using ir::OpKind;

constexpr size_t kMaxNameLength = 200;

// A kernel's name is the user's text, which must not be read as assembly.
std::string entry_name(const std::string& name) {
  std::string entry = "kiln_" + name.substr(0, kMaxNameLength);
  std::ranges::replace_if(entry, [](char c) { return !absl::ascii_isalnum(c); }, '_');
  return entry;
}

// A kernel that has no partitions counts as one.
ir::PartitionAttr partitions_of(const ir::Function& function) {
  const Op* partitions = ir::find_partitions(function);
  return partitions ? partitions->attr<ir::PartitionAttr>()
                    : ir::PartitionAttr{{function.attr.num_warps}};
}

}  // namespace

absl::Status lower_kernel(llvm::Module& module, const ir::Function& function, const Chip& chip,
                          Code& code) {
  Emitter emitter(module, function, chip);
  code.entry = entry_name(function.name);
  const ir::PartitionAttr partitions = partitions_of(function);
  code.threads = partitions.all_warps() * chip.wave_size * function.attr.programs_per_block;
  code.tensor_maps = emitter.vendor->tensor_maps();

  std::vector<llvm::Type*> types;
  for (const ir::Value* parameter : function.parameters()) {
    const ir::Element element = parameter->type.element();
    types.push_back(element.is_pointer ? emitter.type_of(element)
                                       : emitter.getIntNTy(element.bytes() * 8));
  }
  if (!function.attr.grid_is_of_programs()) types.resize(types.size() + 3, emitter.getInt32Ty());
  types.resize(types.size() + code.tensor_maps.size(), emitter.getPtrTy());
  llvm::Function* kernel =
      llvm::Function::Create(llvm::FunctionType::get(emitter.getVoidTy(), types, false),
                             llvm::GlobalValue::ExternalLinkage, code.entry, module);
  kernel->setConvergent();
  kernel->setDoesNotThrow();
  emitter.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "", kernel));
  LineTable lines(emitter, *kernel);
  Timers timers(emitter);
  lines.move_to(function.location);
  emitter.lower_region = [&](const ir::Region& region) {
    return lower_region(emitter, lines, timers, region);
  };

  for (const ir::Value* parameter : function.parameters()) {
    const ir::Element element = parameter->type.element();
    llvm::Value* value = kernel->getArg(parameter->index());
    if (!element.is_pointer) {
      value = emitter.from_memory(emitter.CreateBitCast(value, emitter.memory_type_of(element)),
                                  element);
    }
    emitter.bind(parameter, {value});
  }
  emitter.read_thread_id();
  emitter.vendor->begin_kernel(*kernel, code.threads);
  timers.begin_tracks(partitions.warps);
  // The last block may have warps to spare.
  llvm::Value* has_program =
      emitter.place_in_block()
          ? emitter.CreateICmpULT(emitter.vendor->program_id(0), num_programs(emitter, 0))
          : emitter.getTrue();
  emitter.when(has_program, [&] { emitter.lower_region(function.body()); });
  timers.end_track();
  emitter.CreateRetVoid();
  if (!emitter.status().ok()) return emitter.status();
  emitter.vendor->end_kernel(*kernel);
  return link_libraries(emitter);
}

}  // namespace kiln::targets
