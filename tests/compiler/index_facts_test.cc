// Index analysis against brute force: whatever a transfer function claims of a result must hold for
// the numbers. The operands are 8-bit, so that small tiles straddle zero and both ends of the
// range.
#include "analysis/index_facts.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <vector>

#include <gtest/gtest.h>

#include "ir/core/builder.h"

namespace kiln::analysis {
namespace {

using namespace ir;

constexpr int kLength = 8;

int64_t wrapped(Type type, int64_t number) {
  if (type.is_pointer()) return number;
  const int spare = 64 - bit_width(type.dtype());
  const uint64_t top = static_cast<uint64_t>(number) << spare;
  return is_signed(type.dtype()) ? static_cast<int64_t>(top) >> spare
                                 : static_cast<int64_t>(top >> spare);
}

// A tile's numbers, row-major, and facts that hold of them.
struct Sample {
  Type type;
  absl::InlinedVector<int64_t, 16> numbers;
  IndexFacts facts;
};

// The definitions of index_facts.h, spelled out.
bool holds(const Sample& sample, const IndexFacts& facts) {
  const auto divides = [](int64_t divisor, int64_t number) {
    return (number & (divisor - 1)) == 0;
  };
  for (int at = 0; at < std::ssize(sample.numbers); ++at) {
    const int64_t number = sample.numbers[at];
    if (number < facts.range.low || number > facts.range.high) return false;
    if (!divides(facts.divisor, number)) return false;
    int stride = 1;
    for (int dim = sample.type.rank() - 1; dim >= 0; stride *= sample.type.shape()[dim--]) {
      const AxisFacts& axis = facts.axes[dim];
      const int index = at / stride % sample.type.shape()[dim];
      const int64_t first = sample.numbers[at - index % axis.contiguity * stride];
      if (number != wrapped(sample.type, first + index % axis.contiguity)) return false;
      if (!divides(axis.divisor, first)) return false;
      if (number != sample.numbers[at - index % axis.constancy * stride]) return false;
    }
  }
  return true;
}

// With the strongest facts that hold.
Sample make_sample(Type type, const std::function<int64_t(int)>& number_at) {
  Sample sample{type, {}, IndexFacts::unknown(type)};
  for (int at = 0; at < element_count(type.shape()); ++at) {
    sample.numbers.push_back(wrapped(type, number_at(at)));
  }
  const auto raise = [&](auto& fact, int64_t limit) {
    while (fact < limit) {
      fact *= 2;
      if (holds(sample, sample.facts)) continue;
      fact /= 2;
      return;
    }
  };
  raise(sample.facts.divisor, kMaxDivisor);
  for (int dim = 0; dim < type.rank(); ++dim) {
    raise(sample.facts.axes[dim].contiguity, type.shape()[dim]);
    raise(sample.facts.axes[dim].constancy, type.shape()[dim]);
    raise(sample.facts.axes[dim].divisor, kMaxDivisor);
  }
  if (!type.is_pointer()) {
    sample.facts.range = {std::ranges::min(sample.numbers), std::ranges::max(sample.numbers)};
  }
  return sample;
}

// Runs and plateaus from every start near zero and near the ends, each also with no known range.
std::vector<Sample> samples(Type type) {
  std::vector<Sample> all;
  for (int start = -128; start < 128; ++start) {
    if (std::abs(start) > 12 && std::abs(start) < 121 && start % 32 != 0) continue;
    all.push_back(make_sample(type, [=](int at) { return start + at; }));
    all.push_back(make_sample(type, [=](int /*at*/) { return start; }));
    all.push_back(make_sample(type, [=](int at) { return start + at % 4 - at / 4 * 12; }));
    all.push_back(make_sample(type, [=](int at) { return start + at / 2 * 2; }));
  }
  const size_t count = all.size();
  for (size_t index = 0; index < count; ++index) {
    all.emplace_back(Sample(all[index])).facts.range = Range::of(type);
  }
  return all;
}

class Transfer : public testing::Test {
 protected:
  const Op& make_op(OpKind kind, const Types& operands, Type result, Attribute attribute = {}) {
    Values values;
    for (const Type type : operands) values.push_back(function_.add_parameter(type));
    return *Builder(function_, &function_.body(), nullptr, {})
                .op(kind, values, {result}, std::move(attribute));
  }

  static IndexFacts claims(const Op& op, std::initializer_list<const Sample*> operands) {
    absl::InlinedVector<const IndexFacts*, 3> facts;
    for (const Sample* operand : operands) facts.push_back(&operand->facts);
    return transfer(op, facts);
  }

