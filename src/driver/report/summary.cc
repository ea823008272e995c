// Reads each table from the IR as the last pass left it.
#include "driver/report/summary.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "analysis/resources.h"
#include "analysis/timing.h"
#include "driver/report/conversions.h"
#include "ir/explicit.h"
#include "ir/queries.h"
#include "ir/rules/layout_rules.h"
#include "ir/text/text.h"
#include "passes/memory/shared_memory.h"

namespace kiln::driver {
namespace {

using namespace ir;
using absl::StrCat;

std::string counted(int64_t count, const char* noun) {
  return StrCat(count, " ", noun, count == 1 ? "" : "s");
}

std::string bytes_text(int64_t bytes) {
  constexpr int kKibibyte = 1024;
  if (bytes < kKibibyte) return counted(bytes, "byte");
  return absl::StrFormat("%.4g KiB", static_cast<double>(bytes) / kKibibyte);
}

std::vector<Figure> list_figures(const Compilation& compilation) {
  const Target& target = *compilation.target;
  const int warps = compilation.threads / target.wave_size;
  std::vector<Figure> figures = {{"Threads", StrCat(compilation.threads), counted(warps, "warp")},
                                 {"Shared memory", bytes_text(compilation.shared_bytes),
                                  StrCat("of ", bytes_text(target.shared_bytes))}};
  if (compilation.programs_per_block > 1) {
    absl::StrAppend(&figures[0].detail, ", each a program of its own");
  }
  if (compilation.cluster_size > 1) {
    absl::StrAppend(&figures[0].detail, ", in clusters of ", compilation.cluster_size, " blocks");
  }
  const absl::StatusOr<targets::Usage> usage = targets::measure_usage(
      compilation.assembly, target, {compilation.threads, compilation.shared_bytes});
  if (!usage.ok()) {
    figures.push_back({"Registers", "unknown", std::string(usage.status().message())});
    return figures;
  }
  const auto [resource, blocks] =
      std::ranges::min(usage->limits, {}, &targets::Usage::Limit::blocks);
  const Function& lowered = *compilation.lowered;
  const BlockNeeds estimate = analysis::estimate_needs(lowered, 0, target);
  figures.push_back({"Registers", StrCat(usage->registers),
                     StrCat("for each thread; the passes reckoned with ", estimate.registers)});
  figures.push_back({"Spills", bytes_text(usage->spilled_bytes), "for each thread",
                     /*is_warning=*/usage->spilled_bytes > 0});
  figures.push_back({"Occupancy", counted(blocks * warps, "warp"),
                     StrCat(counted(blocks, "block"), " a multiprocessor, limited by ", resource)});
  return figures;
}

bool multiplies(const Op* op) {
  return op->info().layout_rule == LayoutRule::matrix || op->kind == OpKind::fma_dot ||
         op->kind == OpKind::tmem_mma;
}

const Effect* global_effect(const Op* op) {
  const auto& accesses = op->info().effects.accesses;
  const auto* found = std::ranges::find(accesses, Space::global, &Effect::space);
  return found == accesses.end() ? nullptr : found;
}

std::string work_in(const Region& region) {
  std::vector<std::string> work;
  walk(region, [&](const Op* op) {
    std::string kind;
    if (const Effect* effect = global_effect(op)) kind = effect->writes ? "stores" : "loads";
    if (multiplies(op)) kind = "dots";
    if (op->kind == OpKind::per_thread) kind = "per-thread code";
    if (!kind.empty() && std::ranges::count(work, kind) == 0) work.push_back(kind);
  });
  return absl::StrJoin(work, ", ");
}

// The partition that runs a channel's steps of one kind.
std::string runner_of(const Op* channel, OpKind step) {
  for (const Use& use : channel->result()->uses) {
    const Region* partition = partition_of(use.user->parent);
    if (use.user->kind != step || !partition) continue;
    const auto& regions = partition->parent->regions;
    return StrCat("partition ", std::ranges::find(regions, partition) - regions.begin());
  }
  return "all warps";
}

const char* transport_text(Transport transport) {
  switch (transport) {
    case Transport::registers: return "through registers";
    case Transport::producer_copy:
    case Transport::async_copy: return "asynchronous copies";
    case Transport::engine: return "copy engine";
    case Transport::matrix_unit: break;
  }
  return "matrix unit";
}

std::string role_of(const Op* alloc) {
  if (alloc->attr<AllocAttr>().is_authored) return "the author's buffer";
  const std::vector<Op*> users = passes::buffer_users(alloc->result());
  for (const Op* user : users) {
    if (user->kind == OpKind::channel) return "ring";
    if (user->scratch() == alloc->result()) return StrCat("scratch for ", user->info().name);
  }
  return users.empty() ? "buffer" : StrCat("buffer for ", users.back()->info().name);
}

std::string changes_between(const Compilation::Step& before, const Compilation::Step& after) {
  constexpr size_t kMostShown = 6;
  std::map<std::string, int> growth = after.op_counts;
  for (const auto& [name, count] : before.op_counts) growth[name] -= count;
  std::vector<std::pair<std::string, int>> changed(growth.begin(), growth.end());
  std::erase_if(changed, [](const auto& entry) { return entry.second == 0; });
  if (changed.empty()) return "rewrote or moved ops";
  // Accesses, dots and control flow say more than arithmetic does, so they come first.
  std::ranges::stable_sort(changed, std::greater(), [](const auto& entry) {
    const OpKind kind = *parse_op_kind(entry.first);
    return std::pair(kind > OpKind::offset, std::abs(entry.second));
  });
  std::vector<std::string> pieces;
  for (const auto& [name, count] : changed)
    pieces.push_back(absl::StrFormat("%+d %s", count, name));
  if (pieces.size() > kMostShown) {
    pieces.resize(kMostShown);
    pieces.push_back(StrCat("and ", changed.size() - kMostShown, " more"));
  }
  return absl::StrJoin(pieces, ", ");
}

class Tabulator {
 public:
  Tabulator(const Function& function, const Target& target)
      : function_(function), target_(target), layouts_(first_with_each_layout(function)) {}

