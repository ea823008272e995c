// mma.sync, ldmatrix, stmatrix and wgmma. The operands are laid out by the CuTe layouts that
// CUTLASS's traits and the PTX manual give, evaluated here as written there.
#include <absl/strings/str_cat.h>
#include <absl/strings/substitute.h>

#include "machine.h"
#include "sim/machine/floats.h"

namespace kiln::sim {
namespace {

// Maps an index to an offset. The first mode varies fastest.
struct Layout {
  std::vector<int> shape;
  std::vector<int> strides;

  int operator()(int index) const {
    int offset = 0;
    for (size_t mode = 0; mode < shape.size(); ++mode) {
      offset += index % shape[mode] * strides[mode];
      index /= shape[mode];
    }
    return offset;
  }
  int size() const {
    int product = 1;
    for (int extent : shape) product *= extent;
    return product;
  }
};

struct Type {
  int bytes;
  const FloatFormat* format;

  void write(uint8_t* place, int value) const {
    const uint64_t bits = format != nullptr ? format->encode(value) : value;
    std::memcpy(place, &bits, bytes);
  }
};

int a_at(int row, int k) { return (row * 5 + k * 3 + row * k) % 9 - 4; }
int b_at(int column, int k) { return (column * 3 + k * k + column / 7) % 7 - 3; }

int product_at(int row, int column, int depth) {
  int sum = 0;
  for (int k = 0; k < depth; ++k) sum += a_at(row, k) * b_at(column, k);
  return sum;
}

// Each thread's values, in 32 bytes, for a layout from (thread, value) to a column-major offset.
template <class Function>
std::vector<uint8_t> spread(const Layout& layout, int threads, int rows, const Type& type,
                            Function value_at) {
  std::vector<uint8_t> bytes(32 * threads);
  for (int index = 0; index < layout.size(); ++index) {
    const int offset = layout(index);
    type.write(&bytes[32 * (index % threads) + index / threads * type.bytes],
               value_at(offset % rows, offset / rows));
  }
  return bytes;
}

std::vector<uint8_t> bytes_of(std::span<uint8_t> data) { return {data.begin(), data.end()}; }

// Runs `text` with $0, $1 and $2 pointing at the thread's 32 bytes of each buffer.
std::string with_registers(const std::string& text) {
  std::string body;
  for (int index = 0; index < 3; ++index) {
    absl::SubstituteAndAppend(
        &body, "%own$0 = getelementptr [32 x i8], ptr addrspace(1) %p$0, i32 %tid\n", index);
  }
  return body + ptx("{ .reg .b32 a<4>, b<4>, d<8>; .reg .f64 x, y, z<2>; " + text + " }", "l,l,l,r",
                    "ptr addrspace(1) %own0, ptr addrspace(1) %own1, ptr addrspace(1) %own2, "
                    "i32 %smem");
}

TEST(Mma, MultipliesInCutlassLayouts) {
  struct Case {
    const char* suffix;
    Type operand;
    const FloatFormat* result;
    Layout a;
    Layout b;
  };
  const Layout a8{{4, 8, 4, 2, 2}, {64, 1, 16, 8, 256}};
  const Layout b8{{4, 8, 4, 2}, {32, 1, 8, 128}};
  const Layout a16{{4, 8, 2, 2, 2}, {32, 1, 16, 8, 128}};
  const Layout b16{{4, 8, 2, 2}, {16, 1, 8, 64}};
  const Case cases[] = {
      {"m16n8k16.row.col.f32.f16.f16.f32", {2, &kHalf}, &kFloat, a16, b16},
      {"m16n8k16.row.col.f32.bf16.bf16.f32", {2, &kBfloat}, &kFloat, a16, b16},
      {"m16n8k32.row.col.s32.s8.s8.s32", {1, nullptr}, nullptr, a8, b8},
      {"m16n8k32.row.col.f32.e4m3.e4m3.f32", {1, &kE4m3}, &kFloat, a8, b8},
      {"m16n8k8.row.col.f32.tf32.tf32.f32",
       {4, &kFloat},
       &kFloat,
       {{4, 8, 2, 2}, {16, 1, 8, 64}},
       {{4, 8, 2}, {8, 1, 32}}},
  };
  for (const auto& [suffix, operand, result, a, b] : cases) {
    Machine machine("sm89");
    machine.buffer(spread(a, 32, 16, operand, a_at));
    machine.buffer(spread(b, 32, 8, operand, b_at));
    const auto d = machine.zeros<uint8_t>(32 * 32);
    ASSERT_TRUE(succeeds(machine.run(with_registers(absl::StrCat(
        "ld.global.v4.b32 {a0,a1,a2,a3}, [$0]; ld.global.v2.b32 {b0,b1}, [$1]; mma.sync.aligned.",
        suffix, " {d0,d1,d2,d3}, {a0,a1,a2,a3}, {b0,b1}, {0,0,0,0};",
        "st.global.v4.b32 [$2], {d0,d1,d2,d3};")))));
    const auto expected = [depth = a.size() / 16](int row, int column) {
      return product_at(row, column, depth);
    };
    EXPECT_EQ(bytes_of(d), spread({{4, 8, 2, 2}, {32, 1, 16, 8}}, 32, 16, {4, result}, expected))
        << suffix;
  }
}

TEST(Mma, AddsAProductOfDoubles) {
  Machine machine("sm80");
  const Layout operand{{4, 8}, {8, 1}};
  machine.buffer(spread(operand, 32, 8, {8, &kDouble}, a_at));
  machine.buffer(spread(operand, 32, 8, {8, &kDouble}, b_at));
  const auto d = machine.zeros<uint8_t>(32 * 32);
  ASSERT_TRUE(succeeds(machine.run(
      with_registers("ld.global.f64 x, [$0]; ld.global.f64 y, [$1]; mov.f64 z0, 0d3FF0000000000000;"
                     "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {z0,z1}, {x}, {y}, {z0,z0};"
                     "st.global.v2.f64 [$2], {z0,z1};"))));
  EXPECT_EQ(bytes_of(d),
            spread({{4, 8, 2}, {16, 1, 8}}, 32, 8, {8, &kDouble},
                   [](int row, int column) { return product_at(row, column, 4) + 1; }));
}

TEST(MatrixMoves, LoadAndStoreRowsOrColumns) {
  // Shared memory holds 0, 1, 2, ... in rows of 8, of which each lane stores and addresses one.
  const std::string body = absl::StrCat(
      R"(
    %from = getelementptr <8 x i16>, ptr addrspace(1) %p0, i32 %tid
    %row = getelementptr <8 x i16>, ptr addrspace(3) @shared, i32 %tid
    %to = getelementptr <8 x i16>, ptr addrspace(1) %p1, i32 %tid)",
      ptx("{ .reg .b32 r<4>; ld.global.v4.b32 {r0,r1,r2,r3}, [$0];"
          "st.shared.v4.b32 [$1], {r0,r1,r2,r3}; bar.warp.sync -1;"
          "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {r0,r1,r2,r3}, [$1];"
          "st.global.v4.b32 [$2], {r0,r1,r2,r3}; }",
          "l,r,l", "ptr addrspace(1) %from, ptr addrspace(3) %row, ptr addrspace(1) %to"));
  Machine machine;
  machine.buffer(counting<int16_t>(256));
  const auto out = machine.zeros<int16_t>(256);
  const auto lane_six = [&] { return std::vector<int>(out.begin() + 48, out.begin() + 52); };
  ASSERT_TRUE(succeeds(machine.run(body)));
  EXPECT_EQ(lane_six(), (std::vector{12, 13, 76, 77}));  // row 1, columns 4 and 5
  ASSERT_TRUE(succeeds(machine.run(replaced(body, "x4.shared", "x4.trans.shared"))));
  EXPECT_EQ(lane_six(), (std::vector{33, 41, 97, 105}));
  ASSERT_TRUE(succeeds(
      machine.run(replaced(body, "st.shared.v4.b32", "stmatrix.sync.aligned.m8n8.x4.shared.b16"))));
  EXPECT_EQ(lane_six(), (std::vector{48, 49, 50, 51}));
  EXPECT_TRUE(machine.statistics().bank_conflicts.empty());
}

// A canonical layout from the table in section 9.7.15.5.1.2.1.3, in elements, with its descriptor.
struct SharedLayout {
  SharedLayout(const Type& type, int rows, int swizzle_bytes, bool k_major) {
    const int t = 16 / type.bytes;
    const int width = std::max(swizzle_bytes / 16, 1);
    const int leading = 128 * width / type.bytes;
    const int stride = 1024 * (swizzle_bytes == 32 ? 1 : 2) / type.bytes;
    if (k_major) {
      layout = {{8, rows / 8, t, 2}, {width * t, stride, 1, width == 1 ? leading : t}};
    } else if (width == 1) {
      layout = {{t, rows / t, 8, 2}, {1, stride, t, leading}};
    } else {
      layout = {{t, width, std::max(rows / t / width, 1), 8, 2},
                {1, t, leading, width * t, stride}};
    }
    const uint64_t mode = swizzle_bytes == 0 ? 0 : 8 - std::countr_zero<unsigned>(swizzle_bytes);
    descriptor = uint64_t(leading * type.bytes / 16) << 16 |
                 uint64_t(stride * type.bytes / 16) << 32 | mode << 62;
    swizzle_mask = (width - 1) << 4;
  }