  // `number_at` gives nothing where the result is unspecified.
  static testing::AssertionResult is_sound(
      const Op& op, std::initializer_list<const Sample*> operands,
      absl::FunctionRef<std::optional<int64_t>(int)> number_at) {
    Sample result{op.result()->type};
    for (int64_t at = 0, count = element_count(result.type.shape()); at < count; ++at) {
      const std::optional<int64_t> number = number_at(static_cast<int>(at));
      if (!number) return testing::AssertionSuccess();
      result.numbers.push_back(wrapped(result.type, *number));
    }
    if (holds(result, claims(op, operands))) return testing::AssertionSuccess();
    testing::AssertionResult failure = testing::AssertionFailure() << op.info().name;
    for (const Sample* operand : operands) {
      failure << " " << operand->type.text() << testing::PrintToString(operand->numbers) << " in "
              << operand->facts.range.low << ".." << operand->facts.range.high;
    }
    return failure << " gives " << result.type.text() << testing::PrintToString(result.numbers);
  }

 private:
  Function function_{"test", {}};
};

using Result = std::optional<int64_t>;

struct BinaryRow {
  OpKind kind;
  Result (*compute)(int64_t, int64_t);
  Attribute attribute;
};

std::vector<BinaryRow> binary_rows() {
  using enum OpKind;
  using N = int64_t;
  return {
      {add, [](N x, N y) -> Result { return x + y; }},
      {sub, [](N x, N y) -> Result { return x - y; }},
      {mul, [](N x, N y) -> Result { return x * y; }},
      {div, [](N x, N y) { return y == 0 ? Result() : x / y; }},
      {rem, [](N x, N y) { return y == 0 ? Result() : x % y; }},
      {min, [](N x, N y) -> Result { return std::min(x, y); }},
      {max, [](N x, N y) -> Result { return std::max(x, y); }},
      {bit_and, [](N x, N y) -> Result { return x & y; }},
      {bit_or, [](N x, N y) -> Result { return x | y; }},
      {bit_xor, [](N x, N y) -> Result { return x ^ y; }},
      {shl, [](N x, N y) { return y < 0 || y > 7 ? Result() : x << y; }},
      {shr, [](N x, N y) { return y < 0 || y > 7 ? Result() : x >> y; }},
      {compare, [](N x, N y) -> Result { return x == y; }, CompareAttr{Predicate::eq}},
      {compare, [](N x, N y) -> Result { return x != y; }, CompareAttr{Predicate::ne}},
      {compare, [](N x, N y) -> Result { return x < y; }, CompareAttr{Predicate::lt}},
      {compare, [](N x, N y) -> Result { return x <= y; }, CompareAttr{Predicate::le}},
      {compare, [](N x, N y) -> Result { return x > y; }, CompareAttr{Predicate::gt}},
      {compare, [](N x, N y) -> Result { return x >= y; }, CompareAttr{Predicate::ge}},
  };
}

const Type kSigned = Type::tile(DType::int8, {kLength});
const Type kUnsigned = Type::tile(DType::uint8, {kLength});
const Type kBooleans = Type::tile(DType::int1, {kLength});

TEST_F(Transfer, OfEachBinaryOpHoldsForEveryPair) {
  for (const Type type : {kSigned, kUnsigned}) {
    const std::vector<Sample> all = samples(type);
    for (const BinaryRow& row : binary_rows()) {
      const Op& op = make_op(row.kind, {type, type}, row.kind == OpKind::compare ? kBooleans : type,
                             row.attribute);
      for (const Sample& x : all) {
        for (const Sample& y : all) {
          ASSERT_TRUE(is_sound(op, {&x, &y},
                               [&](int at) { return row.compute(x.numbers[at], y.numbers[at]); }));
        }
      }
    }
  }
}

TEST_F(Transfer, OfEachUnaryOpAndCastHolds) {
  const std::array dtypes = {DType::int1,   DType::int8,   DType::uint8, DType::int16,
                             DType::uint16, DType::uint32, DType::int64};
  for (const DType from : dtypes) {
    const Type type = kSigned.with_dtype(from);
    const Op& negate = make_op(OpKind::neg, {type}, type);
    const Op& absolute = make_op(OpKind::abs, {type}, type);
    for (const Sample& x : samples(type)) {
      ASSERT_TRUE(is_sound(negate, {&x}, [&](int at) { return -x.numbers[at]; }));
      ASSERT_TRUE(is_sound(absolute, {&x}, [&](int at) { return std::abs(x.numbers[at]); }));
      for (const DType to : dtypes) {
        ASSERT_TRUE(is_sound(make_op(OpKind::cast, {type}, type.with_dtype(to)), {&x}, [&](int at) {
          return to == DType::int1 ? int64_t{x.numbers[at] != 0} : x.numbers[at];
        }));
      }
    }
  }
}

TEST_F(Transfer, OfOffsetsHoldsWhereANarrowCountWraps) {
  const Type pointers = kSigned.with_element({DType::float32, true});
  for (const Type type : {kSigned, kUnsigned, kBooleans}) {
    const Op& op = make_op(OpKind::offset, {pointers, type}, pointers);
    const std::vector<Sample> counts = samples(type);
    for (const Sample& base : samples(pointers)) {
      for (const Sample& count : counts) {
        ASSERT_TRUE(is_sound(op, {&base, &count},
                             [&](int at) { return base.numbers[at] + count.numbers[at]; }));
      }
    }
  }
}

TEST_F(Transfer, OfAChoiceHoldsForEitherSide) {
  const Op& op = make_op(OpKind::select, {kBooleans, kSigned, kSigned}, kSigned);
  const std::vector<Sample> all = samples(kSigned);
  for (const int period : {1, 2, 4, 8}) {
    const Sample condition = make_sample(kBooleans, [&](int at) { return at / period; });
    for (const Sample& x : all) {
      for (const Sample& y : all) {
        ASSERT_TRUE(holds(x, x.facts.meet(y.facts)) && holds(y, x.facts.meet(y.facts)));
        ASSERT_TRUE(is_sound(op, {&condition, &x, &y}, [&](int at) {
          return (condition.numbers[at] != 0 ? x : y).numbers[at];
        }));
      }
    }
  }
}

TEST_F(Transfer, OfEachRearrangementHoldsAtAnyExtent) {
  const std::vector<Dims> shapes = {{24},   {1, 24}, {24, 1}, {2, 12},
                                    {3, 8}, {4, 6},  {8, 3},  {2, 3, 4}};
  for (const Dims& shape : shapes) {
    const Type type = kSigned.with_shape(shape);
    const int width = shape.back();
    const int height = 24 / width;
    std::vector<Sample> all = samples(type);
    for (const int step : {0, 1, 16}) {
      all.push_back(make_sample(type, [&](int at) { return at / width * step + at % width; }));
      all.push_back(make_sample(type, [&](int at) { return at / width + at % width * step; }));
    }
    for (const Sample& x : all) {
      for (const Dims& other : shapes) {
        ASSERT_TRUE(is_sound(make_op(OpKind::reshape, {type}, type.with_shape(other)), {&x},
                             [&](int at) { return x.numbers[at]; }));
      }
      if (shape.size() != 2) continue;
      ASSERT_TRUE(is_sound(
          make_op(OpKind::permute, {type}, type.with_shape({width, height}), OrderAttr{{1, 0}}),
          {&x}, [&](int at) { return x.numbers[at % height * width + at / height]; }));
      if (height != 1 && width != 1) continue;
      const Dims stretched = {height == 1 ? 5 : height, width == 1 ? 5 : width};
      ASSERT_TRUE(is_sound(make_op(OpKind::broadcast, {type}, type.with_shape(stretched)), {&x},
                           [&](int at) { return x.numbers[height == 1 ? at % width : at / 5]; }));
    }
  }
}

// Claiming nothing would be sound too.
TEST_F(Transfer, KeepsWhatVectorAccessesNeed) {
  const Sample run = make_sample(kSigned, [](int at) { return 16 + at; });
  const Sample negative_run = make_sample(kSigned, [](int at) { return at - 16; });
  const Sample four = make_sample(kSigned, [](int /*at*/) { return 4; });
  const auto axis = [&](OpKind kind, const Sample& x, Attribute attribute = {}) {
    const Type result = kind == OpKind::compare ? kBooleans : kSigned;
    return claims(make_op(kind, {kSigned, kSigned}, result, std::move(attribute)), {&x, &four})
        .axes[0];
  };
  EXPECT_EQ(axis(OpKind::add, negative_run).contiguity, 8);
  EXPECT_EQ(axis(OpKind::add, run).divisor, 4);
  EXPECT_EQ(axis(OpKind::mul, run).divisor, 4);
  EXPECT_EQ(axis(OpKind::rem, run).contiguity, 4);
  EXPECT_EQ(axis(OpKind::div, run).constancy, 4);
  EXPECT_EQ(axis(OpKind::shr, negative_run).constancy, 8);
  EXPECT_EQ(axis(OpKind::compare, negative_run, CompareAttr{Predicate::lt}).constancy, 4);
  // -16 / 4 is -4, but -15 / 4 is -3.
  EXPECT_EQ(axis(OpKind::div, negative_run).constancy, 1);
  const Sample rows = make_sample(kSigned, [](int at) { return 64 * (2 * at - 5); });
  EXPECT_EQ(axis(OpKind::div, rows).divisor, 16);
  EXPECT_EQ(axis(OpKind::shr, rows).divisor, 4);
}

}  // namespace
}  // namespace kiln::analysis
