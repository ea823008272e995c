// The effect of each of NVSHMEM's routines, and what the simulator says of their misuse. On GPUs,
// each process runs the whole suite as one PE.
#include <kiln/autotune.h>
#include <kiln/explicit.h>
#include <kiln/ptx.h>

#include <atomic>
#include <filesystem>
#include <mutex>
#include <numeric>

#include <gmock/gmock.h>

#include "multi_gpu/job.h"

namespace {

using kiln::Buffer;
using kiln::Device;
using nvshmem::Compare;
using nvshmem::SignalOp;
using nvshmem::World;
using testing::ContainsRegex;
using testing::HasSubstr;
using Ints = tl::Ptr<int32_t>;
using Signals = tl::Ptr<uint64_t>;

constexpr int kSimulatedPes = 4;
constexpr int kThreads = 128;
// Three for each thread, so that transfers have every alignment.
constexpr int kCount = 3 * kThreads;
constexpr int kBytes = kCount * sizeof(int32_t);

std::function<void(const PeBody&)> on_each_pe = [](const PeBody& body) {
  run_threads(kSimulatedPes, body);
};

int next_of(const World& world) { return (world.my_pe() + 1) % world.n_pes(); }
int previous_of(const World& world) { return (world.my_pe() + world.n_pes() - 1) % world.n_pes(); }
Tile next_pe() { return (nvshmem::my_pe() + 1) % nvshmem::n_pes(); }

// What a PE sends, on the host and in a kernel.
std::vector<int32_t> message_of(int pe) {
  std::vector<int32_t> values(kCount);
  std::iota(values.begin(), values.end(), 1000 * (pe + 1));
  return values;
}
Tile own_message() { return 1000 * (nvshmem::my_pe() + 1) + tl::arange(0, kCount); }

// Backwards, so that other threads take part than in a transfer.
Tile reversed(const Tile& base) { return base + (kCount - 1 - tl::arange(0, kCount)); }
void write_message(const Tile& base) { tl::store(base + tl::arange(0, kCount), own_message()); }
void copy(const Tile& to, const Tile& from) { tl::store(reversed(to), tl::load(reversed(from))); }

// A kernel's parameters in most tests. All are symmetric, and start as zeros.
struct Mail {
  Tile outbox, inbox, seen, signal;
};
using MailBody = std::function<void(const Mail&)>;

struct Mailboxes {
  explicit Mailboxes(const World& world)
      : outbox(must(world.allocate<int32_t>(kCount))),
        inbox(must(world.allocate<int32_t>(kCount + 1))),
        seen(must(world.allocate<int32_t>(kCount))),
        signal(must(world.allocate<uint64_t>(1))) {}

  absl::Status launch(const Device& device, const MailBody& body, int programs = 1) const {
    const auto kernel =
        kiln::kernel("mail", [&](Ints outbox, Ints inbox, Ints seen, Signals signal) {
          body({outbox, inbox, seen, signal});
        });
    return kernel.launch(device, programs, outbox, inbox, seen, signal);
  }

  Buffer<int32_t> outbox, inbox, seen;
  Buffer<uint64_t> signal;
};

// Expects each PE to have seen the message of `sender`, and to have `signal` in the end.
void expect_delivery(int (*sender)(const World&), uint64_t signal, const MailBody& body) {
  on_each_pe([&](const Device& device, const World& world) {
    const Mailboxes boxes(world);
    EXPECT_EQ(boxes.launch(device, body), absl::OkStatus());
    ASSERT_EQ(world.barrier(), absl::OkStatus());
    EXPECT_EQ(must(boxes.seen.download()), message_of(sender(world)));
    EXPECT_EQ(must(boxes.inbox.download()).back(), 0) << "past the end";
    EXPECT_EQ(must(boxes.signal.download())[0], signal);
  });
}

TEST(Routines, TellEachPeItsPlace) {
  std::mutex mutex;
  std::vector<int> ranks;
  on_each_pe([&](const Device& device, const World& world) {
    const Buffer<int32_t> out = must(device.allocate<int32_t>(2));
    const auto kernel = kiln::kernel("place", [](Ints out) {
      tl::store(out, nvshmem::my_pe());
      kiln::one_thread([&] { kiln::ptx::st(out + 1, {nvshmem::n_pes()}); });
    });
    EXPECT_EQ(kernel.launch(device, 1, out), absl::OkStatus());
    EXPECT_THAT(must(out.download()), testing::ElementsAre(world.my_pe(), world.n_pes()));
    const std::lock_guard lock(mutex);
    ranks.push_back(world.my_pe());
  });
  if (!is_simulated()) return;
  EXPECT_THAT(ranks, testing::UnorderedElementsAre(0, 1, 2, 3));
}

struct Form {
  const char* name;
  decltype(&nvshmem::getmem_nbi) get;
  decltype(&nvshmem::putmem_nbi) put;
  decltype(&nvshmem::putmem_signal_nbi) put_signal;
  int threads;  // that make one call
  bool is_per_thread = false;

