// What kiln_kernels.py calls. Each function gives null, or the text of an error, which lasts until
// the next call. Arrays are dense.
#include <kiln/kernels.h>
#include <kiln/kiln.h>

#include <map>
#include <numbers>

#include "edits.h"
#include "error_text.h"
#include "pointer_matmul.h"

namespace kernels = kiln::kernels;
namespace tl = kiln::lang;
using kiln::BFloat16;
using kiln::Stream;
using kiln::bench::error_text;
using tl::Tile;

namespace {

// Takes the bias and its length. GELU is in its tanh form, as cuBLAS fuses it.
Tile bias_and_gelu(const kernels::ProductBlock& block) {
  const Tile bias =
      tl::load(block.extras[0] + block.columns, {.mask = block.columns < block.extras[1]});
  const Tile x = block.sum + bias;
  const double root = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Tile half = 0.5 * x;
  return half * kiln::libdevice::fast_tanhf(x * (root + root * 0.044715 * x * x)) + half;
}

// Takes the cap.
Tile soft_cap(const Tile& score, const kernels::ScorePlace& place) {
  return place.extras[0] * kiln::libdevice::fast_tanhf(score * (1 / place.extras[0]));
}

// By batch, head, position and feature.
template <class Array, class T>
kernels::Heads<Array> heads(T* data, const kernels::AttentionShape& shape) {
  const int64_t head = int64_t{shape.queries} * shape.features;
  return {data, shape.heads * head, head, shape.features};
}

const kernels::Attention& plain_attention() {
  static const auto* const attention = new kernels::Attention();
  return *attention;
}

// The kernel that `Make` gives for the edit of that name.
template <auto Make>
const auto& edited(const std::string& name, int schedule_rank) {
  using kiln::bench::Edit, kiln::bench::kEditNames;
  using ByName = std::map<std::string, decltype(Make(Edit::none, 0))>;
  static auto* const by_rank = new std::map<int, ByName>();
  ByName& made = (*by_rank)[schedule_rank];
  for (size_t index = made.size(); index < kEditNames.size(); ++index) {
    made.emplace(kEditNames[index], Make(static_cast<Edit>(index), schedule_rank));
  }
  return made.at(name);
}

}  // namespace

