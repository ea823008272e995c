// The vendors' tools and libraries, as they are found on users' machines, and their known faults.
#include <kiln/cache.h>

#include <sys/wait.h>

#include <fstream>
#include <thread>

#include "runtime/cuda/tensor_map_fault.h"
#include "sandbox.h"

namespace kiln::host {
namespace {

using testing::HasSubstr;
using testing::Not;

// What ptxas 12.4 says of code for sm90, and for sm100.
constexpr const char* kOldRefusals[] = {
    "ptxas k.ptx, line 5; fatal   : Unsupported .version 8.6; current version is '8.4'",
    "ptxas fatal   : Value 'sm_100a' is not defined for option 'gpu-name'"};

class Toolchain : public Sandbox {
 protected:
  Toolchain() {
    set_variable("KILN_CUDA_HOME", "");
    set_variable("CUDA_HOME", "");
    set_variable("KILN_CACHE_BYTES", "0");
  }

  // Gives the folder that it is in.
  std::string install_old_ptxas(const std::string& refusal) const {
    const fs::path path = folder_ / "old/bin/ptxas";
    fs::create_directories(path.parent_path());
    std::ofstream(path) << "#!/bin/sh\necho \"" << refusal << "\" >&2\nexit 255\n";
    fs::permissions(path, fs::perms::owner_exec, fs::perm_options::add);
    return path.parent_path();
  }

  Kernel<tl::Ptr<int>> store_ = kernel("store", [](tl::Ptr<int> out) { tl::store(out, 1); });
};

TEST_F(Toolchain, PassesOverAnOldPtxasForALaterOneOnThePath) {
  int expected = 0;
  for (const char* refusal : kOldRefusals) {
    set_variable("PATH", install_old_ptxas(refusal) + ":" + (folder_ / "bin").string() + ":/bin");
    EXPECT_THAT(store_.launch(must(Device::open("cuda:0")), 1, nullptr), kOk);
    EXPECT_EQ(compilations(), ++expected);
  }
}

// Where a toolkit is in the usual folder that one assembles the kernel, and otherwise the driver.
TEST_F(Toolchain, AnOldPtxasFailsNoLaunchSimulationOrExport) {
  set_variable("PATH", install_old_ptxas(kOldRefusals[0]));
  EXPECT_THAT(store_.launch(must(Device::open("cuda:0")), 1, nullptr), kOk);

  const Device simulator = must(Device::open("sim:sm90"));
  const Buffer<int> out = must(simulator.allocate<int>(1));
  EXPECT_THAT(store_.launch(simulator, 1, out), kOk);
  EXPECT_THAT(must(out.download()), testing::ElementsAre(1));

  Export library;
  library.add_general(store_);
  EXPECT_THAT(library.build({"library", {"sm90"}}).status(), kOk);
}

class EarlyPtxas : public Toolchain {
 protected:
  EarlyPtxas() { set_variable("KILN_PTXAS", folder_ / "bin/ptxas"); }

  // The stand-in for ptxas copies its input.
  void expect_own_text(const char* target) const {
    const CompiledKernel compiled = must(store_.compile(target, nullptr));
    EXPECT_EQ(must(compiled.assemble()).bytes, compiled.assembly());
  }