  int calls() const { return is_per_thread ? kThreads / threads : 1; }

  // Has each caller move its share of a message.
  void share(const std::function<void(const Tile& first, int bytes)>& move) const {
    if (!is_per_thread) return move(Tile(0), kBytes);
    tl::debug_barrier();
    kiln::per_thread(
        [&] { move(kiln::thread_index() / threads * (kCount / calls()), kBytes / calls()); });
    tl::debug_barrier();
  }
};

std::vector<Form> all_forms() {
  using namespace nvshmem;
  std::vector<Form> forms;
  for (const bool is_per_thread : {false, true}) {
    forms.push_back({"thread", getmem_nbi, putmem_nbi, putmem_signal_nbi, 1, is_per_thread});
    forms.push_back(
        {"warp", getmem_nbi_warp, putmem_nbi_warp, putmem_signal_nbi_warp, 32, is_per_thread});
    forms.push_back({"block", getmem_nbi_block, putmem_nbi_block, putmem_signal_nbi_block, kThreads,
                     is_per_thread});
  }
  return forms;
}

class Transfers : public testing::TestWithParam<Form> {};

INSTANTIATE_TEST_SUITE_P(Each, Transfers, testing::ValuesIn(all_forms()), [](const auto& info) {
  return info.param.name + std::string(info.param.is_per_thread ? "_per_thread" : "_in_tile_code");
});

TEST_P(Transfers, GetIsCompleteAfterQuiet) {
  expect_delivery(next_of, 0, [form = GetParam()](const Mail& mail) {
    write_message(mail.outbox);
    nvshmem::barrier_all();
    form.share([&](const Tile& first, int bytes) {
      form.get(mail.inbox + first, mail.outbox + first, bytes, next_pe());
    });
    nvshmem::quiet();
    copy(mail.seen, mail.inbox);
  });
}

TEST_P(Transfers, PutHasArrivedAfterBarrierAll) {
  expect_delivery(previous_of, 0, [form = GetParam()](const Mail& mail) {
    write_message(mail.outbox);
    form.share([&](const Tile& first, int bytes) {
      form.put(mail.inbox + first, mail.outbox + first, bytes, next_pe());
    });
    nvshmem::barrier_all();
    copy(mail.seen, mail.inbox);
  });
}

TEST_P(Transfers, PutArrivesBeforeItsSignal) {
  const Form form = GetParam();
  const int total = 5 * form.calls();
  expect_delivery(previous_of, total, [&](const Mail& mail) {
    write_message(mail.outbox);
    form.share([&](const Tile& first, int bytes) {
      form.put_signal(mail.inbox + first, mail.outbox + first, bytes, mail.signal, 5, SignalOp::add,
                      next_pe());
    });
    nvshmem::wait_until(mail.signal, Compare::eq, total);
    copy(mail.seen, mail.inbox);
  });
}

void put_message(const Mail& mail) {
  write_message(mail.outbox);
  nvshmem::putmem_nbi_block(mail.inbox, mail.outbox, kBytes, next_pe());
}
void signal_next(const Mail& mail) { nvshmem::signal_op(mail.signal, 1, SignalOp::add, next_pe()); }
void receive(const Mail& mail) {
  nvshmem::wait_until(mail.signal, Compare::ge, 1);
  copy(mail.seen, mail.inbox);
}

TEST(Routines, FenceKeepsAPutBeforeASignal) {
  expect_delivery(previous_of, 1, [](const Mail& mail) {
    put_message(mail);
    nvshmem::fence();
    signal_next(mail);
    receive(mail);
  });
}

TEST(Routines, QuietFreesThePutsSource) {
  expect_delivery(previous_of, 1, [](const Mail& mail) {
    put_message(mail);
    nvshmem::quiet();
    tl::store(reversed(mail.outbox), -1);
    signal_next(mail);
    receive(mail);
  });
}

TEST(Routines, SignalOpSetsAndAddsAllOfSixtyFourBits) {
  constexpr uint64_t kLarge = uint64_t{1} << 40;
  expect_delivery(next_of, kLarge + 2, [&](const Mail& mail) {
    const Tile previous = (nvshmem::my_pe() + nvshmem::n_pes() - 1) % nvshmem::n_pes();
    nvshmem::signal_op(mail.signal, 7, SignalOp::add, previous);
    nvshmem::fence();
    nvshmem::signal_op(mail.signal, kLarge, SignalOp::set, previous);
    nvshmem::fence();
    // It also tells the other PE that the stores before it are there to be read.
    write_message(mail.outbox);
    nvshmem::signal_op(mail.signal, 2, SignalOp::add, previous);
    nvshmem::wait_until(mail.signal, Compare::gt, kLarge);
    nvshmem::getmem_nbi_block(mail.seen, mail.outbox, kBytes, next_pe());
  });
}

TEST(Routines, ASpinOnTheSignalServesAsAWait) {
  expect_delivery(previous_of, 1, [](const Mail& mail) {
    put_message(mail);
    nvshmem::fence();
    signal_next(mail);
    tl::while_([&] { return tl::atomic_add(mail.signal, 0) == 0; }, [] {});
    copy(mail.seen, mail.inbox);
  });
}

TEST(Routines, KeepTheirPlaceAmongTheCopyEnginesAccesses) {
  expect_delivery(previous_of, 1, [](const Mail& mail) {
    const auto matrix = [](const Tile& base) {
      return tl::make_tensor_descriptor(base, {12, 32}, {32, 1}, {16, 32});
    };
    const Tile position = tl::reshape(tl::arange(0, 512), {16, 32});
    matrix(mail.outbox).store({0, 0}, 1000 * (nvshmem::my_pe() + 1) + position);
    nvshmem::putmem_signal_nbi_block(mail.inbox, mail.outbox, kBytes, mail.signal, 1, SignalOp::set,
                                     next_pe());
    nvshmem::wait_until(mail.signal, Compare::eq, 1);
    matrix(mail.seen).store({0, 0}, matrix(mail.inbox).load({0, 0}));
  });
}

TEST(Routines, RunInPartitions) {
  expect_delivery(previous_of, 1, [](const Mail& mail) {
    const auto send = [&] {
      write_message(mail.outbox);
      nvshmem::putmem_signal_nbi_warp(mail.inbox, mail.outbox, kBytes, mail.signal, 1,
                                      SignalOp::set, next_pe());
    };
    kiln::warp_specialize(
        {{.warps = 4, .body = [&] { receive(mail); }}, {.warps = 2, .body = send}});
  });
}

// Each flag goes from a value that fails a comparison with `middle` to one that passes it.
template <class T>
void expect_waits_for_each_comparison(T middle) {
  const std::pair<Compare, std::function<bool(T, T)>> meanings[] = {
      {Compare::eq, std::equal_to<T>()}, {Compare::ne, std::not_equal_to<T>()},
      {Compare::gt, std::greater<T>()},  {Compare::le, std::less_equal<T>()},
      {Compare::lt, std::less<T>()},     {Compare::ge, std::greater_equal<T>()}};
  std::vector<Compare> comparisons;
  std::vector<T> before;
  std::vector<T> after;
  for (const auto& [comparison, holds] : meanings) {
    for (int pair = 0; pair < 9; ++pair) {
      const T from = middle - 1 + pair / 3;
      const T to = middle - 1 + pair % 3;
      if (holds(from, middle) || !holds(to, middle)) continue;
      comparisons.push_back(comparison);
      before.push_back(from);
      after.push_back(to);
    }
  }
  const auto kernel =
      kiln::kernel("waits", [&](tl::Ptr<T> flags, tl::Ptr<T> news, tl::Ptr<T> seen) {
        for (int at = 0; at < std::ssize(comparisons); ++at) {
          nvshmem::putmem_nbi(flags + at, news + at, sizeof(T), next_pe());
          nvshmem::wait_until(flags + at, comparisons[at], middle);
          tl::store(seen + at, tl::load(flags + at));
        }
      });
  on_each_pe([&](const Device& device, const World& world) {
    Buffer<T> flags = must(world.allocate<T>(before.size()));
    Buffer<T> news = must(world.allocate<T>(after.size()));
    const Buffer<T> seen = must(device.allocate<T>(after.size()));
    must(flags.upload(before));
    must(news.upload(after));
    must(world.barrier());
    EXPECT_EQ(kernel.launch(device, 1, flags, news, seen), absl::OkStatus());
    EXPECT_EQ(must(seen.download()), after);
  });
}

TEST(WaitUntil, ComparesInt32) { expect_waits_for_each_comparison<int32_t>(0); }
TEST(WaitUntil, ComparesUint32) { expect_waits_for_each_comparison<uint32_t>(1U << 31); }
TEST(WaitUntil, ComparesInt64) { expect_waits_for_each_comparison<int64_t>(0); }
TEST(WaitUntil, ComparesUint64) { expect_waits_for_each_comparison<uint64_t>(1ULL << 63); }

TEST(Launches, OfAKernelThatWaitsMustFitTheDevice) {
  on_each_pe([](const Device& device, const World& world) {
    const Mailboxes boxes(world);
    const int programs = 64 * device.multiprocessors();
    EXPECT_THAT(boxes.launch(device, receive, programs).ToString(), HasSubstr("grid is too large"));
    EXPECT_EQ(boxes.launch(device, signal_next, programs), absl::OkStatus());
    must(world.barrier());
    EXPECT_EQ(must(boxes.signal.download())[0], programs);
  });
}

class Simulator : public testing::Test {
 protected:
  void SetUp() override {
    if (!is_simulated()) GTEST_SKIP() << "a GPU would hang or say nothing";
  }

