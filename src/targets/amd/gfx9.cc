// CDNA 2, 3 and 4: waves of 64 lanes that multiply with MFMA.
#include "targets/amd/architecture.h"

namespace kiln::targets::amd {
namespace {

using enum DType;

constexpr const char* kMfma = "bac000";
// 32-bit data, which a resource needs although these accesses ignore the format.
constexpr uint32_t kBufferFlags = 0x27000;

Architecture make_cdna(const char* chip, std::vector<MatrixRow> rows) {
  rows.push_back({"mfma.f32.16x16x16f16", float16, float16, 16, kMfma});
  rows.push_back({"mfma.f32.16x16x16bf16.1k", bfloat16, bfloat16, 16, kMfma});
  rows.push_back({"mfma.f32.16x16x4f32", float32, float32, 4, kMfma});
  rows.push_back({"mfma.f64.16x16x4f64", float64, float64, 4, kMfma});
  return {.chips = {chip},
          .wave_size = 64,
          .registers_per_thread = 512,
          .banks = {.wide_read_lanes = {{1, 2, 20}}},
          // The CDNA 2 white paper's operations a clock. Special functions run at a quarter rate.
          .model = {512, 64, 16},
          .matrix_cores = {std::move(rows), "n0 n1 | m0 m1 m2 m3 n2 n3"},
          .buffer_flags = kBufferFlags};
}

Architecture make_cdna2() {
  Architecture cdna2 = make_cdna("gfx90a", {{"mfma.i32.16x16x16i8", int8, int8, 16, kMfma}});
  cdna2.nanoseconds_per_tick = 40;
  return cdna2;
}

Architecture make_cdna3() {
  Architecture cdna3 = make_cdna(
      "gfx942", {{"mfma.i32.16x16x32.i8", int8, int8, 32, kMfma},
                 {"mfma.f32.16x16x8.xf32", float32, float32, 8, kMfma, /*is_tf32=*/true}});
  cdna3.model.matrix_multiply_adds = 1024;  // the CDNA 3 white paper
  cdna3.float8 = {float8e4b8, float8e5b16};
  add_float8_rows(cdna3.matrix_cores, *cdna3.float8, "mfma.f32.16x16x32", 32, kMfma);
  return cdna3;
}

Architecture make_cdna4() {
  Architecture cdna4 =
      make_cdna("gfx950", {{"mfma.f32.16x16x32.f16", float16, float16, 32, kMfma},
                           {"mfma.f32.16x16x32.bf16", bfloat16, bfloat16, 32, kMfma},
                           {"mfma.i32.16x16x64.i8", int8, int8, 64, kMfma}});
  // The CDNA 4 white paper, which also doubles special functions and the bandwidth of LDS.
  cdna4.model = {2048, 64, 32, 256};
  cdna4.float8 = {float8e4nv, float8e5};
  add_float8_rows(cdna4.matrix_cores, *cdna4.float8, "mfma.f32.16x16x32", 32, kMfma);
  cdna4.matrix_cores.scaled = {"mfma.scale.f32.16x16x128.f8f6f4", "bacgf0B0A",
                               /*spreads_scales=*/true};
  cdna4.lds_kibibytes = 160;
  cdna4.banks = {.count = 64, .wide_read_lanes = {{1, 2, 12, 20}}, .count_for_stores = 32};
  cdna4.swaps_lanes = true;
  cdna4.transposing_reads = {{"ds.read.tr16.b64", 2, 4, "l0 l1 | l2 l3 e0 e1 l4 l5"},
                             {"ds.read.tr8.b64", 1, 8, "l0 l1 l2 | l3 e0 e1 e2 l4 l5"}};
  cdna4.direct_copy = DirectCopy::packed;
  return cdna4;
}

}  // namespace

std::vector<Architecture> gfx9_architectures() {
  return {make_cdna2(), make_cdna3(), make_cdna4()};
}

}  // namespace kiln::targets::amd