  void fill(uint8_t* memory, const Type& type, int (*value_at)(int, int)) const {
    const int rows = layout.size() / (32 / type.bytes);
    for (int index = 0; index < layout.size(); ++index) {
      const int offset = layout(index) * type.bytes;
      type.write(memory + (offset ^ (offset >> 3 & swizzle_mask)),
                 value_at(index % rows, index / rows));
    }
  }

  Layout layout;
  uint64_t descriptor;
  int swizzle_mask;
};

struct WgmmaCase {
  const char* suffix;
  Type operand;
  const FloatFormat* result;
  Layout a_in_registers;
  const char* scales;
};

void check_wgmma(const WgmmaCase& form, int swizzle_bytes, bool k_major, bool from_registers) {
  constexpr int kOperandBytes = 16384;
  Machine machine;
  machine.buffer(spread(form.a_in_registers, 128, 64, form.operand, a_at));
  const auto image = machine.zeros<uint8_t>(2 * kOperandBytes);
  const auto d = machine.zeros<uint8_t>(128 * 32);
  const SharedLayout a(form.operand, 64, swizzle_bytes, k_major);
  const SharedLayout b(form.operand, 16, swizzle_bytes, k_major);
  a.fill(image.data(), form.operand, a_at);
  b.fill(image.data() + kOperandBytes, form.operand, b_at);

  constexpr uint64_t kSharedBase = 1024;
  const std::string transposition = form.operand.bytes != 2 ? "" : k_major ? ", 0" : ", 1";
  const std::string body = absl::StrCat(
      R"(%first = icmp eq i32 %tid, 0
         %bytes = select i1 %first, i32 32768, i32 0
         call void @llvm.memcpy.p3.p1.i32(ptr addrspace(3) @shared, ptr addrspace(1) %p1,
             i32 %bytes, i1 false)
      )",
      with_registers(absl::StrCat(
          "fence.proxy.async; bar.sync 0; ld.global.v4.b32 {a0,a1,a2,a3}, [$0];"
          "wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.",
          form.suffix, " {d0,d1,d2,d3,d4,d5,d6,d7}, ",
          from_registers ? "{a0,a1,a2,a3}" : absl::StrCat(a.descriptor + kSharedBase / 16), ", ",
          b.descriptor + (kSharedBase + kOperandBytes) / 16, ", 0", form.scales,
          from_registers ? "" : transposition, transposition,
          "; wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
          "st.global.v4.b32 [$2], {d0,d1,d2,d3}; st.global.v4.b32 [$2+16], {d4,d5,d6,d7};")));
  SCOPED_TRACE(body);
  ASSERT_TRUE(succeeds(machine.run(body, {.threads = 128, .shared_bytes = 2 * kOperandBytes})));
  const auto expected = [&](int row, int column) {
    return product_at(row, column, 32 / form.operand.bytes);
  };
  const Layout accumulator{{4, 8, 4, 2, 2, 2}, {128, 1, 16, 64, 8, 512}};
  EXPECT_TRUE(bytes_of(d) == spread(accumulator, 128, 64, {4, form.result}, expected));
}

