// Each saving is an option of the kernel or of its loops, or a pass that is left out.
#include "driver/economy.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "analysis/placement.h"
#include "analysis/resources.h"
#include "ir/core/builder.h"
#include "ir/explicit.h"
#include "ir/queries.h"

namespace kiln::driver {
namespace {

bool gains_by_more_warps(const ir::Function& source, const ir::Function& lowered,
                         const ir::Target& target) {
  if (!source.attr.warps_are_hint || analysis::observes_placement(source)) return false;
  const int threads = 2 * lowered.attr.num_warps * target.wave_size;
  return lowered.attr.programs_per_block == 1 && threads <= target.max_threads &&
         threads * target.registers_per_thread <= target.registers_per_block;
}

bool is_short_of_registers(const ir::Function& source) {
  bool is_short = false;
  ir::walk(source.body(), [&](const ir::Op* op) {
    is_short |= op->is_loop() && op->attr<ir::LoopAttr>().disable_licm;
  });
  return is_short;
}

}  // namespace

std::unique_ptr<ir::Function> Economy::apply(const ir::Function& source,
                                             passes::RunOptions& options) const {
  std::unique_ptr<ir::Function> function = ir::clone(source);
  if (warps != 0) {
    function->attr.num_warps = warps;
    options.skip.emplace_back("choose-warps");
  }
  if (!hoists) {
    options.skip.insert(options.skip.end(),
                        {"unroll-short-loops", "prefetch-loads", "hoist-loads", "overlap-reads"});
  }
  ir::walk(function->body(), [&](ir::Op* op) {
    if (!op->is_loop()) return;
    op->attr<ir::LoopAttr>().disable_licm |= !hoists;
    if (!pipelines) op->attr<ir::LoopAttr>().num_stages = 1;
  });
  return function;
}

std::string Economy::text() const {
  std::vector<std::string> savings;
  if (warps != 0) savings.push_back(absl::StrCat("num_warps is ", warps));
  if (!hoists) savings.emplace_back("nothing is computed or loaded early");
  if (!pipelines) savings.emplace_back("no loop is pipelined");
  if (orders_by_demand) savings.emplace_back("each element is loaded where it is used");
  return absl::StrJoin(savings, ", and ");
}

bool may_gain_by_economy(const ir::Function& lowered, const ir::Target& target) {
  // The most by which the estimate has been seen to fall short.
  constexpr int kMargin = 3;
  const int registers = analysis::Liveness(lowered).peak() + analysis::kSpareRegisters;
  const int available = analysis::available_registers(lowered, target);
  // Asynchronous dots gain more by their overlap than spills cost, unless their tiles are so small
  // that only hoisted addresses can have filled the registers.
  const bool overlaps = !ir::find_ops(lowered.body(), ir::OpKind::mma_async).empty();
  return kMargin * registers > available && (!overlaps || 2 * registers <= available);
}

std::vector<Economy> economies_for(const ir::Function& source, const ir::Function& lowered,
                                   const ir::Target& target) {
  if (ir::find_authored(source)) return {};
  const int warps = gains_by_more_warps(source, lowered, target) ? 2 * lowered.attr.num_warps : 0;
  // The reads of a dot's operands have an order of their own.
  const bool orders = ir::find_ops(lowered.body(), ir::OpKind::mma).empty();
  std::vector<Economy> economies = {{.hoists = false},
                                    {.warps = warps},
                                    {.warps = warps, .hoists = false},
                                    {.warps = warps, .hoists = false, .pipelines = false}};
  if (warps == 0) economies.erase(economies.begin() + 1, economies.begin() + 3);
  if (orders) economies.insert(economies.begin() + 1, {.hoists = false, .orders_by_demand = true});
  // Its author has already given up part of this.
  if (is_short_of_registers(source)) economies.front().tolerable_spill = 0;
  return economies;
}

}  // namespace kiln::driver