  Table remarks() const {
    Table table{"Remarks", {"pass", "declined", "reason", "remedy"}};
    for (const auto& [pass, place, outcome, objection] : function_.remarks.all()) {
      if (objection)
        table.rows.push_back({place, {pass, outcome, objection->reason, objection->remedy}});
    }
    return table;
  }

  Table decisions() const {
    Table table{"Decisions", {"pass", "applied"}};
    for (const auto& [pass, place, outcome, objection] : function_.remarks.all()) {
      if (!objection) table.rows.push_back({place, {pass, outcome}});
    }
    return table;
  }

  Table loops() const {
    Table table{"Loops, as modelled",
                {"cycles an iteration", "busiest unit", "busy", "matrix unit"}};
    for (const Op* loop : find_ops(function_.body(), OpKind::for_)) {
      if (!find_ops(*loop->regions[0], OpKind::for_).empty()) continue;
      const analysis::Timing timing = analysis::estimate_timing(
          analysis::steps_of(loop), warp_count(function_, loop->parent), target_);
      if (timing.busy_on(timing.busiest()) == 0) continue;
      const auto share_of = [&](Unit unit) {
        return absl::StrFormat("%.0f%%", 100 * timing.busy_on(unit) / timing.cycles());
      };
      table.rows.push_back({loop->location,
                            {absl::StrFormat("%.0f", timing.cycles()),
                             kUnitNames[static_cast<size_t>(timing.busiest())],
                             share_of(timing.busiest()), share_of(Unit::matrix)}});
    }
    return table;
  }

