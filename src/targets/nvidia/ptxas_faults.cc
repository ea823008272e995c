// Respells the instructions that ptxas assembles wrongly. It works on the finished PTX, because
// LLVM would fold any other spelling back, and its back end makes more of them.
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <absl/strings/substitute.h>

#include "targets/nvidia/toolchain.h"

namespace kiln::targets::nvidia {
namespace {

struct Respelling {
  const char* start;  // of a line, as LLVM prints it
  const char* text;   // $0 is the result, and $1 the operand
};

constexpr Respelling kRespellings[] = {
    // ptxas (12.8 to 13.0 at least) drops a negation when it joins two minima or maxima into one.
    {"\tneg.s32 \t", "\tnot.b32 \t$0, $1; add.s32 $0, $0, 1;"},
    // It computes these two in 32 bits, and does not wrap 32768 before it widens the result.
    {"\tneg.s16 \t", "\tnot.b16 \t$0, $1; add.s16 $0, $0, 1;"},
    {"\tabs.s16 \t",
     "\t{ .reg .b32 wide; cvt.s32.s16 wide, $1; abs.s32 wide, wide; cvt.u16.u32 $0, wide; }"},
};

std::string respelled(absl::string_view line) {
  for (const auto& [start, text] : kRespellings) {
    absl::string_view rest = line;
    if (!absl::ConsumePrefix(&rest, start) || !absl::ConsumeSuffix(&rest, ";")) continue;
    const std::vector<absl::string_view> operands = absl::StrSplit(rest, ", ");
    if (operands.size() == 2) return absl::Substitute(text, operands[0], operands[1]);
  }
  return std::string(line);
}

}  // namespace

std::string avoid_ptxas_faults(const std::string& ptx) {
  return absl::StrJoin(absl::StrSplit(ptx, '\n'), "\n",
                       [](std::string* out, absl::string_view line) { *out += respelled(line); });
}

}  // namespace kiln::targets::nvidia
