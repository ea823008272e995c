// What Kiln asks of a GPU's driver and of the process around it, seen through the fake driver.
#include <kiln/explicit.h>

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <latch>
#include <thread>

#include "fake_cuda.h"
#include "sandbox.h"

namespace {
thread_local int allocations = 0;
}

// Weak, because a sanitizer brings its own.
[[gnu::weak]] void* operator new(size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}
[[gnu::weak]] void operator delete(void* address) noexcept { std::free(address); }
[[gnu::weak]] void operator delete(void* address, size_t /*bytes*/) noexcept { std::free(address); }

namespace kiln::host {
namespace {

using fake_cuda::state;
using testing::ElementsAre;

auto fill(int warps = 1, int constant = 0) {
  return kernel("fill", {.num_warps = warps}, [=](tl::Ptr<int> out, tl::I32 value) {
    tl::store(out + tl::program_id(0), value + constant);
  });
}

auto add_tiles() {
  return kernel("add_tiles", [](tl::Ptr<const float> x, tl::Ptr<const float> y, tl::Ptr<float> out,
                                tl::I32 rows, tl::I32 width) {
    const auto tiles = [&](const Tile& base) {
      return tl::make_tensor_descriptor(base, {rows, width}, {width, 1}, {32, 32});
    };
    tiles(out).store({0, 0}, tiles(x).load({0, 0}) + tiles(y).load({0, 0}));
  });
}

class Embedding : public Sandbox {
 protected:
  Device gpu_ = must(Device::open("cuda:0"));
  Buffer<int> out_ = must(gpu_.allocate<int>(1024));
};

TEST_F(Embedding, UsesTheCallersContextStreamAndPointers) {
  fake_cuda::current_context() = fake_cuda::context_of(1);
  const Device adopted = must(Device::adopt_cuda_context());
  // Another library has switched GPUs since.
  fake_cuda::current_context() = fake_cuda::context_of(2);
  int stream = 0;
  int* const address = std::bit_cast<int*>(uint64_t{0x7000'0040});
  state().argument_bytes = {8, 4};
  EXPECT_THAT(fill().launch(adopted.adopt_stream(&stream), {5, 6, 7}, address, -2), kOk);

  const fake_cuda::Launch& launch = state().last_launch;
  EXPECT_EQ(adopted.target(), "sm80");
  EXPECT_EQ(launch.device, 1);
  EXPECT_EQ(launch.stream, &stream);
  EXPECT_THAT(launch.grid, ElementsAre(5, 6, 7));
  EXPECT_EQ(launch.arguments[0], 0x7000'0040U);
  EXPECT_EQ(launch.arguments[1], 0xffff'fffeU);
  EXPECT_EQ(std::exchange(fake_cuda::current_context(), nullptr), fake_cuda::context_of(2));
}

TEST_F(Embedding, OverlapsADependentLaunchOnlyOnAChipThatCan) {
  const auto dependent =
      kernel("dependent", {.launch_pdl = true}, [](tl::Ptr<int> out) { tl::store(out, 1); });
  EXPECT_THAT(dependent.launch(gpu_, 1, out_), kOk);
  EXPECT_TRUE(state().last_launch.overlaps);
  EXPECT_THAT(fill().launch(gpu_, 1, out_, 1), kOk);
  EXPECT_FALSE(state().last_launch.overlaps);
  const Device ampere = must(Device::open("cuda:1"));
  EXPECT_THAT(dependent.launch(ampere, 1, must(ampere.allocate<int>(1))), kOk);
  EXPECT_FALSE(state().last_launch.overlaps);
}

TEST_F(Embedding, LoadsOneKernelOnEachOfSeveralGpus) {
  EXPECT_THAT(Device::available(), ElementsAre("cuda:0", "cuda:1", "cuda:2", "cpu"));
  const auto shared = fill();
  const std::array gpus = {gpu_, must(Device::open("cuda:1"))};
  for (const int ordinal : {0, 1, 0, 1}) {
    EXPECT_THAT(shared.launch(gpus[ordinal], 1, nullptr, 5), kOk);
    EXPECT_EQ(state().last_launch.device, ordinal);
  }
  EXPECT_EQ(state().modules_loaded, 2);
  EXPECT_THAT(shared.launch(gpus[1], 1, out_, 5), fails_with("is a buffer of cuda:0"));
  EXPECT_EQ(fake_cuda::current_context(), nullptr);
}

TEST_F(Embedding, APreloadedLaunchAllocatesLoadsAndWaitsForNothing) {
  const auto plain = fill();
  const auto described = add_tiles();
  const auto tuner = autotune<int>([](int warps) { return fill(warps); }, {1, 2}, {.key = {1}});
  const auto grid = [](int /*warps*/) { return 1; };
  const auto tensor = must(gpu_.allocate<float>(1024));
  ASSERT_THAT(plain.preload(gpu_, out_, 5), kOk);
  ASSERT_THAT(described.preload(gpu_, tensor, tensor, tensor, 32, 32), kOk);
  EXPECT_EQ(state().launches, 0);
  ASSERT_THAT(tuner.choose(gpu_, grid, out_, 5).status(), kOk);

  const fake_cuda::State before = state();
  const int allocations_before = allocations;
  int stream = 0;
  const bool ok = plain.launch(gpu_.adopt_stream(&stream), 1, out_, 7).ok() &&
                  described.launch(gpu_, 1, tensor, tensor, tensor, 16, 64).ok() &&
                  tuner.launch(gpu_, grid, out_, 5).ok();
  EXPECT_EQ(allocations, allocations_before);
#ifndef __SANITIZE_ADDRESS__
  EXPECT_GT(allocations_before, 0) << "nothing is counting";
#endif
  EXPECT_TRUE(ok);
  EXPECT_EQ(state().launches, before.launches + 3);
  EXPECT_GT(state().maps_encoded, before.maps_encoded);
  EXPECT_EQ(state().modules_loaded, before.modules_loaded);
  EXPECT_EQ(state().waits, before.waits);
}

TEST_F(Embedding, EncodesATensorMapAgainOnlyWhenItsTensorChanges) {
  const auto add = add_tiles();
  const auto encodings = [&](const Device& device, uint64_t address, int rows) {
    float* const tensor = std::bit_cast<float*>(address);
    const int before = state().maps_encoded;
    EXPECT_THAT(add.launch(device, 1, tensor, tensor, tensor, rows, 32), kOk);
    return state().maps_encoded - before;
  };
  EXPECT_GT(encodings(gpu_, 0x1000, 32), 0);
  EXPECT_EQ(encodings(gpu_, 0x1000, 32), 0);
  EXPECT_GT(encodings(gpu_, 0x1000, 48), 0);
  EXPECT_THAT(state().last_map.extents, ElementsAre(32, 48));
  EXPECT_GT(encodings(gpu_, 0x2000, 48), 0);
  EXPECT_GT(encodings(must(Device::open("cuda:0")), 0x2000, 48), 0);
}

TEST_F(Embedding, SixteenThreadsCompileEachVariantOnce) {
  const auto shared = fill(2);
  const auto tuner = autotune<int>([](int warps) { return fill(warps); }, {4, 8});
  std::latch start(16);
  {
    std::vector<std::jthread> threads(16);
    for (int index = 0; index < 16; ++index) {
      threads[index] = std::jthread([&, index] {
        start.arrive_and_wait();
        for (int value : {1, 3, 16}) EXPECT_THAT(shared.launch(gpu_, 1, out_, value), kOk);
        EXPECT_THAT(fill(1, index % 4).launch(gpu_, 1, out_, 3), kOk);
        EXPECT_THAT(tuner.launch(gpu_, [](int /*warps*/) { return 1; }, out_, 3), kOk);
      });
    }
  }
  EXPECT_EQ(compilations(), 3 + 4 + 2);
  EXPECT_EQ(state().modules_loaded, 3 + 4 + 2);
}

TEST_F(Embedding, GoesOnAfterRunningOutOfMemoryAndAFailedLaunch) {
  EXPECT_TRUE(absl::IsResourceExhausted(gpu_.allocate<char>(size_t{1} << 40).status()));
  state().launch_result = 1;
  EXPECT_THAT(fill().launch(gpu_, 1, out_, 5), fails_with("cannot launch the kernel"));
  state().launch_result = 0;
  EXPECT_THAT(fill().launch(gpu_, 1, must(gpu_.allocate<int>(1)), 5), kOk);
}

TEST_F(Embedding, ExplainsAnOldDriverAndAFaultThatSticks) {
  state().load_result = 222;  // CUDA_ERROR_UNSUPPORTED_PTX_VERSION
  EXPECT_THAT(fill().launch(gpu_, 1, out_, 5), fails_with("driver is too old for this PTX"));
  state().load_result = 200;  // CUDA_ERROR_INVALID_IMAGE
  EXPECT_THAT(fill().launch(gpu_, 1, out_, 5), fails_with("to an older toolkit"));
  state().load_result = 0;
  state().launch_result = 700;  // CUDA_ERROR_ILLEGAL_ADDRESS
  EXPECT_THAT(fill().launch(gpu_, 1, out_, 5), fails_with("refuses all further work"));
}

TEST_F(Embedding, SaysHowMuchSharedMemoryAGpuRefused) {
  state().most_shared_bytes = 4096;
  const auto hoard = kernel("hoard", [](tl::Ptr<int> out) {
    const SharedBuffer buffer =
        allocate_shared_memory(tl::int32, {2048}, SwizzledSharedLayout{.order = {0}});
    buffer.store(tl::arange(0, 2048));
    tl::store(out + tl::arange(0, 2048), buffer.load());
  });
  const absl::Status status = hoard.launch(gpu_, 1, out_);
  EXPECT_TRUE(absl::IsResourceExhausted(status));
  EXPECT_THAT(status, fails_with("The kernel needs 8192 bytes"));
}

TEST_F(Embedding, GivesBackItsModulesAndMemory) {
  {
    const Device other = must(Device::open("cuda:1"));
    EXPECT_THAT(fill().launch(other, 1, must(other.allocate<int>(1)), 5), kOk);
  }
  EXPECT_EQ(state().modules_unloaded, 1);
  EXPECT_EQ(state().live_allocations, 1);
}

TEST_F(Embedding, LeavesTheProgramsSignalHandlersAlone) {
  set_variable("KILN_DUMP", folder_ / "dump");
  stack_t before = {};
  sigaltstack(nullptr, &before);
  EXPECT_THAT(fill().launch(gpu_, 1, out_, 5), kOk);
  Export linked_by_lld;
  linked_by_lld.add_general(fill());
  EXPECT_THAT(linked_by_lld.build({"library", {"gfx942"}}).status(), kOk);
  stack_t after = {};
  sigaltstack(nullptr, &after);
  EXPECT_EQ(after.ss_sp, before.ss_sp);
  for (const int signal : {SIGINT, SIGTERM, SIGUSR2}) {
    struct sigaction action = {};
    sigaction(signal, nullptr, &action);
    EXPECT_TRUE(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) << signal;
  }
}

class Tuning : public Embedding {
 protected:
  // Each configuration is a number of warps. On the fake GPU the best has as many as the grid has
  // programs.
  Tuning() {
    state().milliseconds = [](const fake_cuda::Launch& launch) {
      return 5 + std::abs(float(launch.threads) / 32 - float(launch.grid[0]));
    };
  }
  static auto make_tuner(std::vector<int> warps = {1, 2, 4, 8}, std::vector<int> key = {1}) {
    return autotune([](int count) { return fill(count); }, std::move(warps), {std::move(key)});
  }
  absl::StatusOr<int> choose(const auto& tuner, int programs) const {
    return tuner.choose(gpu_, [&](int /*warps*/) { return programs; }, out_, programs * 16);
  }
};

TEST_F(Tuning, ChoosesTheFastestForEachKeyAndSavesItsChoices) {
  const auto tuner = make_tuner();
  for (const int programs : {4, 1, 8}) EXPECT_EQ(must(choose(tuner, programs)), programs);
  const int launches = state().launches;
  EXPECT_EQ(must(choose(tuner, 4)), 4);
  EXPECT_EQ(must(choose(make_tuner(), 8)), 8);
  EXPECT_EQ(state().launches, launches);
  EXPECT_EQ(compilations(), 4);

  // What was saved for one list of configurations says nothing of another.
  EXPECT_EQ(must(choose(make_tuner({8, 4, 2, 1}), 8)), 8);
  EXPECT_THAT(tuner.launch(gpu_, [](int warps) { return 10 * warps; }, out_, 4 * 16), kOk);
  EXPECT_EQ(state().last_launch.threads, 128U);
  EXPECT_EQ(state().last_launch.grid[0], 40U);
  EXPECT_EQ(state().live_allocations, 1);
}

TEST_F(Tuning, SkipsWhatDoesNotTraceCompileOrLaunch) {
  state().most_threads = 128;
  EXPECT_EQ(must(choose(make_tuner({3, 64, 8, 4, 1}), 8)), 4);
  const absl::Status none = choose(make_tuner({64, 8}), 8).status();
  EXPECT_THAT(none, fails_with("no configuration works on cuda:0"));
  EXPECT_THAT(none, fails_with("num_warps is 64"));
  EXPECT_THAT(none, fails_with("configuration 1: CUDA cannot launch"));
}

TEST_F(Tuning, SkipsAConfigurationWhoseGridIsTooLarge) {
  const auto grid = [](int warps) { return Grid(1, 100'000 / warps); };
  EXPECT_EQ(must(make_tuner({1, 2}).choose(gpu_, grid, out_, 0)), 2);
  EXPECT_THAT(make_tuner({1}).choose(gpu_, grid, out_, 0).status(),
              fails_with("axis 1 of the grid is 100000"));
}

TEST_F(Tuning, RefusesBadKeysAndAnEmptyList) {
  EXPECT_THAT(choose(make_tuner({}), 1).status(), fails_with("no configurations"));
  for (const int position : {-1, 0, 2}) {
    EXPECT_THAT(choose(make_tuner({1}, {position}), 1).status(), fails_with("is no scalar"));
  }
}

TEST_F(Tuning, LearnsNothingFromAnEmptyGrid) {
  const auto tuner = make_tuner({1, 4}, {});
  EXPECT_EQ(must(choose(tuner, 0)), 1);
  EXPECT_EQ(must(choose(tuner, 4)), 4);
}

TEST_F(Tuning, DoesNotDisturbAGraphCapture) {
  const auto tuner = make_tuner();
  EXPECT_EQ(must(choose(tuner, 2)), 2);
  state().is_capturing = true;
  const int waits = state().waits;
  EXPECT_EQ(must(choose(tuner, 2)), 2);
  EXPECT_THAT(choose(tuner, 4).status(), fails_with("call `choose`"));
  EXPECT_EQ(state().waits, waits);
}

TEST_F(Tuning, CopiesAllMappingsOfAnArrayAndKeepsTheOffset) {
  state().mapping_bytes = 1024;
  state().argument_bytes = {8};
  int* const middle = out_.data() + 300;
  ASSERT_THAT(make_tuner().choose(gpu_, [](int) { return 1; }, middle, 0).status(), kOk);
  const uint64_t given = state().last_launch.arguments[0];
  EXPECT_EQ(state().last_copy_bytes, 4096U);
  EXPECT_NE(given, std::bit_cast<uint64_t>(middle));
  EXPECT_EQ(given % 256, 300 * 4 % 256U);

  int on_host = 0;
  EXPECT_THAT(make_tuner()
                  .choose(
                      gpu_, [](int) { return 1; }, &on_host, 5)
                  .status(),
              fails_with("argument 0 is not memory of cuda:0"));
}

TEST_F(Tuning, GuardsAgainstAssemblyAndRefusesPointersFromNowhere) {
  const auto grid = [](int /*config*/) { return 1; };
  const auto by_assembly = [](int /*config*/) {
    return kernel("poke", [](tl::Ptr<int> out) {
      tl::inline_asm_elementwise("atom.global.add.u32 $0, [$1], 1;", "=r,l", {out}, tl::int32,
                                 false, 1);
    });
  };
  state().argument_bytes = {8};
  ASSERT_THAT(autotune<int>(by_assembly, {0}).choose(gpu_, grid, out_).status(), kOk);
  EXPECT_NE(state().last_launch.arguments[0], std::bit_cast<uint64_t>(out_.data()));

  const auto by_address = [](int /*config*/) {
    return kernel("poke",
                  [](tl::U64 address) { tl::store(address.to(tl::pointer_type(tl::int32)), 1); });
  };
  EXPECT_THAT(autotune<int>(by_address, {0}).choose(gpu_, grid, uint64_t{64}).status(),
              fails_with("not derived from an argument"));
}

TEST_F(Tuning, GuardsAgainstAnAuthorsOwnCopies) {
  const auto by_engine = [](int /*config*/) {
    return kernel("overwrite", [](tl::Ptr<int> out) {
      const auto blocks = tma::make_tensor_descriptor(out, {32, 32}, {32, 1}, {32, 32});
      tma::async_store(blocks, {0, 0},
                       allocate_shared_memory(tl::int32, {32, 32}, blocks.layout()));
      tma::store_wait();
    });
  };
  ASSERT_THAT(
      autotune<int>(by_engine, {0}).choose(gpu_, [](int) { return 1; }, out_).status(), kOk);
  EXPECT_NE(state().last_map.address, nullptr);
  EXPECT_NE(state().last_map.address, out_.data());
}

TEST_F(Tuning, ShowsProgressOnlyOnATerminal) {
  testing::internal::CaptureStderr();
  EXPECT_EQ(must(choose(make_tuner(), 2)), 2);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");

  const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
  if (terminal < 0 || unlockpt(terminal) != 0) GTEST_SKIP() << "there are no pseudo-terminals";
  const int device_side = open(ptsname(terminal), O_WRONLY | O_NOCTTY);
  const int original = dup(STDERR_FILENO);
  dup2(device_side, STDERR_FILENO);
  const absl::Status status = choose(make_tuner({1, 2}), 1).status();
  dup2(original, STDERR_FILENO);
  for (const int file : {device_side, original}) close(file);
  std::string shown;
  for (char byte = 0; read(terminal, &byte, 1) == 1;) shown += byte;
  close(terminal);
  EXPECT_THAT(status, kOk);
  EXPECT_THAT(shown, testing::HasSubstr("tuning fill: timing configuration 1"));
  EXPECT_THAT(shown, testing::EndsWith("\r\033[K"));
}

}  // namespace
}  // namespace kiln::host