  Table partitions() const {
    Table table{"Partitions", {"partition", "warps", "registers", "runs"}};
    for (const Op* op : find_ops(function_.body(), OpKind::partitions)) {
      const auto& [warps, registers, resident, teams] = op->attr<PartitionAttr>();
      for (int index = 0; index < std::ssize(warps); ++index) {
        const std::string budget = registers[index] == 0 ? "as launched" : StrCat(registers[index]);
        const std::string times = index == 0 && teams > 1 ? StrCat(teams, " x ") : "";
        table.rows.push_back(
            {{},
             {StrCat(index), StrCat(times, warps[index]), budget, work_in(*op->regions[index])}});
      }
    }
    return table;
  }

  Table rings() const {
    Table table{"Pipelines", {"stages", "each holds", "transport", "filled by", "read by"}};
    for (const Op* channel : find_ops(function_.body(), OpKind::channel)) {
      const auto& attr = channel->attr<ChannelAttr>();
      std::vector<std::string> buffers;
      for (const Value* buffer : channel->operands()) buffers.push_back(type_text(buffer->type));
      table.rows.push_back(
          {channel->location,
           {StrCat(channel_stages(channel)), absl::StrJoin(buffers, ", "),
            StrCat(transport_text(attr.transport), attr.multicast != 0 ? ", multicast" : ""),
            runner_of(channel, OpKind::acquire), runner_of(channel, OpKind::wait)}});
    }
    return table;
  }

  Table dots() const {
    Table table{"Dots", {"a", "b", "instruction"}};
    walk(function_.body(), [&](const Op* op) {
      if (!multiplies(op)) return;
      const auto* mma = std::get_if<MmaAttr>(&op->attribute);
      const char* other = op->kind == OpKind::fma_dot ? "scalar multiply-adds: no matrix unit"
                                                      : "the matrix unit's, in tensor memory";
      add_once(table, {op->location,
                       {type_text(op->left()->type), type_text(op->right()->type),
                        mma ? mma->instruction : other}});
    });
    return table;
  }

  Table accesses() const {
    Table table{"Global memory", {"access", "tile", "moves"}};
    walk(function_.body(), [&](const Op* op) {
      if (!global_effect(op)) return;
      const Type pointers = op->pointer()->type;
      const auto* access = std::get_if<AccessAttr>(&op->attribute);
      if (!access && op->kind != OpKind::atomic) {
        const Type block = op->operand(op->kind == OpKind::warp_copy_out ? -2 : -1)->type;
        add_once(table, {op->location, {op->info().name, type_text(block), "by the copy engine"}});
      } else if (const Layout* layout = pointers.layout()) {
        const auto* atomic = std::get_if<AtomicAttr>(&op->attribute);
        const AccessAttr widest = atomic ? AccessAttr{atomic->axis, atomic->vector} : *access;
        const int vector = std::min(widest.vector, layout->run_length(widest.axis));
        const int bytes = vector * byte_width(pointers.dtype());
        add_once(table, {op->location,
                         {op->info().name, type_text(pointers.with_dtype(pointers.dtype())),
                          StrCat(counted(bytes, "byte"), " a thread at a time")}});
      }
    });
    return table;
  }

  Table conversions() const {
    Table table{"Layout conversions", {"tile", "to", "by", "cost", "loops around", "cause"}};
    for (const Op* op : find_ops(function_.body(), OpKind::convert_layout)) {
      const Type from = op->source()->type;
      const Type to = op->result()->type;
      const auto [kind, cost] = plan_conversion(*from.layout(), *to.layout(), to.element().bytes());
      constexpr const char* kMeans[] = {"nothing", "renaming", "shuffles", "shared memory"};
      int loops = 0;
      for (const Op* outer = op; outer; outer = outer->parent_op()) loops += outer->is_loop();
      table.rows.push_back({op->location,
                            {type_text(from), layout_name(to), kMeans[static_cast<int>(kind)],
                             StrCat(cost), StrCat(loops), cause_of_conversion(*op)}});
    }
    return table;
  }

