// The formats that users keep. Each file in stored/ has the version in its name and never changes:
// a new version adds a file, and the old one must still open.
#include <numeric>

#include "fake_cuda.h"
#include "runtime/export/formats.h"
#include "sandbox.h"

namespace kiln::host {
namespace {

using testing::ElementsAre;
using Stored = Sandbox;

fs::path stored(const char* name) { return fs::path(KILN_STORED) / name; }

runtime::Package stored_package(const char* name = "package-1.bin") {
  return must(runtime::decode_package(contents_of(stored(name))));
}

TEST_F(Stored, APackageOfVersion1OpensWhole) {
  const runtime::Package package = stored_package();
  EXPECT_EQ(package.signature.label, "sample.cc:3: kernel `k`");
  EXPECT_THAT(must(package.signature.facts_of(std::vector<uint64_t>{8, 1})),
              ElementsAre(8, runtime::kEqualsOne));
  const auto& [target, variant, image] = package.variants.at(0);
  EXPECT_EQ(target, "sm90");
  EXPECT_EQ(variant, runtime::Variant({16, 4}, true));
  EXPECT_EQ(image.code, std::string("a\0b", 3));
  EXPECT_EQ(std::tie(image.entry, image.threads, image.shared_bytes, image.cluster_size),
            std::tuple("k", 384, 16384, 2));
  EXPECT_TRUE(image.launch_pdl);
  EXPECT_EQ(image.nvshmem, runtime::NvshmemUse::calls);
  EXPECT_THAT(image.recipe.reports.at(0).shape, ElementsAre(4, 2));

  // Its tensor has one row more than its second argument, which is the length of a row.
  runtime::TensorMapSpecs maps;
  ASSERT_TRUE(image.recipe.evaluate(std::vector<uint64_t>{4096, 40}, {}, maps));
  EXPECT_EQ(maps.at(0), runtime::TensorMapSpec({.address = 4096,
                                                .element_bytes = 4,
                                                .rank = 2,
                                                .extents = {40, 41},
                                                .stride_bytes = {4, 160},
                                                .box = {32, 128},
                                                .swizzle_bytes = 128,
                                                .element_kind = runtime::ElementKind::ieee_float}));
}

TEST_F(Stored, APackageOfVersion2OpensWhole) {
  const runtime::Package package = stored_package("package-2.bin");
  EXPECT_EQ(package.variants.at(0).variant, runtime::Variant({16, 4}, true, 0b11, true));
  // Its second argument is a dividend.
  const runtime::GridRanges grid = {{{9, 9}, {1, 1}, {1, 1}}};
  EXPECT_TRUE(package.signature.signs.holds(std::vector<uint64_t>{4096, 40}, grid));
  EXPECT_FALSE(package.signature.signs.holds(std::vector<uint64_t>{4096, 0xFFFFFFFF}, grid));
  // It writes as many bytes from its first argument as there are programs.
  const runtime::Footprints& footprints = package.signature.footprints;
  EXPECT_TRUE(footprints.pointers.at(0).is_written);
  const runtime::Allocation bytes =
      bytes_reached(footprints, std::vector<uint64_t>{4096, 40}, grid).at(0);
  EXPECT_EQ(std::pair(bytes.begin, bytes.end), std::pair(4096UL, 4105UL));
  EXPECT_TRUE(package.variants[0].image.is_cooperative);
  EXPECT_EQ(package.variants[0].image.programs_per_block, 4);
  const runtime::LaunchRecipe& recipe = package.variants[0].image.recipe;
  EXPECT_EQ(recipe.used_indices.at(0).dim, 1);
  EXPECT_EQ(recipe.ranges.at(recipe.used_indices[0].indices).constant, Interval(0, 6));
}

TEST_F(Stored, APackageOfVersion3OpensWhole) {
  EXPECT_TRUE(stored_package("package-3.bin").variants.at(0).image.is_persistent);
  EXPECT_FALSE(stored_package("package-2.bin").variants.at(0).image.is_persistent);
}

TEST_F(Stored, APackageIsWrittenAsItWasRead) {
  EXPECT_EQ(encode(stored_package("package-3.bin")), contents_of(stored("package-3.bin")));
}

TEST_F(Stored, SavedKernelsOfVersion3OpenWhole) {
  const runtime::SavedKernels saved =
      must(runtime::decode_saved_kernels(contents_of(stored("saved-3.bin"))));
  EXPECT_EQ(std::tie(saved.chip, saved.code_kind, saved.target),
            std::tuple("sm90", runtime::CodeKind::machine, "sm80"));
  EXPECT_THAT(saved.features, ElementsAre(32, 1024));
  EXPECT_EQ(saved.images.at(0).key, "key");
  EXPECT_EQ(encode(saved.images[0].image),
            encode(stored_package("package-3.bin").variants.at(0).image));
}

TEST_F(Stored, APackageOfAnotherVersionOrWithAnyDamageIsRefused) {
  std::string bytes = encode(stored_package());
  EXPECT_FALSE(runtime::decode_package(bytes + "x").ok());
  for (size_t length = 0; length < bytes.size(); ++length) {
    EXPECT_FALSE(runtime::decode_package(bytes.substr(0, length)).ok()) << length;
    std::string flipped = bytes;
    flipped[length] ^= 1;
    EXPECT_FALSE(runtime::decode_package(flipped).ok()) << length;
  }
  bytes[4] = 99;
  EXPECT_THAT(runtime::decode_package(bytes).status(), fails_with("has format 99"));
}

TEST_F(Stored, APackageWhoseIndicesNameNothingIsRefused) {
  using Edit = void (*)(runtime::PackagedVariant&);
  const std::vector<Edit> edits = {
      [](auto& packaged) { packaged.variant.facts.pop_back(); },
      [](auto& packaged) { packaged.image.recipe.steps[1].left = 2; },
      [](auto& packaged) { packaged.image.recipe.steps[3].right = 3; },
      [](auto& packaged) { packaged.image.recipe.steps[0].bits = 0; },
      [](auto& packaged) { packaged.image.recipe.maps[0].fixed.rank = 6; },
      [](auto& packaged) { packaged.image.recipe.maps[0].strides[1] = -1; },
      [](auto& packaged) { packaged.image.recipe.used_indices.push_back({}); },
      [](auto& packaged) { packaged.image.recipe.ranges.push_back({RangeStep::Kind::add}); },
  };
  for (const Edit edit : edits) {
    runtime::Package package = stored_package();
    edit(package.variants[0]);
    EXPECT_THAT(runtime::decode_package(encode(package)).status(), fails_with("damaged"));
  }
}

TEST_F(Stored, TextOfVersion1Runs) {
  const DynamicKernel halves =
      must(DynamicKernel::read(contents_of(stored("text-1.kiln")), "text"));
  const Device cpu = must(Device::open("cpu"));
  std::vector<float> numbers(12);
  std::iota(numbers.begin(), numbers.end(), 0);
  const Buffer<float> x = must(cpu.upload(numbers));
  const Buffer<float> out = must(cpu.allocate<float>(2));
  ASSERT_THAT(halves.launch(cpu, 1, {x, out, 2}), kOk);
  EXPECT_THAT(must(out.download()), ElementsAre(7.5, 25.5));
}

TEST_F(Stored, ATuningChoiceOfVersion1IsFound) {
  fs::copy(stored("choice-1"), cache_folder_);
  const auto fill = [](int warps) {
    return kernel("fill", {.num_warps = warps}, [](tl::Ptr<int> out, tl::I32 count) {
      // One op a statement, since C++ compilers differ in the order in which they trace operands.
      const Tile at = tl::arange(0, 64);
      const Tile inside = at < count;
      const Tile pointers = out + at;
      tl::store(pointers, at, {.mask = inside});
    });
  };
  const Device gpu = must(Device::open("cuda:0"));
  const Buffer<int> out = must(gpu.allocate<int>(64));
  const auto tuner = autotune(fill, std::vector{1, 2, 4, 8}, {.key = {1}});
  const auto grid = [](int /*warps*/) { return 1; };
  EXPECT_EQ(must(tuner.choose(gpu, grid, out, 64)), 4);
  EXPECT_EQ(fake_cuda::state().launches, 0);
}

}  // namespace
}  // namespace kiln::host
