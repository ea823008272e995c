// The `compile_ptx` and `compile` suites. Each kernel is the twin of one that latency.py has Triton
// compile.
#include <kiln/kiln.h>

#include <limits>
#include <map>
#include <string>

#include "error_text.h"
#include "pointer_matmul.h"

namespace kiln::bench {
namespace {

namespace tl = kiln::lang;
using tl::all;
using tl::none;
using tl::Tile;
using Input = tl::Ptr<const BFloat16>;
using Output = tl::Ptr<BFloat16>;
using Compiled = absl::StatusOr<CompiledKernel>;

constexpr int kSize = 4096;
constexpr float kLowest = -std::numeric_limits<float>::infinity();

Compiled add(const char* target) {
  const auto body = [](Input x, Input y, Output out, tl::I32 count) {
    Tile at = tl::program_id(0) * 1024 + tl::arange(0, 1024);
    Tile inside = at < count;
    Tile sum = tl::load(x + at, {.mask = inside}) + tl::load(y + at, {.mask = inside});
    tl::store(out + at, sum, {.mask = inside});
  };
  return kernel("add", body).compile(target, nullptr, nullptr, nullptr, kSize);
}

Compiled softmax(const char* target) {
  const auto body = [](Input x, Output out, tl::I32 width) {
    Tile columns = tl::arange(0, kSize);
    Tile at = tl::program_id(0).to(tl::int64) * width + columns;
    Tile row = tl::load(x + at, {.mask = columns < width, .other = kLowest}).to(tl::float32);
    Tile weights = tl::exp(row - tl::max(row));
    tl::store(out + at, weights / tl::sum(weights), {.mask = columns < width});
  };
  return kernel("softmax", body).compile(target, nullptr, nullptr, kSize);
}

Compiled matmul_pointers(const char* target) {
  return compile_pointer_matmul(target, kSize, {128, 256, 64, 8, 3});
}

Compiled matmul_descriptors(const char* target) {
  const auto body = [](Input a, Input b, Output c, tl::I32 m, tl::I32 n, tl::I32 k) {
    const auto left = tl::make_tensor_descriptor(a, {m, k}, {k, 1}, {128, 64});
    const auto right = tl::make_tensor_descriptor(b, {n, k}, {k, 1}, {128, 64});
    const auto out = tl::make_tensor_descriptor(c, {m, n}, {n, 1}, {128, 128});
    Tile down = tl::cdiv(m, 128);
    Tile across = tl::cdiv(n, 128);
    for (Tile tile : tl::range(tl::program_id(0), down * across, tl::num_programs(0))) {
      const auto [row, column] = tl::swizzle2d(tile / across, tile % across, down, across, 8);
      Tile total = tl::zeros({128, 128}, tl::float32);
      for (Tile at : tl::range(0, k, 64)) {
        total = tl::dot(left.load({row * 128, at}), tl::trans(right.load({column * 128, at})),
                        {.acc = total});
      }
      out.store({row * 128, column * 128}, total);
    }
  };
  return kernel("matmul", body).compile(target, nullptr, nullptr, nullptr, kSize, kSize, kSize);
}

Compiled causal_attention(const char* target) {
  constexpr int kHead = 128;
  constexpr int kQueries = 128;
  constexpr int kKeys = 64;
  const auto body = [&](Input q, Input k, Input v, Output out, tl::I32 tokens, tl::I32 length,
                        tl::F32 scale) {
    const auto blocks = [&](const Tile& base, int rows) {
      return tl::make_tensor_descriptor(base, {tokens, kHead}, {kHead, 1}, {rows, kHead});
    };
    Tile first = (tl::num_programs(0) - 1 - tl::program_id(0)) * kQueries;
    Tile start = tl::program_id(1) * length;
    Tile queries = blocks(q, kQueries).load({start + first, 0});
    Tile rows = (first + tl::arange(0, kQueries))(all, none);
    Tile sums = tl::zeros({kQueries, kHead}, tl::float32);
    Tile total = tl::zeros({kQueries}, tl::float32);
    Tile top = total + kLowest;
    for (const bool on_diagonal : {false, true}) {
      for (Tile at :
           on_diagonal ? tl::range(first, first + kQueries, kKeys) : tl::range(0, first, kKeys)) {
        Tile scores = tl::dot(queries, tl::trans(blocks(k, kKeys).load({start + at, 0})));
        if (on_diagonal) scores = tl::where(rows >= at + tl::arange(0, kKeys), scores, -1e9);
        Tile new_top = tl::maximum(top, tl::max(scores, {.axis = 1}) * scale);
        Tile weights = tl::exp2(scores * scale - new_top(all, none));
        Tile decay = tl::exp2(top - new_top);
        total = total * decay + tl::sum(weights, {.axis = 1});
        top = new_top;
        sums = tl::dot(weights.to(tl::bfloat16), blocks(v, kKeys).load({start + at, 0}),
                       {.acc = sums * decay(all, none)});
      }
    }
    blocks(out, kQueries).store({start + first, 0}, sums / total(all, none));
  };
  return kernel("attention", {.num_warps = 8}, body)
      .compile(target, nullptr, nullptr, nullptr, nullptr, kSize, kSize, 1.0F);
}

absl::Status compile(const std::string& name, const char* target, bool assembles) {
  static const std::map<std::string, Compiled (*)(const char*)> kKernels = {
      {"add", add},
      {"softmax", softmax},
      {"matmul_pointers", matmul_pointers},
      {"matmul_descriptors", matmul_descriptors},
      {"causal_attention", causal_attention}};
  if (!kKernels.contains(name)) return absl::NotFoundError("there is no kernel " + name);
  const Compiled compiled = kKernels.at(name)(target);
  return compiled.ok() && assembles ? compiled->assemble().status() : compiled.status();
}

}  // namespace
}  // namespace kiln::bench

// Traces and compiles. Kernel::compile uses no cache.
extern "C" KILN_API const char* kiln_bench_compile(const char* name, const char* target,
                                                   bool assembles) {
  return kiln::bench::error_text(kiln::bench::compile(name, target, assembles));
}