  // Bars that overlap are buffers whose lifetimes do not.
  Table memory(passes::Memory memory) const {
    const bool is_shared = memory == passes::Memory::shared;
    const double whole = is_shared ? function_.attr.shared_bytes : target_.tensor_memory_columns;
    Table table{is_shared ? "Shared memory" : "Tensor memory",
                {"use", "holds", "offset", is_shared ? "bytes" : "columns"}};
    for (const auto& entry : passes::place_buffers(function_, memory).entries) {
      const Op* op = entry.op;
      const auto* alloc = std::get_if<AllocAttr>(&op->attribute);
      const int64_t offset = alloc ? alloc->offset : op->attr<ChannelAttr>().signals;
      const std::string holds =
          alloc ? StrCat(alloc->slots, " of ", type_text(op->result()->type)) : "mbarriers";
      table.rows.push_back(
          {op->location,
           {alloc ? role_of(op) : "a ring's signals", holds, StrCat(offset), StrCat(entry.size)},
           Table::Bar{offset / whole, (offset + entry.size) / whole}});
    }
    std::ranges::stable_sort(table.rows, {}, [](const Table::Row& row) { return row.bar->begin; });
    return table;
  }

 private:
  // Pipelining and unrolling copy ops.
  static void add_once(Table& table, Table::Row row) {
    if (std::ranges::count(table.rows, row) == 0) table.rows.push_back(std::move(row));
  }

  // As the last stage of the IR has it.
  std::string layout_name(Type type) const {
    const auto found = std::ranges::find_if(layouts_, [&](const Value* value) {
      const Type other = value->type;
      if (type.layout()) return other.layout() && *other.layout() == *type.layout();
      return other.shared_layout() && *other.shared_layout() == *type.shared_layout();
    });
    return StrCat("#", found - layouts_.begin());
  }

  std::string type_text(Type type) const {
    if (!type.layout() && !type.shared_layout()) return type.text();
    return StrCat(type.text(), " ", layout_name(type));
  }

  const Function& function_;
  const Target& target_;
  std::vector<const Value*> layouts_;
};

}  // namespace

Summary summarize(const Compilation& compilation) {
  const Tabulator tabulate(*compilation.lowered, *compilation.target);
  Summary summary{compilation.source->name,
                  compilation.target->name,
                  list_figures(compilation),
                  {tabulate.remarks(), tabulate.decisions(), tabulate.loops(),
                   tabulate.partitions(), tabulate.rings(), tabulate.dots(), tabulate.accesses(),
                   tabulate.conversions(), tabulate.memory(passes::Memory::shared)}};
  if (compilation.target->tensor_memory_columns > 0) {
    summary.tables.push_back(tabulate.memory(passes::Memory::tensor));
  }
  summary.tables.push_back(tabulate_passes(compilation));
  return summary;
}

Table tabulate_passes(const Compilation& compilation) {
  const auto& steps = compilation.steps;
  double total = 0;
  for (const Compilation::Step& step : steps) total += step.seconds;
  Table table{"Passes", {"pass", "time", "changed"}};
  double elapsed = 0;
  for (size_t index = 1; index < steps.size(); ++index) {
    const auto& [name, text] = compilation.stages[index];
    const Compilation::Step& step = steps[index];
    std::string changes = counted(std::ranges::count(text, '\n'), "line");
    if (!step.op_counts.empty()) {
      const bool is_same = text == compilation.stages[index - 1].text;
      changes = is_same ? "" : changes_between(steps[index - 1], step);
    }
    table.rows.push_back({{},
                          {name, absl::StrFormat("%.3f ms", step.seconds * 1e3), changes},
                          Table::Bar{elapsed / total, (elapsed + step.seconds) / total}});
    elapsed += step.seconds;
  }
  return table;
}

std::string short_text(Location place) {
  if (!place.file) return "";
  return StrCat(std::filesystem::path(*place.file).filename().string(), ":", place.line);
}

}  // namespace kiln::driver
