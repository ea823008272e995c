// Translates between the IR's parameters and the runtime's.
#include "driver/launching/signature.h"

#include <algorithm>
#include <set>

#include "analysis/ranges/dividends.h"
#include "analysis/ranges/footprints.h"
#include "driver/launching/short_loops.h"
#include "ir/core/builder.h"

namespace kiln::driver {
namespace {

// An assertion claims its record with a compare-and-swap, and a print never does.
bool is_claimed(const ir::Value* record) {
  return std::ranges::any_of(record->uses, [](const ir::Use& use) {
    if (use.user->kind == ir::OpKind::offset) return is_claimed(use.user->result());
    const auto* atomic = std::get_if<ir::AtomicAttr>(&use.user->attribute);
    return atomic && atomic->kind == ir::AtomicKind::compare_swap;
  });
}

}  // namespace

runtime::Signature signature_of(const ir::Function& function) {
  using Kind = runtime::Parameter::Kind;
  runtime::Signature signature{
      .label = absl::StrCat(function.location.text(), ": kernel `", function.name, "`")};
  for (const ir::Value* value : function.parameters()) {
    const ir::Type type = value->type;
    runtime::Parameter parameter{.type = type.text()};
    if (type.is_pointer()) {
      parameter.kind = Kind::pointer;
      parameter.pointee_bytes = ir::byte_width(type.dtype());
    } else if (type.is_integer() && !type.is_boolean()) {
      parameter.kind = Kind::integer;
    }
    if (const ir::ArgumentFacts& facts = function.facts[signature.parameters.size()];
        facts.is_final) {
      parameter.most_divisor =
          std::clamp<int>(facts.divisor, parameter.pointee_bytes, runtime::kMaxDivisor);
    }
    signature.parameters.push_back(parameter);
  }
  return signature;
}

runtime::Footprints footprints_of(std::span<const ir::Function* const> functions) {
  analysis::RangeFormula formula;
  analysis::Footprints found;
  for (const ir::Function* function : functions) add_footprints(*function, formula, found);

  runtime::Footprints footprints;
  const auto extract = [&] {
    footprints.pointers.clear();
    for (const auto& [position, footprint] : found) {
      footprints.pointers.push_back({position, footprint.bytes, footprint.is_written,
                                     functions[0]->facts[position].is_restrict});
    }
    std::vector<analysis::RangeId*> results;
    for (runtime::Footprint& pointer : footprints.pointers) results.push_back(&pointer.bytes);
    footprints.steps = formula.extract(results);
  };
  extract();
  if (footprints.steps.size() > runtime::kMostRangeSteps) {
    // Launches then go by the arguments' allocations.
    for (auto& [position, footprint] : found)
      footprint.bytes = formula.every_value_of(DType::int64);
    extract();
  }
  return footprints;
}

runtime::SignProof signs_of(std::span<const ir::Function* const> functions) {
  analysis::RangeFormula formula;
  std::set<analysis::RangeId> distinct;
  for (const ir::Function* function : functions) {
    for (const auto& [division, range] : find_provable_dividends(*function, formula)) {
      distinct.insert(range);
    }
  }
  runtime::SignProof proof{.values = {distinct.begin(), distinct.end()}};
  std::vector<analysis::RangeId*> results;
  for (int& value : proof.values) results.push_back(&value);
  proof.steps = formula.extract(results);
  return proof;
}

std::shared_ptr<const ir::Function> specialise(const ir::Function& traced,
                                               const runtime::Variant& variant) {
  std::unique_ptr<ir::Function> copy = ir::clone(traced);
  copy->attr.signs_unproved = variant.signs_unproved;
  for (size_t position = 0; position < variant.facts.size(); ++position) {
    ir::ArgumentFacts& facts = copy->facts[position];
    facts.divisor = std::max<int>(variant.facts[position], 1);
    facts.is_one = variant.facts[position] == runtime::kEqualsOne;
    facts.may_overlap = (variant.overlapping & runtime::only_argument(position)) != 0 &&
                        copy->parameters()[position]->type.is_pointer() && !facts.is_restrict;
    facts.is_near = (variant.far_reaching & runtime::only_argument(position)) == 0 &&
                    copy->parameters()[position]->type.is_pointer();
  }
  assume_counts(*copy, variant.loop_counts);
  return copy;
}

std::vector<runtime::ReportSite> report_sites(const ir::Function& function) {
  std::vector<runtime::ReportSite> sites;
  for (const ir::Op* op : ir::find_ops(function.body(), ir::OpKind::report)) {
    const auto& [text, shape, format, hex_digits] = op->attr<ir::ReportAttr>();
    // The two enums have one order.
    sites.push_back({op->location.text(),
                     text,
                     {shape.begin(), shape.end()},
                     static_cast<runtime::ReportSite::Format>(format),
                     hex_digits});
    if (is_claimed(op->result())) sites.back().format = runtime::ReportSite::Format::assertion;
  }
  return sites;
}

}  // namespace kiln::driver
