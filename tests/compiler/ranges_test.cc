// Range steps against the interpreter's own arithmetic, and the footprints of ordinary kernels
// against what a reader works out.
#include <kiln/kiln.h>

#include <gtest/gtest.h>

#include "driver/launching/signature.h"
#include "ir/core/builder.h"
#include "ir/core/scalar.h"
#include "ir/text/text.h"

namespace kiln {
namespace {

namespace tl = lang;
using ir::OpKind;
using tl::all;
using tl::none;
using tl::Tile;
using Kind = RangeStep::Kind;

// Numbers near each place where a dtype's arithmetic wraps or changes sign, in order.
std::vector<int64_t> landmarks(DType dtype) {
  const int bits = ir::bit_width(dtype);
  const auto [least, most] = Interval::of_integers(bits, ir::is_signed(dtype));
  std::vector<int64_t> numbers = {least,    least + 1, 0,        1,        2,   5,
                                  bits - 1, bits,      most / 2, most - 1, most};
  if (least < 0) numbers.insert(numbers.end(), {least / 2, -7, -1});
  std::ranges::sort(numbers);
  numbers.erase(std::ranges::unique(numbers).begin(), numbers.end());
  return numbers;
}

// Each interval between two landmarks, and the landmarks inside it.
std::vector<std::span<const int64_t>> stretches(const std::vector<int64_t>& numbers) {
  std::vector<std::span<const int64_t>> all_of_them;
  for (size_t first = 0; first < numbers.size(); ++first) {
    for (size_t count = 1; first + count <= numbers.size(); ++count) {
      all_of_them.emplace_back(&numbers[first], count);
    }
  }
  return all_of_them;
}

void expect_sound(const ir::Op& op, Kind kind) {
  const DType dtype = op.result()->type.dtype();
  const RangeStep step{kind, ir::bit_width(dtype), ir::is_signed(dtype)};
  const std::vector<int64_t> numbers = landmarks(dtype);
  for (const std::span<const int64_t> left : stretches(numbers)) {
    for (const std::span<const int64_t> right : stretches(numbers)) {
      const Interval bounds =
          step.apply({left.front(), left.back()}, {right.front(), right.back()});
      for (const int64_t x : left) {
        for (const int64_t y : right) {
          const std::array bits = {ir::truncate_bits(dtype, x), ir::truncate_bits(dtype, y)};
          const int64_t result = ir::decode_integer(dtype, ir::evaluate_scalar(op, bits));
          if (bounds.contains({result, result})) continue;
          FAIL() << op.info().name << " of " << x << " and " << y << " in "
                 << op.result()->type.text() << " is " << result << ", outside " << bounds.low
                 << " to " << bounds.high;
        }
      }
    }
  }
}

TEST(RangeSteps, HoldEveryResultThatTheOpsCanGive) {
  const std::pair<OpKind, Kind> kinds[] = {
      {OpKind::add, Kind::add},       {OpKind::sub, Kind::sub},
      {OpKind::mul, Kind::mul},       {OpKind::div, Kind::div},
      {OpKind::rem, Kind::rem},       {OpKind::min, Kind::min},
      {OpKind::max, Kind::max},       {OpKind::bit_and, Kind::bit_and},
      {OpKind::bit_or, Kind::bit_or}, {OpKind::bit_xor, Kind::bit_or},
      {OpKind::shl, Kind::shl},       {OpKind::shr, Kind::shr}};
  for (const DType dtype : {tl::int8, tl::uint32, tl::int64, tl::uint64}) {
    ir::Function function("f", {});
    ir::Builder builder(function, &function.body(), nullptr, {});
    ir::Value* x = function.add_parameter(ir::Type::tile(dtype));
    for (const auto& [op, step] : kinds) expect_sound(*builder.value(op, {x, x})->op, step);
  }
}

constexpr Interval kUnbounded = Interval::everything();

// The first and the last float32 that `body(x, n)` may reach, counted from x.
Interval reach(const std::function<void(const Tile&, const Tile&)>& body, uint32_t programs,
               int n) {
  const auto probe = kernel("probe", [&](tl::Ptr<float> x, tl::I32 count) { body(x, count); });
  const std::unique_ptr<ir::Function> function = ir::parse(probe.ir().value(), "probe").value();
  const runtime::Footprints footprints =
      driver::footprints_of(std::array{&std::as_const(*function)});
  constexpr int64_t kAddress = int64_t{1} << 50;
  const std::array<uint64_t, 2> arguments = {kAddress, static_cast<uint32_t>(n)};
  const auto [begin, end] =
      bytes_reached(footprints, arguments, runtime::ranges_of(std::array{programs, 1U, 1U})).at(0);
  if (begin == end) return Interval::nothing();
  if (end - begin >= uint64_t{4} << 32) return kUnbounded;
  return {(static_cast<int64_t>(begin) - kAddress) / 4,
          (static_cast<int64_t>(end) - kAddress) / 4 - 1};
}

#define EXPECT_REACH(reached, ...)                                        \
  do {                                                                    \
    const Interval found = reached;                                       \
    EXPECT_EQ(found, (__VA_ARGS__)) << found.low << " to " << found.high; \
  } while (false)

Tile block_of_program() { return tl::program_id(0) * 128 + tl::arange(0, 128); }

TEST(Footprints, FollowTheGridAndStopAtAMask) {
  const auto whole = [](const Tile& x, const Tile& n) { tl::store(x + n + block_of_program(), 0); };
  EXPECT_REACH(reach(whole, 3, -5), Interval{-5, 378});
  const auto masked = [](const Tile& x, const Tile& n) {
    const Tile at = block_of_program() - 1;
    tl::store(x + at, 0, {.mask = (at >= 0) & (n > at)});
  };
  EXPECT_REACH(reach(masked, 3, 300), Interval{0, 299});
  EXPECT_REACH(reach(masked, 3, 0), Interval::nothing());
}

TEST(Footprints, ApplyAMaskOnlyAlongItsOwnDimension) {
  const auto rows = [](const Tile& x, const Tile& n) {
    const Tile at = tl::arange(0, 16);
    tl::store(x + at(all, none) * 100 + at(none, all), 0, {.mask = at(all, none) < n});
  };
  EXPECT_REACH(reach(rows, 1, 3), Interval{0, 215});
}

TEST(Footprints, StopAtTheBranchesAroundAnAccess) {
  const auto early_return = [](const Tile& x, const Tile& n) {
    const Tile program = tl::program_id(0);
    tl::return_if(program >= n);
    tl::store(x + program, 0);
  };
  EXPECT_REACH(reach(early_return, 100, 7), Interval{0, 6});
}

TEST(Footprints, FollowPointersThatLoopsMove) {
  const auto nest = [](const Tile& x, const Tile& n) {
    Tile at = x + tl::arange(0, 8);
    for (const Tile outer : tl::range(n)) {
      for ([[maybe_unused]] const Tile inner : tl::range(3)) {
        tl::store(at, 0);
        at += 8;
      }
      tl::if_(outer > 1, [&] { at += 1; });
    }
  };
  EXPECT_REACH(reach(nest, 1, 4), Interval{0, 3 * 25 + 2 * 8 + 7});
  EXPECT_REACH(reach(nest, 1, 0), Interval::nothing());
  const auto backwards = [](const Tile& x, const Tile& n) {
    Tile at = n;
    for ([[maybe_unused]] const Tile step : tl::range(0, n, 2)) {
      at -= 2;
      tl::store(x + at, 0);
    }
  };
  EXPECT_REACH(reach(backwards, 1, 10), Interval{0, 8});
}

TEST(Footprints, FollowLoopsThatSomeProgramsSkip) {
  const auto triangle = [](const Tile& x, const Tile& /*n*/) {
    for (const Tile at : tl::range(0, tl::program_id(0) * 8, 4)) tl::store(x + at, 0);
  };
  EXPECT_REACH(reach(triangle, 5, 0), Interval{0, 28});
}

TEST(Footprints, OfAnIndexThatIsClampedStayBelowItsLimit) {
  const auto clamped = [](const Tile& x, const Tile& n) {
    const Tile at = block_of_program();
    tl::store(x + tl::where(at < n, at, 0), 0);
    tl::store(x + tl::minimum(at, n - 1), 0);
  };
  EXPECT_REACH(reach(clamped, 3, 300), Interval{0, 299});
}

TEST(Footprints, OfWrappedAndSwizzledRowsStayInTheMatrix) {
  const auto tiles = [](const Tile& x, const Tile& n) {
    const Tile side = tl::cdiv(n, 16);
    const Tile program = tl::program_id(0);
    const auto [row, column] = tl::swizzle2d(program / side, program % side, side, side, 8);
    const Tile rows = (row * 16 + tl::arange(0, 16))(all, none);
    const Tile columns = (column * 16 + tl::arange(0, 16))(none, all);
    tl::store(x + rows % n * n + columns, 0, {.mask = columns < n});
  };
  EXPECT_REACH(reach(tiles, 13 * 13, 200), Interval{0, 200 * 200 - 1});
}

TEST(Footprints, OfADescriptorAreItsTensor) {
  const auto described = [](const Tile& x, const Tile& n) {
    tl::make_tensor_descriptor(x + 4, {n, 20}, {-32, 1}, {8, 8}).store({0, 0}, 0);
  };
  EXPECT_REACH(reach(described, 1, 3), Interval{4 - 64, 4 + 19});
}

TEST(Footprints, AreUnboundedWhereAnIndexMayOverflowOrComesFromMemory) {
  const auto scaled = [](const Tile& x, const Tile& n) { tl::store(x + tl::program_id(0) * n, 0); };
  EXPECT_REACH(reach(scaled, 2, 1 << 30), Interval{0, 1 << 30});
  EXPECT_REACH(reach(scaled, 3, 1 << 30), kUnbounded);
  const auto loaded = [](const Tile& x, const Tile& /*n*/) {
    tl::store(x + tl::load(x).to(tl::int32), 0);
  };
  EXPECT_REACH(reach(loaded, 1, 0), kUnbounded);
  const auto doubling = [](const Tile& x, const Tile& n) {
    Tile at = 1;
    tl::while_([&] { return at < n; }, [&] { at *= 2; });
    tl::store(x + at, 0);
  };
  EXPECT_REACH(reach(doubling, 1, 100), kUnbounded);
}

}  // namespace
}  // namespace kiln
