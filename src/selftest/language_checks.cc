// A small kernel for each kind of lowering: of memory, lanes, shared memory and the matrix unit.
#include <kiln/kiln.h>

#include <array>

#include <absl/strings/str_cat.h>

#include "selftest/checks.h"
#include "status_macros.h"

namespace kiln::selftest {
namespace {

namespace tl = lang;
using tl::Tile;

constexpr int kPrograms = 3;
constexpr int kSide = 64;
constexpr int kSquare = kSide * kSide;
// Each program has this many elements of the input, and of the output.
constexpr int kShare = 8 * kSquare;
// A size that the compiler does not know, and that ends inside a tile.
constexpr int kDepth = 200;

// `x` and `out` point to the program's own shares.
using Body = std::function<void(const Tile& x, const Tile& out, const Tile& depth)>;

template <class T = float>
Check make_check(const std::string& name, const Body& body, float tolerance = 0) {
  const auto run = [=](const Device& device) -> Results {
    const auto checked =
        kernel("check", [&](tl::Ptr<const T> x, tl::Ptr<float> out, tl::I32 depth) {
          const Tile first = tl::program_id(0) * kShare;
          body(x + first, out + first, depth);
        });
    constexpr int kCount = kPrograms * kShare;
    KILN_ASSIGN_OR_RETURN(const Buffer<T> x, upload_quarters<T>(device, kCount, 1));
    KILN_ASSIGN_OR_RETURN(const Buffer<float> out, device.upload(std::vector<float>(kCount)));
    KILN_RETURN_IF_ERROR(checked.launch(device, kPrograms, x, out, kDepth));
    return out.download();
  };
  return {name, run, tolerance};
}

Tile square(const Tile& stride = kSide) {
  return tl::arange(0, kSide)(tl::all, tl::none) * stride + tl::arange(0, kSide);
}

// Gives each result a place of its own.
void store_all(const Tile& out, const std::vector<Tile>& results) {
  int first = 0;
  for (const Tile& result : results) {
    const int count = static_cast<int>(result.numel());
    tl::store(out + first + tl::reshape(tl::arange(0, count), result.shape()), result);
    first += count;
  }
}

// A check of results that follow from one square of the input.
Check of_square(const std::string& name,
                const std::function<std::vector<Tile>(const Tile&)>& compute, float tolerance = 0) {
  const auto body = [=](const Tile& x, const Tile& out, const Tile& /*depth*/) {
    store_all(out, compute(tl::load(x + square())));
  };
  return make_check(name, body, tolerance);
}

Tile whole(const Tile& quarters) { return (quarters * 4).to(tl::int32); }

void copy_with_masks(const Tile& x, const Tile& out, const Tile& depth) {
  const Tile at = tl::arange(0, 256);
  const Tile bytes = x.to(tl::pointer_type(tl::uint8));
  store_all(out, {tl::load(x + at, {.mask = at < depth, .other = 7}),
                  tl::load(x + 1 + at * 3, {.mask = at % 5 != 0}), tl::load(bytes + 3 + at)});
}

std::vector<Tile> do_integer_arithmetic(const Tile& x) {
  const Tile i = whole(x) * 1021 + square();
  const Tile divisor = whole(x);
  return {i / divisor + i % divisor, (i << 9 ^ i) >> 11, (i.to(tl::int64) * 0x1234'5679) % 1009,
          i.to(tl::int8) * i.to(tl::int8)};
}

std::vector<Tile> round_to_narrow_floats(const Tile& x) {
  const Tile wide = x * 13 + square().to(tl::float32) / 64;
  std::vector<Tile> results;
  for (const DType dtype :
       {tl::float16, tl::bfloat16, tl::float8e4nv, tl::float8e5, tl::float8e4b8}) {
    results.push_back(wide.to(dtype).to(tl::float32));
  }
  return results;
}

std::vector<Tile> reduce_and_scan(const Tile& x) {
  return {tl::sum(x, {.axis = 0}), tl::max(x, {.axis = 1}), tl::argmin(x, {.axis = 1}),
          tl::cumsum(x, {.axis = 0}), tl::cumsum(x, {.axis = 1, .reverse = true})};
}

std::vector<Tile> rearrange(const Tile& x) {
  const Tile counts = tl::histogram(tl::ravel(whole(x) + 8), 16);
  return {tl::trans(x), tl::flip(x), tl::gather(x, whole(x) + 8, 1), tl::sort(x), counts};
}

void update_atomically(const Tile& x, const Tile& out, const Tile& /*depth*/) {
  const Tile values = tl::load(x + square());
  const Tile common = out - tl::program_id(0) * kShare;
  tl::atomic_add(common + square() % 100, values);
  tl::atomic_max(common + 100 + whole(values) + 8, square().to(tl::float32));
}

void branch_and_loop(const Tile& x, const Tile& out, const Tile& depth) {
  Tile row = tl::load(x + tl::arange(0, 256));
  Tile number = depth + tl::program_id(0);
  tl::while_([&] { return number > 1; },
             [&] {
               tl::if_(number % 2 == 0, [&] { row += 1; }, [&] { row = tl::flip(row); });
               number /= 2;
             });
  store_all(out, {row});
}

std::vector<Tile> multiply_as(DType dtype, const Tile& x) {
  const Tile operand = (x * 4).to(dtype);
  return {tl::dot(operand, tl::trans(operand))};
}

std::vector<Tile> multiply_with_scales(const Tile& x) {
  const Tile pairs = (whole(x) * 15).to(tl::uint8);
  const Tile groups = tl::arange(0, kSide)(tl::all, tl::none) + tl::arange(0, 4);
  const Tile scales = (126 + groups % 3).to(tl::uint8);
  return {tl::dot_scaled(pairs, scales, tl::ScaledFormat::e2m1, tl::trans(pairs), scales,
                         tl::ScaledFormat::e2m1)};
}

void loop_over_pointers(const Tile& x, const Tile& out, const Tile& depth) {
  Tile sum = tl::zeros({kSide, kSide}, tl::float32);
  for (const Tile& k : tl::range(0, depth, kSide)) {
    const Tile a = tl::load(x + k + square(depth), {.mask = k + tl::arange(0, kSide) < depth});
    sum = tl::dot(a, tl::load(x + k * kSide + square()), {.acc = sum});
  }
  store_all(out, {sum});
}

// Two products in a row, as in attention.
void loop_over_descriptors(const Tile& x, const Tile& out, const Tile& depth) {
  const auto rows = tl::make_tensor_descriptor(x, {depth, kSide}, {kSide, 1}, {kSide, kSide});
  const Tile queries = rows.load({8, 0});
  Tile sum = tl::zeros({kSide, kSide}, tl::float32);
  for (const Tile& k : tl::range(0, depth, kSide)) {
    const Tile scores = tl::dot(queries, tl::trans(rows.load({k, 0})));
    sum = tl::dot(tl::clamp(scores, -8, 8).to(tl::float16), rows.load({k + 1, 0}), {.acc = sum});
  }
  tl::make_tensor_descriptor(out, {kSide - 3, kSide}, {kSide, 1}, {kSide, kSide})
      .store({0, 0}, sum);
}

}  // namespace

std::vector<Check> language_checks() {
  constexpr float kFewUnits = 1e-5F;
  const auto approximate = [](const Tile& x) {
    return std::vector{tl::exp(x), tl::rsqrt(x + 3), tl::sqrt(x + 2), 1 / (x + 3)};
  };
  // Only huge angles go to the library.
  const auto sine = [](const Tile& x) {
    return std::vector{tl::sin(x * 100), tl::sin(x * 0x1p20), tl::sin(x * 0x1p50)};
  };
  std::vector checks = {make_check("masked and unaligned accesses", copy_with_masks),
                        of_square("integer arithmetic", do_integer_arithmetic),
                        of_square("casts", round_to_narrow_floats),
                        of_square("special functions", approximate, kFewUnits),
                        of_square("the math library", sine, kFewUnits),
                        of_square("reductions and scans", reduce_and_scan),
                        of_square("rearrangements", rearrange),
                        make_check("atomics", update_atomically),
                        make_check("branches and loops", branch_and_loop)};
  for (const DType dtype :
       {tl::float16, tl::bfloat16, tl::float32, tl::float64, tl::int8, tl::float8e4nv}) {
    checks.push_back(of_square(absl::StrCat("dot of ", tl::Type(dtype).name()),
                               std::bind_front(multiply_as, dtype)));
  }
  checks.push_back(of_square("dot_scaled", multiply_with_scales));
  checks.push_back(make_check<Float16>("a pipeline of pointers", loop_over_pointers));
  checks.push_back(make_check<Float16>("a pipeline of descriptors", loop_over_descriptors));
  return checks;
}

}  // namespace kiln::selftest