  // The stand-in counts a run before it opens its input.
  std::shared_ptr<void> start_and_wait() const {
    std::shared_ptr<void> assembler = start_assembler("sm90");
    while (compilations() == 0) std::this_thread::yield();
    return assembler;
  }
};

TEST_F(EarlyPtxas, WaitsForTheNextKernelOfItsChip) {
  const std::shared_ptr<void> assembler = start_and_wait();
  expect_own_text("sm80");
  EXPECT_EQ(compilations(), 2);
  expect_own_text("sm90");
  EXPECT_EQ(compilations(), 2);
  expect_own_text("sm90");
  EXPECT_EQ(compilations(), 3);
}

TEST_F(EarlyPtxas, IsOfNoUseToAFork) {
  const std::shared_ptr<void> assembler = start_and_wait();
  Child child([&] { return must(store_.compile("sm90", nullptr)).assemble().ok(); });
  EXPECT_EQ(child.wait(), 0);
  expect_own_text("sm90");
  EXPECT_EQ(compilations(), 2);
}

TEST_F(EarlyPtxas, LeavesNoProcessIfItIsNotUsed) {
  start_and_wait();
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1);
}

TEST_F(Toolchain, TakesFilesThatAreNamedOneByOne) {
  set_variable("KILN_PTXAS", folder_ / "bin/ptxas");
  EXPECT_THAT(must(store_.compile("sm90", nullptr)).assemble().status(), kOk);
  EXPECT_EQ(compilations(), 1);

  std::ofstream(folder_ / "math.bc") << "not bitcode";
  set_variable("KILN_LIBDEVICE", folder_ / "math.bc");
  const auto erf = kernel("erf", [](tl::Ptr<double> x) { tl::store(x, tl::erf(tl::load(x))); });
  EXPECT_THAT(erf.compile("sm90", nullptr).status(), fails_with("math.bc"));
}

TEST_F(Toolchain, OptimisesLessWherePtxasCannotAllocateRegisters) {
  const fs::path picky = folder_ / "picky";
  std::ofstream(picky)
      << "#!/bin/sh\ncase \"$*\" in *' -O1 '*) exec " << folder_ / "bin/ptxas"
      << " \"$@\";; esac\n"
         "echo 'ptxas fatal   : (C7600) Register allocation failed' >&2\nexit 255\n";
  fs::permissions(picky, fs::perms::owner_exec, fs::perm_options::add);
  set_variable("KILN_PTXAS", picky);
  EXPECT_THAT(must(store_.compile("sm90", nullptr)).assemble().status(), kOk);
  EXPECT_EQ(compilations(), 1);
}

TEST_F(Toolchain, DoesNotOptimiseWherePtxasCrashes) {
  const fs::path fragile = folder_ / "fragile";
  std::ofstream(fragile) << "#!/bin/sh\ncase \"$*\" in *' -O0 '*) exec " << folder_ / "bin/ptxas"
                         << " \"$@\";; esac\nulimit -c 0\nkill -SEGV $$\n";
  fs::permissions(fragile, fs::perms::owner_exec, fs::perm_options::add);
  set_variable("KILN_PTXAS", fragile);
  EXPECT_THAT(must(store_.compile("sm90", nullptr)).assemble().status(), kOk);
  EXPECT_EQ(compilations(), 1);
}

class GreedyPtxas : public Toolchain {
 protected:
  // The stand-in takes 160 registers, or spills so many bytes if it is held to two blocks.
  bool is_held_to_two_blocks(int warps, int spilled_bytes) {
    const fs::path greedy = folder_ / "greedy";
    std::ofstream(greedy) << "#!/bin/sh\n"
                          << folder_ / "bin/ptxas" << R"( "$@"
while [ "$1" != -o ]; do shift; done
if grep -q 'minnctapersm 2' "$2"; then spills=)"
                          << spilled_bytes << R"( registers=128; else spills=0 registers=160; fi
echo "$spills bytes spill stores, Used $registers registers" >&2
)";
    fs::permissions(greedy, fs::perms::owner_exec, fs::perm_options::add);
    set_variable("KILN_PTXAS", greedy);
    const auto store =
        kernel("store", {.num_warps = warps}, [](tl::Ptr<int> out) { tl::store(out, 1); });
    const std::string report = must(must(store.compile("sm90", nullptr)).assemble()).report;
    return report.find("Used 128") != std::string::npos;
  }
};