extern "C" {

// Adopts a CUstream of this thread's CUDA context. The other functions take what it leaves in
// `stream`, which lives as long as the process because the context's owner decides when that ends.
KILN_API const char* kiln_bench_adopt(void* cuda_stream, const Stream** stream) {
  const absl::StatusOr<kiln::Device> device = kiln::Device::adopt_cuda_context();
  if (device.ok()) *stream = new Stream(device->adopt_stream(cuda_stream));
  return error_text(device.status());
}

KILN_API const char* kiln_bench_add(const Stream* stream, const BFloat16* x, const BFloat16* y,
                                    BFloat16* out, int64_t count) {
  return error_text(kernels::add(*stream, x, y, out, count));
}

KILN_API const char* kiln_bench_softmax(const Stream* stream, const BFloat16* x, BFloat16* out,
                                        int rows, int columns) {
  return error_text(kernels::softmax(*stream, x, out, rows, columns));
}

KILN_API const char* kiln_bench_rms_norm(const Stream* stream, const BFloat16* x,
                                         const BFloat16* weight, BFloat16* out, int rows,
                                         int columns) {
  return error_text(kernels::rms_norm(*stream, x, weight, out, rows, columns));
}

KILN_API const char* kiln_bench_cross_entropy(const Stream* stream, const BFloat16* logits,
                                              const int64_t* targets, float* loss, int rows,
                                              int columns) {
  return error_text(kernels::cross_entropy(*stream, logits, targets, loss, {}, rows, columns));
}

KILN_API const char* kiln_bench_matmul(const Stream* stream, const void* a, const void* b,
                                       BFloat16* c, int m, int n, int k, bool a_transposed,
                                       bool b_transposed, bool is_float8, bool fast_accumulation) {
  const kiln::DType dtype = is_float8 ? tl::float8e4nv : tl::bfloat16;
  return error_text(kernels::matmul(*stream, {{a, dtype}, a_transposed ? m : k, a_transposed},
                                    {{b, dtype}, b_transposed ? k : n, b_transposed}, {c, n}, m, n,
                                    k, {.fast_accumulation = fast_accumulation}));
}

// b is transposed. Without `starts` this is a batch, and with scales a and b hold 8-bit floats.
KILN_API const char* kiln_bench_stacked_matmul(const Stream* stream, const void* a, const void* b,
                                               BFloat16* c, const int32_t* starts,
                                               const float* a_scales, const float* b_scales,
                                               int count, int m, int n, int k) {
  const kiln::DType dtype = a_scales ? tl::float8e4nv : tl::bfloat16;
  const kernels::Matrix<kernels::Input> left{{a, dtype}, k, false, int64_t{m} * k};
  const kernels::Matrix<kernels::Input> right{{b, dtype}, k, true, int64_t{n} * k};
  const kernels::Matrix<kernels::Output> result{c, n, false, int64_t{m} * n};
  const kernels::MatmulOptions options{.scales = {a_scales, b_scales}};
  if (starts)
    return error_text(
        kernels::grouped_matmul(*stream, left, right, result, starts, count, m, n, k, options));
  if (count == 1)
    return error_text(kernels::matmul(*stream, left, right, result, m, n, k, options));
  return error_text(kernels::batched_matmul(*stream, left, right, result, count, m, n, k, options));
}

KILN_API const char* kiln_bench_edited_matmul(const Stream* stream, const char* edit,
                                              int schedule_rank, const BFloat16* a,
                                              const BFloat16* b, BFloat16* c, const int* order,
                                              int size) {
  const int blocks = kiln::cdiv(size, kiln::bench::kEditedBlock);
  return error_text(edited<kiln::bench::edited_matmul>(edit, schedule_rank)
                        .launch(*stream, {blocks, blocks}, a, b, c, order, size, size, size));
}

KILN_API const char* kiln_bench_edited_attention(const Stream* stream, const char* edit,
                                                 int schedule_rank, const BFloat16* q,
                                                 const BFloat16* k, const BFloat16* v,
                                                 BFloat16* out, const int* order, int heads,
                                                 int length) {
  const int blocks = kiln::cdiv(length, kiln::bench::kEditedBlock);
  return error_text(edited<kiln::bench::edited_attention>(edit, schedule_rank)
                        .launch(*stream, {blocks, heads}, q, k, v, out, order, length));
}

KILN_API const char* kiln_bench_fused_matmul(const Stream* stream, const BFloat16* a,
                                             const BFloat16* b, const BFloat16* bias, BFloat16* c,
                                             int m, int n, int k) {
  static const auto* const matmul =
      new kernels::Matmul(bias_and_gelu, {{tl::bfloat16, true, true}, {tl::int32}});
  return error_text((*matmul)(*stream, {a, k}, {b, k, true}, {c, n}, m, n, k, {bias, n}));
}

// Both arrays are on the host.
KILN_API const char* kiln_bench_pack_weights(const uint8_t* weights, int32_t* words,
                                             int64_t count) {
  const absl::StatusOr<std::vector<int32_t>> packed =
      kernels::pack_weights({weights, weights + count});
  if (packed.ok()) std::ranges::copy(*packed, words);
  return error_text(packed.status());
}

KILN_API const char* kiln_bench_quantized_matmul(const Stream* stream, const BFloat16* a,
                                                 const int32_t* words, const BFloat16* scales,
                                                 BFloat16* c, int m, int n, int k) {
  return error_text(
      kernels::matmul(*stream, {a, k}, kernels::QuantizedMatrix{words, scales}, {c, n}, m, n, k));
}

KILN_API const char* kiln_bench_pointer_matmul(const Stream* stream, const BFloat16* a,
                                               const BFloat16* b, BFloat16* c, int m, int n, int k,
                                               const kiln::bench::Tiling* tiling) {
  return error_text(kiln::bench::pointer_matmul(*stream, a, b, c, m, n, k, *tiling));
}

KILN_API const char* kiln_bench_attention(const Stream* stream,
                                          const kernels::AttentionShape* shape, const BFloat16* q,
                                          const BFloat16* k, const BFloat16* v, BFloat16* out,
                                          float* log_sums, bool causal) {
  const auto in = [&](const BFloat16* data) { return heads<kernels::Input>(data, *shape); };
  return error_text(plain_attention().forward(*stream, *shape, in(q), in(k), in(v),
                                              heads<kernels::Output>(out, *shape), log_sums,
                                              {.causal = causal}));
}

KILN_API const char* kiln_bench_capped_attention(const Stream* stream,
                                                 const kernels::AttentionShape* shape,
                                                 const BFloat16* q, const BFloat16* k,
                                                 const BFloat16* v, BFloat16* out, float cap,
                                                 int window) {
  static const auto* const attention =
      new kernels::Attention({.score = soft_cap, .extra_types = {{tl::float32}}});
  const auto in = [&](const BFloat16* data) { return heads<kernels::Input>(data, *shape); };
  return error_text(attention->forward(*stream, *shape, in(q), in(k), in(v),
                                       heads<kernels::Output>(out, *shape), nullptr,
                                       {.causal = true, .window = window}, {cap}));
}

// `gradients` gets those of q, k and v, one after another.
KILN_API const char* kiln_bench_attention_backward(const Stream* stream,
                                                   const kernels::AttentionShape* shape,
                                                   const BFloat16* q, const BFloat16* k,
                                                   const BFloat16* v, const BFloat16* out,
                                                   const float* log_sums, const BFloat16* given,
                                                   BFloat16* gradients, bool causal) {
  const auto in = [&](const BFloat16* data) { return heads<kernels::Input>(data, *shape); };
  const auto part = [&](int index) {
    return heads<kernels::Output>(gradients + index * shape->batch * in(q).batch_stride, *shape);
  };
  return error_text(plain_attention().backward(*stream, *shape, in(q), in(k), in(v), in(out),
                                               log_sums, {in(given), part(0), part(1), part(2)},
                                               {.causal = causal}));
}

// The caches are by page, position, head and feature.
KILN_API const char* kiln_bench_paged_decode(const Stream* stream,
                                             const kernels::DecodeShape* shape, const BFloat16* q,
                                             const BFloat16* k, const BFloat16* v,
                                             const int32_t* table, const int32_t* lengths,
                                             BFloat16* out, int pages_in_all, int page_size,
                                             int pages_each) {
  const int64_t position = int64_t{shape->key_heads} * shape->features;
  const auto pages = [&](const BFloat16* data) {
    return kernels::Heads<kernels::Input>{data, page_size * position, shape->features, position};
  };
  const kernels::PagedCache cache{pages(k), pages(v),   pages_in_all, page_size,
                                  table,    pages_each, lengths};
  return error_text(kernels::paged_decode(*stream, *shape, q, cache, out));
}

}  // extern "C"
