// MFMA and WMMA: their layouts against AMD's own tables, and their arithmetic.
#include "sim/machine/amd/matrix_cores.h"

#include <cstdlib>
#include <fstream>
#include <map>
#include <set>

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/substitute.h>

#include "machine.h"
#include "sim/machine/amd/chips.h"

namespace kiln::sim {
namespace {

// The table names instructions as the assembler does. Their intrinsics have dots for underscores,
// except that the older ones have nothing before the operands' type.
absl::StatusOr<amd::MatrixOperands> find_by_mnemonic(const Chip& chip,
                                                     const std::string& mnemonic) {
  const std::string dotted = replaced(mnemonic.substr(2), "_", ".");
  const std::string joined = std::string(dotted).erase(dotted.rfind('.'), 1);
  for (const std::string& name : {dotted, joined}) {
    if (auto operands = amd::find_matrix_operands(chip, name); operands.ok()) return operands;
  }
  return amd::find_matrix_operands(chip, joined + ".1k");
}

// KILN_AMD_LAYOUTS names a folder of tables made with the AMD Matrix Instruction Calculator, with
// the columns instruction, matrix, row, col, block, lane, register and bit_offset.
TEST(MatrixCores, LayoutsAgreeWithAmdsCalculator) {
  const char* folder = std::getenv("KILN_AMD_LAYOUTS");
  if (folder == nullptr) GTEST_SKIP() << "KILN_AMD_LAYOUTS is not set";
  const std::map<std::string, std::string> tables = {
      {"cdna2", "gfx90a"}, {"cdna3", "gfx942"}, {"rdna3", "gfx1100"}, {"rdna4", "gfx1201"}};
  for (const auto& [table, target] : tables) {
    const Chip chip = amd::find_chip(target).value();
    std::ifstream file(absl::StrCat(folder, "/", table, ".csv"));
    std::string line;
    ASSERT_TRUE(std::getline(file, line)) << "cannot read " << table;
    std::map<std::string, amd::MatrixOperands> known;
    while (std::getline(file, line)) {
      const std::vector<std::string> cells = absl::StrSplit(line, ',');
      ASSERT_EQ(cells.size(), 8) << line;
      if (cells[0].find("4x4x4") != std::string::npos) continue;  // of many blocks; not modelled
      if (!known.contains(cells[0])) {
        const auto operands = find_by_mnemonic(chip, cells[0]);
        ASSERT_TRUE(succeeds(operands.status())) << line;
        known.emplace(cells[0], *operands);
      }
      const auto& [a, b, accumulator] = known.at(cells[0]);
      const Fragment& fragment = cells[1] == "D" ? accumulator : (cells[1] == "A" ? a : b);
      const int bits = fragment.type.bits;
      const int reg = std::stoi(cells[6]) / (bits == 64 ? 2 : 1);
      Coordinate expected{std::stoi(cells[2]), std::stoi(cells[3])};
      if (cells[1] == "B") std::swap(expected.row, expected.column);
      ASSERT_LT(reg, fragment.registers) << line;
      const int index = reg * fragment.elements_per_register + std::stoi(cells[7]) / bits;
      ASSERT_TRUE(fragment.layout(std::stoi(cells[5]), index) == expected) << table << ": " << line;
    }
    EXPECT_GE(known.size(), 5) << table;
  }
}

struct Multiply {
  const char* target;
  const char* operand;  // an LLVM type
  const char* accumulator;
  const char* call;  // $0 and $1 stand for those types
  int side;
  int k;
  const FloatFormat* a_format;  // null for integers
  const FloatFormat* b_format = a_format;
};

constexpr const char* kMfmaArguments = "($0 %a, $0 %b, $1 zeroinitializer, i32 0, i32 0, i32 0)";

// Whatever the order of k, a lane holds one row of A and one column of B and D. With A = row % 3 +
// 1 and B = -(column % 4), the lanes of a column hold K times each such product between them.
void check_multiply(const Multiply& test, const std::string& arguments) {
  SCOPED_TRACE(test.call);
  const std::string target = test.target;
  const int lanes = target.starts_with("gfx9") ? 64 : 32;
  constexpr int kLaneBytes = 64;
  Machine machine(target);
  const auto fill = [&](const FloatFormat* format, auto value_of) {
    const auto data = machine.zeros<uint8_t>(lanes * kLaneBytes);
    const int bytes = format != nullptr ? format->bits / 8 : 1;
    for (int at = 0; at < lanes * kLaneBytes; at += bytes) {
      const int value = value_of(at / kLaneBytes % test.side);
      const uint64_t bits = format != nullptr ? format->encode(value) : value;
      std::memcpy(&data[at], &bits, bytes);
    }
  };
  fill(test.a_format, [](int row) { return row % 3 + 1; });
  fill(test.b_format, [](int column) { return -(column % 4); });
  const auto out = machine.zeros<int32_t>(lanes * kLaneBytes / 4);
  const std::string body =
      absl::StrCat(R"(
    %offset = mul i32 %tid, 64
    %at0 = getelementptr i8, ptr addrspace(1) %p0, i32 %offset
    %at1 = getelementptr i8, ptr addrspace(1) %p1, i32 %offset
    %at2 = getelementptr i8, ptr addrspace(1) %p2, i32 %offset
    %a = load $0, ptr addrspace(1) %at0
    %b = load $0, ptr addrspace(1) %at1
    %d = call $1 @llvm.amdgcn.)",
                   test.call, arguments, "\nstore $1 %d, ptr addrspace(1) %at2");
  ASSERT_TRUE(succeeds(
      machine.run(absl::Substitute(body, test.operand, test.accumulator), {.threads = lanes})));

