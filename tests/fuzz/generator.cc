// The kernel as a whole: its options, its grid and the shapes that it works in.
#include "generator.h"

#include <numeric>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include "status_macros.h"

namespace kiln::fuzz {
namespace {

// More would mostly test how long the back ends take.
constexpr int kMostElements = 4096;
constexpr int kMostElementsOfThread = 16;

bool overlaps(const Choices& choices) { return choices.seed() >= kFirstOverlappingSeed; }

// Without the generator's lines, errors name those of the case.
std::string without_locations(const std::string& ir) {
  std::string result;
  for (const absl::string_view line : absl::StrSplit(ir, '\n', absl::SkipEmpty())) {
    const size_t start = std::min(line.find(" @"), line.size());
    const size_t number = line.find('"', start) == line.npos ? start + 2 : line.rfind("\":") + 2;
    const size_t end = std::min(line.find(' ', number), line.size());
    absl::StrAppend(&result, line.substr(0, start), line.substr(end), "\n");
  }
  return result;
}

}  // namespace

int Wanted::elements() const {
  return std::accumulate(shape.begin(), shape.end(), 1, std::multiplies());
}

Wanted Wanted::with_extent(int dim, int extent) const {
  Wanted result = *this;
  result.shape[dim] = extent;
  return result;
}

Generator::Generator(Choices& choices, const std::vector<Tile>& parameters,
                     const KernelOptions& options, const std::array<int, 2>& grid)
    : choices_(choices),
      draft_(choices, parameters, overlaps(choices)),
      threads_(32 * options.num_warps) {
  for (int count = 0; count < 3; ++count) {
    const Choices::Part part(choices);
    extents_.push_back(draft_.odd(25) ? choices.one_of({3, 1, 5, 7, 12, 17, 24, 33, 48, 80, 100})
                                      : choices.one_of({16, 32, 64, 16, 32, 8, 4, 2, 128}));
  }
  program_ = {tl::program_id(0), 0, grid[0] * grid[1] - 1};
  if (grid[1] > 1) program_.tile += tl::program_id(1) * tl::num_programs(0);
  indices_.push_back(program_);
}

DType Generator::any_dtype() {
  const Choices::Part part(choices_);
  // Only floats of one dtype share a buffer, so with many dtypes few would meet.
  if (choices_.chance(draft_.overlaps ? 15 : 45)) {
    return static_cast<DType>(choices_.below(static_cast<int>(tl::float8e4b15) + 1));
  }
  return choices_.one_of({tl::int32, tl::float32, tl::float32, tl::float16});
}

int Generator::any_extent(int elements_beside) {
  const int most = std::min(kMostElements, kMostElementsOfThread * threads_) / elements_beside;
  int extent = extents_[choices_.below(static_cast<int>(extents_.size()))];
  while (extent > std::max(most, 1)) extent /= 2;
  return extent;
}

Shape Generator::any_shape() {
  const Choices::Part part(choices_);
  Wanted wanted{{}, tl::int32};
  const int rank = choices_.one_of({1, 2, 2, 2, 2, 2, 1, 3, 3, 0, 4});
  while (wanted.rank() < rank) wanted.shape.push_back(any_extent(wanted.elements()));
  return wanted.shape;
}

void Generator::in_scope(const Body& body) {
  const Choices::Part part(choices_);
  const std::array sizes = {values_.size(), variables_.size(), indices_.size(),
                            private_tensors_.size()};
  body();
  while (values_.size() > sizes[0]) values_.pop_back();
  while (variables_.size() > sizes[1]) variables_.pop_back();
  while (indices_.size() > sizes[2]) indices_.pop_back();
  while (private_tensors_.size() > sizes[3]) private_tensors_.pop_back();
}

void Generator::kernel() {
  const int kind = choices_.by_weight({45, 35, 20});
  if (kind == 0) {
    statements(12);
    const Wanted last{any_shape(), any_dtype(), 10};
    return store(expression(last));
  }
  disturb();
  for_each_tile([&] { kind == 1 ? matmul() : attention(); });
  if (choices_.chance(10)) for_each_tile([&] { matmul(); });
  disturb();
}

absl::StatusOr<Case> generate(Choices& choices, const std::string& device) {
  const KernelOptions options{.num_warps = choices.one_of({4, 4, 4, 4, 8, 8, 8, 1, 2, 2, 16}),
                              .num_stages = choices.one_of({3, 3, 1, 2, 4, 5}),
                              .num_ctas = choices.one_of({1, 1, 1, 1, 1, 2, 2, 4}),
                              .are_hints = choices.chance(30),
                              .schedule_rank = choices.one_of({0, 0, 0, 1, 1, 2})};
  Case result{.device = device,
              .schedule = choices.seed(),
              .grid = {choices.between(1, 3), choices.one_of({1, 1, 1, 2})}};
  if (overlaps(choices)) result.grid = {1, 1};
  const auto trace = [&](Choices& from) {
    std::vector<ParameterType> types;
    for (const Argument& argument : result.arguments) {
      types.push_back({argument.pointee.value_or(tl::int32), argument.pointee.has_value()});
    }
    const auto body = [&](const std::vector<Tile>& parameters) {
      // It draws its choices as it goes.
      tl::trace_once();
      Generator generator(from, parameters, options, result.grid);
      generator.kernel();
      result.arguments = generator.arguments();
    };
    return DynamicKernel("fuzz", options, types, body).ir();
  };
  Choices rehearsal = choices;
  KILN_RETURN_IF_ERROR(trace(rehearsal).status());
  KILN_ASSIGN_OR_RETURN(const std::string ir, trace(choices));
  result.ir = without_locations(ir);
  return result;
}

}  // namespace kiln::fuzz