TEST(Wgmma, ReadsEveryCanonicalLayout) {
  const Layout a8{{4, 8, 4, 4, 2, 2}, {256, 1, 16, 64, 8, 1024}};
  const Layout a16{{4, 8, 4, 2, 2, 2}, {128, 1, 16, 64, 8, 512}};
  const Layout a32{{4, 8, 4, 2, 2}, {64, 1, 16, 8, 256}};
  const WgmmaCase forms[] = {
      {"m64n16k16.f32.f16.f16", {2, &kHalf}, &kFloat, a16, ", 1, 1"},
      {"m64n16k16.f32.bf16.bf16", {2, &kBfloat}, &kFloat, a16, ", 1, 1"},
      {"m64n16k8.f32.tf32.tf32", {4, &kFloat}, &kFloat, a32, ", -1, -1"},
      {"m64n16k32.f32.e5m2.e5m2", {1, &kE5m2}, &kFloat, a8, ", 1, 1"},
      {"m64n16k32.s32.s8.s8", {1, nullptr}, nullptr, a8, ""},
  };
  for (const WgmmaCase& form : forms) {
    for (int swizzle_bytes : {0, 32, 64, 128}) {
      for (bool from_registers : {false, true}) {
        check_wgmma(form, swizzle_bytes, /*k_major=*/true, from_registers);
        if (form.operand.bytes == 2) check_wgmma(form, swizzle_bytes, false, from_registers);
      }
    }
  }
}

TEST(Wgmma, NeedsAWholeWarpgroup) {
  EXPECT_TRUE(reports(Machine().run(ptx("wgmma.fence.sync.aligned;"), {.threads = 64}),
                      {"divergence", "whole warpgroup"}));
}

}  // namespace
}  // namespace kiln::sim
