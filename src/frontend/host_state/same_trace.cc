// Value numbering over two functions at once. Pure ops get one number if they are equal and their
// operands have one number. All other ops are matched in order, and give their values new numbers.
#include "frontend/host_state/same_trace.h"

#include <algorithm>
#include <tuple>

#include "ir/queries.h"

namespace kiln::frontend {
namespace {

using ir::Op;
using ir::Value;
using Numbers = absl::InlinedVector<int, 4>;

class Comparison {
 public:
  Comparison(const ir::Function& real, const ir::Function& check, const BodyLog& log)
      : log_(log), real_(real.value_count(), kNoNumber), check_(check.value_count(), kNoNumber) {}

  bool are_same(const ir::Region& real, const ir::Region& check) {
    if (log_.skipped.contains(&check)) return true;
    if (!pair_values(real.arguments, check.arguments)) return false;
    const Op* real_op = number_pure_ops(real.first, real_);
    const Op* check_op = number_pure_ops(check.first, check_);
    while (real_op && check_op) {
      if (!are_same(*real_op, *check_op)) return false;
      real_op = number_pure_ops(real_op->next, real_);
      check_op = number_pure_ops(check_op->next, check_);
    }
    return !real_op && !check_op;
  }

 private:
  static constexpr int kNoNumber = -1;
  using Table = std::vector<int>;  // a number for each value of one function
  using Key = std::tuple<ir::OpKind, Numbers, ir::Types, uint64_t>;

  static Numbers operand_numbers(const Op& op, const Table& table) {
    Numbers numbers;
    for (const Value* operand : op.operands()) numbers.push_back(table[operand->id]);
    return numbers;
  }

  bool are_same(const Op& real, const Op& check) {
    const auto are_same_region = [&](const ir::Region* one, const ir::Region* other) {
      return are_same(*one, *other);
    };
    return real.kind == check.kind && real.attribute == check.attribute &&
           operand_numbers(real, real_) == operand_numbers(check, check_) &&
           std::ranges::equal(real.regions, check.regions, are_same_region) &&
           pair_values(real.results, check.results);
  }

  bool pair_values(const ir::Values& real, const ir::Values& check) {
    if (!std::ranges::equal(real, check, {}, &Value::type, &Value::type)) return false;
    for (size_t index = 0; index < real.size(); ++index) {
      real_[real[index]->id] = check_[check[index]->id] = next_number_++;
    }
    return true;
  }

  // Gives the first op from `op` on that has to be matched, or null.
  const Op* number_pure_ops(const Op* op, Table& table) {
    for (; op; op = op->next) {
      const bool gives_values = !op->results.empty() && op->regions.empty();
      if (!log_.uncompared.contains(op) && !(gives_values && ir::is_pure(op))) break;
      if (!gives_values) continue;
      int number = first_result_number(*op, table);
      for (const Value* result : op->results) table[result->id] = number++;
    }
    return op;
  }

  int first_result_number(const Op& op, const Table& table) {
    ir::Types types;
    for (const Value* result : op.results) types.push_back(result->type);
    const auto* constant = std::get_if<ir::ConstantAttr>(&op.attribute);
    auto& alike =
        seen_[Key{op.kind, operand_numbers(op, table), types, constant ? constant->bits : 0}];
    for (const auto& [attribute, number] : alike) {
      if (*attribute == op.attribute) return number;
    }
    alike.emplace_back(&op.attribute, next_number_);
    return std::exchange(next_number_, next_number_ + static_cast<int>(types.size()));
  }

  const BodyLog& log_;
  Table real_;
  Table check_;
  int next_number_ = 0;
  absl::flat_hash_map<Key, absl::InlinedVector<std::pair<const ir::Attribute*, int>, 1>> seen_;
};

}  // namespace

bool is_same_trace(const ir::Function& real, const ir::Function& check, const BodyLog& log) {
  return Comparison(real, check, log).are_same(real.body(), check.body());
}

size_t digest_of(const ir::Function& function) {
  size_t digest = 0;
  const auto add = [&](const auto& part) { digest = absl::HashOf(digest, part); };
  const auto add_fields = [&](auto attribute) {
    attribute.fields([&](const char* /*name*/, const auto& field) { add(field); });
  };
  ir::walk(function.body(), [&](const Op* op) {
    add(op->kind);
    if (op->kind == ir::OpKind::constant) add(op->attr<ir::ConstantAttr>().bits);
    std::visit(add_fields, op->attribute);
    for (const Value* operand : op->operands()) add(operand->id);
    for (const Value* result : op->results) add(result->type);
  });
  return digest;
}

}  // namespace kiln::frontend