  for (int column = 0; column < test.side; ++column) {
    std::multiset<double> expected;
    std::multiset<double> actual;
    for (int row = 0; row < test.side; ++row) {
      expected.insert(-(row % 3 + 1) * (column % 4) * test.k);
      const int per_lane = test.side * test.side / lanes;
      const int32_t bits =
          out[(row / per_lane * test.side + column) * kLaneBytes / 4 + row % per_lane];
      actual.insert(test.a_format != nullptr ? kFloat.decode(bits) : bits);
    }
    ASSERT_EQ(actual, expected) << "column " << column;
  }
}

TEST(MatrixCores, MfmaMultipliesEachChipsTypes) {
  const Multiply tests[] = {
      {"gfx90a", "<4 x half>", "<16 x float>", "mfma.f32.32x32x8f16", 32, 8, &kHalf},
      {"gfx90a", "i32", "<4 x i32>", "mfma.i32.16x16x16i8", 16, 16, nullptr},
      {"gfx942", "<2 x float>", "<4 x float>", "mfma.f32.16x16x8.xf32", 16, 8, &kFloat},
      {"gfx942", "i64", "<4 x float>", "mfma.f32.16x16x32.fp8.bf8", 16, 32, &kE4m3Fnuz, &kE5m2Fnuz},
      {"gfx950", "i64", "<4 x float>", "mfma.f32.16x16x32.bf8.fp8", 16, 32, &kE5m2, &kE4m3},
      {"gfx950", "<8 x bfloat>", "<16 x float>", "mfma.f32.32x32x16.bf16", 32, 16, &kBfloat},
      {"gfx950", "<4 x i32>", "<4 x i32>", "mfma.i32.16x16x64.i8", 16, 64, nullptr},
  };
  for (const Multiply& test : tests) check_multiply(test, kMfmaArguments);
}

TEST(MatrixCores, WmmaMultipliesEachChipsTypes) {
  const char* plain = "($0 %a, $0 %b, $1 zeroinitializer)";
  const char* with_modifiers = "(i1 0, $0 %a, i1 0, $0 %b, i16 0, $1 zeroinitializer, i1 0, i1 0)";
  const char* floats = "<8 x float>";
  check_multiply({"gfx1151", "<16 x half>", floats, "wmma.f32.16x16x16.f16", 16, 16, &kHalf},
                 plain);
  check_multiply({"gfx1201", "<8 x i16>", floats, "wmma.f32.16x16x16.bf16", 16, 16, &kBfloat},
                 plain);
  check_multiply({"gfx1201", "<2 x i32>", "<8 x i32>", "wmma.i32.16x16x16.iu8", 16, 16, nullptr},
                 "(i1 0, $0 %a, i1 1, $0 %b, $1 zeroinitializer, i1 0)");
  check_multiply({"gfx1250", "<16 x half>", floats, "wmma.f32.16x16x32.f16", 16, 32, &kHalf},
                 with_modifiers);
  check_multiply({"gfx1250", "<2 x float>", floats, "wmma.f32.16x16x4.f32", 16, 4, &kFloat},
                 with_modifiers);
  check_multiply({"gfx1250", "<8 x i32>", floats, "wmma.f32.16x16x64.fp8.fp8", 16, 64, &kE4m3},
                 "($0 %a, $0 %b, i16 0, $1 zeroinitializer, i1 0, i1 0)");
  check_multiply({"gfx1250", "<8 x i32>", "<8 x i32>", "wmma.i32.16x16x64.iu8", 16, 64, nullptr},
                 "(i1 1, $0 %a, i1 1, $0 %b, $1 zeroinitializer, i1 0, i1 0, i1 0)");
}

TEST(MatrixCores, Gfx11NeedsTheSameOperandsInBothHalvesOfAWave) {
  const char* body = R"(
    %a = insertelement <4 x i32> zeroinitializer, i32 %tid, i32 0
    %d = call <8 x i32> @llvm.amdgcn.wmma.i32.16x16x16.iu8(i1 1, <4 x i32> %a,
        i1 1, <4 x i32> zeroinitializer, <8 x i32> zeroinitializer, i1 0))";
  EXPECT_TRUE(reports(Machine("gfx1100").run(body), {"invalid operand", "threads 0, 16"}));
  EXPECT_TRUE(reports(Machine("gfx1201").run(body), {"gfx1201 does not have", "these sizes"}));
  EXPECT_TRUE(reports(Machine("gfx942").run(body), {"gfx942 does not have"}));
}

}  // namespace
}  // namespace kiln::sim