TEST_F(GreedyPtxas, IsHeldToASecondBlockOfEightWarpsIfNothingSpills) {
  EXPECT_TRUE(is_held_to_two_blocks(/*warps=*/8, /*spilled_bytes=*/0));
  EXPECT_FALSE(is_held_to_two_blocks(/*warps=*/8, /*spilled_bytes=*/8));
  EXPECT_FALSE(is_held_to_two_blocks(/*warps=*/4, /*spilled_bytes=*/0));
}

TEST_F(Toolchain, NeedsNoOcmlFromAnInstalledRocm) {
  fs::create_directories(folder_ / "amdgcn/bitcode");
  std::ofstream(folder_ / "amdgcn/bitcode/ocml.bc") << "the bitcode of a later LLVM";
  set_variable("ROCM_PATH", folder_);
  const Device simulator = must(Device::open("sim:gfx942"));
  const Buffer<double> x = must(simulator.upload(std::vector{0.5}));
  const auto erf = kernel("erf", [](tl::Ptr<double> at) { tl::store(at, tl::erf(tl::load(at))); });
  ASSERT_THAT(erf.launch(simulator, 1, x), kOk);
  EXPECT_NEAR(must(x.download())[0], std::erf(0.5), 1e-15);
}

TEST_F(Toolchain, SubtractionsThatMayBeNegationsAreKeptFromMinimaAndMaxima) {
  const auto ptx_of = [](bool takes_minimum) {
    const auto body = [=](tl::Ptr<int> x, tl::I32 start) {
      const Tile difference = (start - tl::load(x)) ^ tl::program_id(1);
      tl::store(x, takes_minimum ? tl::minimum(difference, tl::load(x + 1)) : difference);
    };
    return must(kernel("subtract", body).compile("sm90", nullptr, 3)).assembly();
  };
  EXPECT_THAT(ptx_of(true), Not(HasSubstr("sub.s32")));
  EXPECT_THAT(ptx_of(true), HasSubstr("not.b32 part"));
  EXPECT_THAT(ptx_of(false), HasSubstr("sub.s32"));
}

TEST_F(Toolchain, AmdsAtomicsWorkOnMemoryThatTheHostShares) {
  const auto add = kernel("add", [](tl::Ptr<float> x) { tl::atomic_add(x, 1); });
  const auto assembly = [&](const char* target) {
    return must(add.compile(target, nullptr)).assembly();
  };
  // There the instruction does nothing on these two.
  EXPECT_THAT(assembly("gfx90a"), Not(HasSubstr("atomic_add_f32")));
  EXPECT_THAT(assembly("gfx1100"), Not(HasSubstr("atomic_add_f32")));
  EXPECT_THAT(assembly("gfx942"), HasSubstr("atomic_add_f32"));
}

// The second word of a map of `rows` by 16 floats, in rows of 1 KiB, after a driver set all its
// bits.
uint64_t second_word(const char* target, uint64_t rows) {
  runtime::TensorMap map{};
  map.bytes.fill(0xff);
  runtime::cuda::keep_fetches_inside_tensor(
      target, {.element_bytes = 4, .rank = 2, .extents = {16, rows}, .stride_bytes = {4, 1024}},
      map);
  EXPECT_GE(std::ranges::count(map.bytes, 0xff), 127);
  return std::bit_cast<std::array<uint64_t, 16>>(map)[1];
}

TEST(TensorMaps, OfSmallTensorsOnBlackwellHaveBit85Clear) {
  constexpr uint64_t kAllSet = ~uint64_t{0};
  constexpr uint64_t kAsInTheReleaseNotes = ~(uint64_t{1} << 21);
  for (const char* target : {"sm100", "sm103", "sm110", "sm120", "sm121"}) {
    EXPECT_EQ(second_word(target, 1), kAsInTheReleaseNotes) << target;
    EXPECT_EQ(second_word(target, 128), kAsInTheReleaseNotes) << target;
    EXPECT_EQ(second_word(target, 129), kAllSet) << target;
  }
  EXPECT_EQ(second_word("sm90", 1), kAllSet);
}

}  // namespace
}  // namespace kiln::host