  // What the PEs' launches, and the barrier after them, say.
  static std::string findings(const MailBody& body) {
    std::mutex mutex;
    std::string text;
    on_each_pe([&](const Device& device, const World& world) {
      const Mailboxes boxes(world);
      absl::Status status = boxes.launch(device, body);
      status.Update(world.barrier());
      EXPECT_FALSE(status.ok()) << "on PE " << world.my_pe();
      const std::lock_guard lock(mutex);
      text += status.ToString();
    });
    return text;
  }
};

TEST_F(Simulator, ReportsAMissingQuietAfterAGetWithBothLines) {
  std::atomic<int> line = 0;
  const std::string text = findings([&](const Mail& mail) {
    nvshmem::getmem_nbi_block(mail.inbox, mail.outbox, kBytes, next_pe());
    tl::store(mail.seen, tl::load(mail.inbox + 5));
    line = __LINE__;
  });
  EXPECT_THAT(text, HasSubstr(":" + std::to_string(line - 1) + ": missing wait"));
  EXPECT_THAT(text, ContainsRegex("write by nvshmemx_getmem_nbi_block at [^ ]*:" +
                                  std::to_string(line - 2)));
}

TEST_F(Simulator, ReportsASourceThatChangesBeforeQuiet) {
  EXPECT_THAT(findings([](const Mail& mail) {
                put_message(mail);
                nvshmem::fence();
                tl::store(mail.outbox, 0);
              }),
              ContainsRegex("missing wait.* after the read by nvshmemx_putmem_nbi_block"));
}

TEST_F(Simulator, ReportsAQuietThatIsNotOrderedAfterAnotherThreadsGet) {
  EXPECT_THAT(findings([](const Mail& mail) {
                kiln::per_thread([&] {
                  const Tile at = kiln::thread_index();
                  nvshmem::getmem_nbi(mail.inbox + at, mail.outbox + at, 4, next_pe());
                });
                nvshmem::quiet();
                copy(mail.seen, mail.inbox);
              }),
              HasSubstr("missing wait"));
}

TEST_F(Simulator, ReportsAMissingSignalWaitWhicheverPeRunsFirst) {
  const auto is_reported = ContainsRegex("write by nvshmemx_putmem_signal_nbi_block.* on PE");
  for (int sender : {0, 1}) {
    EXPECT_THAT(findings([&](const Mail& mail) {
                  const auto send = [&] {
                    nvshmem::putmem_signal_nbi_block(mail.inbox, mail.outbox, kBytes, mail.signal,
                                                     1, SignalOp::set, next_pe());
                    nvshmem::quiet();
                  };
                  tl::if_(nvshmem::my_pe() == sender, send, [&] { copy(mail.seen, mail.inbox); });
                }),
                is_reported);
  }
}

TEST_F(Simulator, ReportsAMissingFenceBeforeASignal) {
  EXPECT_THAT(findings([](const Mail& mail) {
                put_message(mail);
                signal_next(mail);
                receive(mail);
              }),
              ContainsRegex("missing wait.* after the write by nvshmemx_putmem_nbi_block"));
}

TEST_F(Simulator, LandsNoMoreThanAWaitAsksFor) {
  EXPECT_THAT(findings([](const Mail& mail) {
                for (int half : {0, kCount / 2}) {
                  nvshmem::putmem_signal_nbi(mail.inbox + half, mail.outbox, kBytes / 2,
                                             mail.signal, 1, SignalOp::add, next_pe());
                }
                receive(mail);
              }),
              ContainsRegex("is not ordered after"));
}

TEST_F(Simulator, ReportsAPutThatMayOvertakeTheReceiversRead) {
  EXPECT_THAT(findings([](const Mail& mail) {
                copy(mail.seen, mail.inbox);
                nvshmem::barrier_all();
                copy(mail.seen, mail.inbox);
                put_message(mail);
              }),
              ContainsRegex("is not ordered after"));
}

TEST_F(Simulator, ReportsADeadlockAcrossPes) {
  EXPECT_THAT(findings(receive), ContainsRegex("deadlock.*whose value is still 0"));
  EXPECT_THAT(
      findings([](const Mail& mail) { tl::if_(nvshmem::my_pe() == 2, [&] { receive(mail); }); }),
      testing::AllOf(HasSubstr("a signal to PE 2"), HasSubstr("the host of PE 0 waits")));
}

TEST_F(Simulator, ReportsBadOperands) {
  EXPECT_THAT(
      findings([](const Mail& mail) { nvshmem::putmem_nbi(mail.inbox, mail.outbox, 4, 4); }),
      HasSubstr("a job of 4 has no PE 4"));
  EXPECT_THAT(findings([](const Mail& mail) {
                nvshmem::putmem_nbi(mail.seen + 1, mail.outbox, kBytes, 0);
              }),
              HasSubstr("are not in a symmetric buffer"));
  EXPECT_THAT(findings([](const Mail&) { kiln::per_thread([] { nvshmem::barrier_all(); }); }),
              HasSubstr("only one thread of a PE"));
}

TEST_F(Simulator, ReportsADownloadOfAGetInFlight) {
  on_each_pe([](const Device& device, const World& world) {
    const Mailboxes boxes(world);
    must(boxes.launch(device, [](const Mail& mail) {
      nvshmem::getmem_nbi(mail.inbox, mail.outbox, 4, next_pe());
    }));
    EXPECT_THAT(boxes.inbox.download().status().ToString(), HasSubstr("put World::barrier"));
  });
}

TEST_F(Simulator, RefusesAllocationsOfDifferentSizes) {
  on_each_pe([](const Device& /*device*/, const World& world) {
    EXPECT_THAT(world.allocate<float>(1 + world.my_pe() / 3).status().ToString(),
                HasSubstr("another does not"));
  });
}

// What compiling a kernel with this body says.
std::string refusal(const char* target, const MailBody& body) {
  const auto kernel =
      kiln::kernel("mail", [&](Ints ints, tl::Ptr<const float> floats, Signals signal) {
        body({.outbox = floats, .inbox = ints, .signal = signal});
      });
  return kernel.compile(target, nullptr, nullptr, nullptr).status().ToString();
}

TEST(Errors, NameWhatIsWrongWithACall) {
  const auto put = [](const Mail& mail) {
    nvshmem::putmem_nbi_block(mail.inbox, mail.outbox, 4, 0);
  };
  const std::pair<const char*, MailBody> cases[] = {
      {"putmem_nbi: it writes through",
       [](const Mail& mail) { nvshmem::putmem_nbi(mail.outbox, mail.inbox, 4, 0); }},
      {"not one pointer",
       [](const Mail& mail) { nvshmem::getmem_nbi(reversed(mail.inbox), mail.outbox, 4, 0); }},
      {"bytes is fp32",
       [](const Mail& mail) { nvshmem::getmem_nbi(mail.inbox, mail.outbox, 0.5, 0); }},
      {"must point to u64",
       [](const Mail& mail) { nvshmem::signal_op(mail.inbox, 1, SignalOp::set, 0); }},
      {"must point to an integer",
       [](const Mail& mail) { nvshmem::wait_until(mail.outbox, Compare::eq, 1); }},
      {"outside kiln::one_thread", [&](const Mail& mail) { kiln::one_thread([&] { put(mail); }); }},
      {"use the _warp form",
       [&](const Mail& mail) { kiln::warp_specialize({{.body = [&] { put(mail); }}}); }}};
  for (const auto& [phrase, body] : cases) EXPECT_THAT(refusal("sm90", body), HasSubstr(phrase));
  EXPECT_THAT(refusal("gfx942", put),
              ContainsRegex("nvshmem_test.cc:[0-9]+: gfx942 has no NVSHMEM"));
}

TEST(Errors, SayWhereThereIsNoNvshmem) {
  const auto kernel = kiln::kernel("quiet", [] { nvshmem::quiet(); });
  const Device cpu = must(Device::open("cpu"));
  const Device amd = must(Device::open("sim:gfx942"));
  const Device nvidia = must(Device::open("sim:sm90"));
  EXPECT_THAT(kernel.launch(cpu, 1).ToString(), HasSubstr("cpu has no NVSHMEM"));
  EXPECT_THAT(kernel.launch(nvidia, 1).ToString(), HasSubstr("start a kiln::nvshmem::World"));
  EXPECT_THAT(nvshmem::unique_id(cpu).status().ToString(), HasSubstr("cpu has no NVSHMEM"));

  const nvshmem::UniqueId id = must(nvshmem::unique_id(nvidia));
  EXPECT_THAT(World::start(amd, id, 0, 1).status().ToString(), HasSubstr("gfx942 has no NVSHMEM"));
  EXPECT_THAT(World::start(nvidia, id, 2, 2).status().ToString(), HasSubstr("has no PE 2"));
  EXPECT_THAT(World::start(nvidia, {}, 0, 1).status().ToString(), HasSubstr("the id is empty"));

  const World world = must(World::start(nvidia, id, 0, 1));
  EXPECT_EQ(kernel.launch(nvidia, 1), absl::OkStatus());
  EXPECT_THAT(World::start(nvidia, id, 0, 1).status().ToString(), HasSubstr("running already"));
  auto tuner = kiln::autotune<int>([&](int) { return kernel; }, {1, 2});
  EXPECT_THAT(tuner.launch(nvidia, [](int) { return 1; }).ToString(), HasSubstr("cannot be tuned"));
}

}  // namespace

int main(int argc, char** argv) {
  constexpr int kSkipped = 77;
  testing::InitGoogleTest(&argc, argv);
  if (is_simulated()) return RUN_ALL_TESTS();
  if (!std::getenv("NVSHMEM_HOME") || !std::filesystem::exists("/dev/nvidiactl")) {
    std::cout << "skipped: it needs an NVIDIA GPU and NVSHMEM_HOME, or KILN_DEVICE=sim:TARGET\n";
    return kSkipped;
  }
  run_processes(2, [](const Device& device, const World& world) {
    on_each_pe = [&](const PeBody& body) { body(device, world); };
    must_succeed(RUN_ALL_TESTS() == 0, "pass the tests");
  });
  return 0;
}
