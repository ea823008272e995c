// The PTX that surrounds a test of tensor memory.
#include "blackwell.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

namespace kiln::sim::blackwell {
namespace {

std::string line(const std::string& text) {
  const std::string named = absl::StrReplaceAll(text, {{"SMEM", "$0"},
                                                       {"TMEM", "$1"},
                                                       {"QUARTER", "$2"},
                                                       {"ROW", "$3"},
                                                       {"IMAGE", "$4"},
                                                       {"FULL", "$0+32768"},
                                                       {"DONE", "$0+32776"},
                                                       {"FREE", "$0+32784"},
                                                       {"SLOT", "$0+32800"}});
  return ptx(
      "{ .reg .pred leader, first, even, yes, no, p; .reg .b32 r<64>, x, y; .reg .b64 a, b;"
      "mov.b32 x, %tid.x; setp.eq.u32 leader, x, 0; setp.lt.u32 first, x, 32;"
      "setp.eq.u32 yes, x, x; setp.ne.u32 no, x, x;"
      "mov.b32 y, %cluster_ctarank; or.b32 y, y, x; setp.eq.u32 even, y, 0;" +
          named + "}",
      "r,r,r,l,l",
      "i32 %smem, i32 %tmem, i32 %quarter, ptr addrspace(1) %row, ptr addrspace(1) %image");
}

// Allocates tensor memory and brings in the image of shared memory.
std::string set_up() {
  return
      R"(
  %first_thread = shl i32 %block, 7
  %id = add i32 %first_thread, %tid
  %row = getelementptr [192 x i32], ptr addrspace(1) %p1, i32 %id
  %image = getelementptr [32768 x i8], ptr addrspace(1) %p0, i32 %block
)" +
      replaced(line("@leader mbarrier.init.shared.b64 [FULL], 1;"
                    "@leader mbarrier.init.shared.b64 [DONE], 1;"
                    "@leader mbarrier.init.shared.b64 [FREE], 128;"
                    "fence.mbarrier_init.release.cluster;" +
                    kMeet +
                    "@first tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [SLOT], 256;"
                    "@leader mbarrier.arrive.expect_tx.shared.b64 _, [FULL], 32768;"
                    "@leader cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                    " [SMEM], [IMAGE], 32768, [FULL];" +
                    wait_for("FULL") + kMeet),
               "i32 %tmem, i32 %quarter", "i32 0, i32 0") +
      R"(
  %slot = getelementptr i8, ptr addrspace(3) @shared, i32 32800
  %tmem = load i32, ptr addrspace(3) %slot
  %first_lane = and i32 %tid, 96
  %lane_bits = shl i32 %first_lane, 16
  %quarter = add i32 %tmem, %lane_bits
)";
}

// Moves `count` registers from or to the thread's row of the buffer.
std::string move_row(bool to_buffer, int count, int first_column) {
  std::string text;
  for (int index = 0; index < count; index += 4) {
    const std::string place = absl::StrCat("[ROW+", (first_column + index) * 4, "]");
    text += to_buffer ? absl::StrCat("st.global.v4.b32 ", place, ", ", registers(4, index), ";")
                      : absl::StrCat("ld.global.v4.b32 ", registers(4, index), ", ", place, ";");
  }
  return text;
}

std::string fill_tensor_memory() {
  std::string text;
  for (int column = 0; column < kColumns; column += 64) {
    absl::StrAppend(&text, move_row(false, 64, column), "tcgen05.st.sync.aligned.32x32b.x64.b32",
                    " [QUARTER+", column, "], ", registers(64), ";");
  }
  return text + kWaitStore + kSync;
}

std::string read_tensor_memory() {
  std::string text;
  for (int column = 0; column < kColumns; column += 64) {
    absl::StrAppend(&text, "tcgen05.ld.sync.aligned.32x32b.x64.b32 ", registers(64), ", [QUARTER+",
                    column, "];", kWaitLoad, move_row(true, 64, column));
  }
  return text;
}

}  // namespace

std::string registers(int count, int first) {
  std::vector<std::string> names;
  for (int index = first; index < first + count; ++index) names.push_back(absl::StrCat("r", index));
  return "{" + absl::StrJoin(names, ", ") + "}";
}

std::string wait_for(const std::string& barrier, int parity) {
  return absl::StrCat("{ again: mbarrier.try_wait.parity.shared::cta.b64 p, [", barrier, "], ",
                      parity, "; @!p bra again; }");
}

std::string describe(const std::string& reg, uint64_t descriptor) {
  return absl::StrCat("and.b32 x, SMEM, 0x3ffff; shr.u32 x, x, 4; mov.b64 ", reg,
                      ", {x, 0}; add.s64 ", reg, ", ", reg, ", 0x", absl::Hex(descriptor), ";");
}

Blackwell::Blackwell(int blocks, uint64_t seed, const std::string& target)
    : blocks_(blocks), machine_(target, {.seed = seed}) {}

absl::Status Blackwell::run(const std::string& text) {
  std::string body = set_up() + line(text);
  if (blocks_ == 2) body = replaced(body, "cta_group::1", "cta_group::2");
  return machine_.run(body, {.threads = 128,
                             .shared_bytes = kImageBytes + 64,
                             .blocks = static_cast<uint32_t>(blocks_),
                             .cluster_size = blocks_});
}

absl::Status Blackwell::transform(const std::string& text) {
  return run(fill_tensor_memory() + text + read_tensor_memory() + kSync + kFree);
}

absl::Status Blackwell::issue(const std::string& text) {
  return transform(text + (blocks_ == 2 ? kPairCommit : kCommit) + wait_for("DONE") + kAfter);
}

int evaluate(const CuteLayout& layout, int index) {
  int offset = 0;
  for (const auto& [size, stride] : layout) {
    offset += index % size * stride;
    index /= size;
  }
  return offset;
}

}  // namespace kiln::sim::blackwell
