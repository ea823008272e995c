// The arithmetic of polynomials, and how each op reads as one.
#include "passes/plan/polynomial.h"

#include <algorithm>
#include <numeric>

#include "ir/core/carry.h"
#include "ir/queries.h"
#include "passes/plan/axes.h"

namespace kiln::passes {

using namespace ir;

namespace {

// Addresses are short expressions. These bound the work on any that is not.
constexpr int kMaxSteps = 1000;
constexpr size_t kMaxTerms = 32;

Dims own_names(const Value* value) {
  Dims names(value->type.rank());
  std::iota(names.begin(), names.end(), 0);
  return names;
}

std::optional<Dims> names_of_operand(const Op& op, int operand, const Dims& names) {
  Dims result(op.operand(operand)->type.rank(), kNoDim);
  for (int dim = 0; dim < std::ssize(names); ++dim) {
    if (op.result()->type.shape()[dim] == 1) continue;
    const std::optional<int> op_dim = op_dim_of_result(op, dim);
    if (!op_dim) return std::nullopt;
    const int same = operand_dim(op, operand, *op_dim);
    if (same != kNoDim) result[same] = names[dim];
  }
  return result;
}

bool only_rearranges(OpKind kind) {
  return kind == OpKind::splat || kind == OpKind::broadcast || kind == OpKind::reshape ||
         kind == OpKind::permute || kind == OpKind::hint;
}

}  // namespace

void Polynomial::add(const Product& product, int64_t coefficient) {
  int64_t& sum = terms_[product];
  sum = static_cast<int64_t>(uint64_t(sum) + uint64_t(coefficient));
  if (sum == 0) terms_.erase(product);
}

Polynomial Polynomial::operator+(const Polynomial& other) const {
  Polynomial sum = *this;
  for (const auto& [product, coefficient] : other.terms_) sum.add(product, coefficient);
  return sum;
}

Polynomial Polynomial::operator*(const Polynomial& other) const {
  Polynomial result;
  for (const auto& [left, left_coefficient] : terms_) {
    for (const auto& [right, right_coefficient] : other.terms_) {
      Product product;
      std::merge(left.begin(), left.end(), right.begin(), right.end(), std::back_inserter(product));
      result.add(product,
                 static_cast<int64_t>(uint64_t(left_coefficient) * uint64_t(right_coefficient)));
    }
  }
  return result;
}

bool Polynomial::has_coordinates() const {
  return part_with_only([](const Value*) { return true; }) != *this;
}

bool Polynomial::has_negative_coefficient() const {
  return std::ranges::any_of(terms_, [](const auto& term) { return term.second < 0; });
}

std::optional<int64_t> Polynomial::ratio_to(const Polynomial& unit) const {
  if (is_zero() || unit.is_zero() || unit.terms_.begin()->second <= 0) return std::nullopt;
  const int64_t ratio = terms_.begin()->second / unit.terms_.begin()->second;
  return unit * Polynomial(ratio) == *this ? std::optional(ratio) : std::nullopt;
}

Polynomial Polynomial::coefficient_of(Factor factor) const {
  Polynomial result;
  for (const auto& [product, coefficient] : terms_) {
    Product rest = product;
    const auto found = std::ranges::find(rest, factor);
    if (found == rest.end()) continue;
    rest.erase(found);
    result.add(rest, coefficient);
  }
  return result;
}

Polynomial Polynomial::part_with_only(absl::FunctionRef<bool(const Value*)> test) const {
  Polynomial part;
  const auto passes = [&](const Factor& factor) { return factor.scalar && test(factor.scalar); };
  for (const auto& [product, coefficient] : terms_) {
    if (std::ranges::all_of(product, passes)) part.add(product, coefficient);
  }
  return part;
}

Value* Polynomial::evaluate(Builder& builder, DType dtype) const {
  Value* sum = nullptr;
  for (const auto& [product, coefficient] : terms_) {
    Value* term = builder.integer(Type::tile(dtype), coefficient);
    for (const Factor& factor : product) {
      term = builder.value(OpKind::mul, {builder.cast(factor.scalar, dtype), term});
    }
    sum = sum ? builder.value(OpKind::add, {sum, term}) : term;
  }
  return sum ? sum : builder.integer(Type::tile(dtype), 0);
}

std::optional<Polynomial> PolynomialReader::read(Value* tile) {
  return read(tile, own_names(tile));
}

std::optional<Polynomial> PolynomialReader::read(Value* value, const Dims& names) {
  if (++steps_ > kMaxSteps) return std::nullopt;
  const Type type = value->type;
  if (const std::optional<int64_t> number = constant_integer(value)) return Polynomial(*number);
  if (type.is_pointer() || type.dtype() == DType::int32 || type.dtype() == DType::int64) {
    std::optional<Polynomial> result = value->op ? read_op(*value->op, names) : read_counter(value);
    if (result && result->terms().size() <= kMaxTerms) return result;
  }
  if (!type.is_scalar()) return std::nullopt;
  return Polynomial(1, {Factor{value}});
}

std::optional<Polynomial> PolynomialReader::read_operand(const Op& op, int operand,
                                                         const Dims& names) {
  const std::optional<Dims> inner = names_of_operand(op, operand, names);
  return inner ? read(op.operand(operand), *inner) : std::nullopt;
}

std::optional<Polynomial> PolynomialReader::read_op(Op& op, const Dims& names) {
  if (op.kind == OpKind::arange) {
    return names[0] == kNoDim ? Polynomial() : Polynomial(1, {Factor{.dim = names[0]}});
  }
  const bool widens = op.kind == OpKind::cast && op.source()->type.dtype() == DType::int32;
  if (only_rearranges(op.kind) || widens) return read_operand(op, 0, names);
  if (op.kind == OpKind::neg) {
    const std::optional<Polynomial> source = read_operand(op, 0, names);
    return source ? std::optional(Polynomial() - *source) : std::nullopt;
  }
  const bool adds = op.kind == OpKind::add || op.kind == OpKind::offset;
  if (!adds && op.kind != OpKind::sub && op.kind != OpKind::mul) return read_confined(op, names);

  const std::optional<Polynomial> left = read_operand(op, 0, names);
  const std::optional<Polynomial> right = read_operand(op, 1, names);
  if (!left || !right) return std::nullopt;
  if (adds) return *left + *right;
  return op.kind == OpKind::sub ? *left - *right : *left * *right;
}

std::optional<Polynomial> PolynomialReader::read_confined(const Op& op, const Dims& names) {
  if (names.empty() || op.results.size() != 1 || op.result()->type.is_pointer()) {
    return std::nullopt;
  }
  // The op whose two operands are the index and its limit.
  const Op* limiter = &op;
  if (op.kind == OpKind::select) {
    limiter = op.condition()->defined_by(OpKind::compare);
    if (!limiter || limiter->attr<CompareAttr>().predicate != Predicate::lt ||
        limiter->left() != op.if_true()) {
      return std::nullopt;
    }
  } else if (op.kind != OpKind::rem && op.kind != OpKind::min) {
    return std::nullopt;
  }
  std::optional<Polynomial> index = read_operand(*limiter, 0, names);
  std::optional<Polynomial> limit = read_operand(*limiter, 1, names);
  if (!index || !limit) return std::nullopt;
  if (op.kind == OpKind::min) {
    if (limit->has_coordinates()) std::swap(index, limit);
    limit = *limit + Polynomial(1);
  }
  const Factor factor{.dim = kMaxRank + static_cast<int>(confined.size())};
  confined.push_back({factor, *index, *limit, limiter});
  return Polynomial(1, {factor});
}

// A carried scalar that moves by the same step on every iteration.
std::optional<Polynomial> PolynomialReader::read_counter(Value* argument) {
  const std::optional<Carry> carry = carry_of(argument);
  if (!carry || carry->op->kind != OpKind::for_ || !argument->type.is_scalar() ||
      std::ranges::count(open_counters_, argument) != 0) {
    return std::nullopt;
  }
  open_counters_.push_back(argument);
  const std::optional<Polynomial> next = read(carry->next());
  open_counters_.pop_back();
  const std::optional<Polynomial> initial = read(carry->initial());
  if (!next || !initial) return std::nullopt;
  const Polynomial step = *next - Polynomial(1, {Factor{argument}});
  const auto is_invariant = [&](const Value* value) {
    return !is_defined_inside(value, carry->op);
  };
  if (step.part_with_only(is_invariant) != step) return std::nullopt;
  return *initial + step * Polynomial(1, {Factor{carry->op->regions[0]->arguments[0]}});
}

PolynomialReader::Mask PolynomialReader::read_mask(Value* mask) {
  Mask read;
  read.is_complete = add_conditions(mask, own_names(mask), read.conditions);
  return read;
}

bool PolynomialReader::add_conditions(Value* mask, const Dims& names,
                                      std::vector<Inequality>& conditions) {
  if (constant_bits(mask) == 1) return true;
  const Op* op = mask->op;
  if (!op || ++steps_ > kMaxSteps) return false;
  if (op->kind == OpKind::bit_and || only_rearranges(op->kind)) {
    bool is_complete = true;
    for (int index = 0; index < std::ssize(op->operands()); ++index) {
      const std::optional<Dims> inner = names_of_operand(*op, index, names);
      is_complete &= inner && add_conditions(op->operand(index), *inner, conditions);
    }
    return is_complete;
  }
  if (op->kind != OpKind::compare) return false;
  const ir::Element compared = op->left()->type.element();
  if (compared != ir::Element{DType::int32} && compared != ir::Element{DType::int64}) return false;
  const std::optional<Polynomial> left = read_operand(*op, 0, names);
  const std::optional<Polynomial> right = read_operand(*op, 1, names);
  if (!left || !right) return false;
  switch (op->attr<CompareAttr>().predicate) {
    case Predicate::lt: conditions.push_back({*right, *left, op}); return true;
    case Predicate::le: conditions.push_back({*right + Polynomial(1), *left, op}); return true;
    case Predicate::gt: conditions.push_back({*left, *right, op}); return true;
    case Predicate::ge: conditions.push_back({*left + Polynomial(1), *right, op}); return true;
    default: return false;
  }
}

}  // namespace kiln::passes
