// What a kernel asks of the chip: tl::target_info, and the operations of kiln::cuda.
#include <kiln/lang/cuda.h>
#include <kiln/lang/target_info.h>

#include <absl/strings/numbers.h>

#include "frontend/trace.h"

namespace kiln::lang::target_info {

std::optional<Target> current_target() {
  frontend::Trace* trace = frontend::Trace::current();
  return trace ? trace->ask_for_target() : std::nullopt;
}

bool is_cuda() { return current_target().value_or(Target()).backend == "cuda"; }
bool is_hip() { return current_target().value_or(Target()).backend == "hip"; }
bool is_hip_cdna3() { return current_target().value_or(Target()).arch == "gfx942"; }
bool is_hip_cdna4() { return current_target().value_or(Target()).arch == "gfx950"; }

bool cuda_capability_geq(int major, int minor) {
  int version = 0;
  return is_cuda() && absl::SimpleAtoi(current_target()->arch.substr(2), &version) &&
         std::pair(version / 10, version % 10) >= std::pair(major, minor);
}

}  // namespace kiln::lang::target_info

namespace kiln::cuda {
namespace {

using namespace frontend;

constexpr int kWarpSize = 32;

// Its op has the user's name for it, and is rejected by the devices that lack it.
Tile vendor_op(ir::OpKind kind, const ir::Types& results, SourceLine line) {
  return traced(ir::info(kind).name.c_str(), line, [&](Trace& trace) {
    const ir::Op* op = trace.builder().op(kind, {}, results);
    return results.empty() ? nullptr : op->result();
  });
}

}  // namespace

Tile globaltimer(SourceLine line) {
  return vendor_op(ir::OpKind::globaltimer, {ir::Type::tile(DType::int64)}, line);
}
Tile smid(SourceLine line) {
  return vendor_op(ir::OpKind::smid, {ir::Type::tile(DType::int32)}, line);
}
void gdc_wait(SourceLine line) { vendor_op(ir::OpKind::gdc_wait, {}, line); }
void gdc_launch_dependents(SourceLine line) {
  vendor_op(ir::OpKind::gdc_launch_dependents, {}, line);
}

int num_warps() {
  const Trace* trace = Trace::current();
  return trace ? trace->options().num_warps : 0;
}

int num_threads() { return num_warps() * kWarpSize; }

}  // namespace kiln::cuda
