// Compiles the library's kernels for the sizes of real models, on the device that its argument
// names. Nothing runs, so no array needs to exist. With KILN_DUMP, this shows the code that a chip
// gets.
#include <kiln/kernels.h>
#include <kiln/kiln.h>
#include <kiln/warm_up.h>

#include <bit>
#include <iostream>

namespace {

namespace kernels = kiln::kernels;
namespace tl = kiln::lang;
using kernels::Heads, kernels::Input, kernels::Output;
using kiln::DType;
using kiln::Stream;

constexpr int kMultiprocessors = 132;

// An address that is far from all earlier ones.
Output array(DType dtype = tl::bfloat16) {
  static uintptr_t address = 0;
  address += uintptr_t{1} << 36;
  return {std::bit_cast<void*>(address), dtype};
}
int32_t* integers() { return static_cast<int32_t*>(array().address); }
float* floats() { return static_cast<float*>(array().address); }

absl::Status multiply(const Stream& stream) {
  constexpr int kSize = 4096;
  constexpr int64_t kSquare = int64_t{kSize} * kSize;
  absl::Status status;
  const auto square = [&](DType dtype, int m, int size, bool b_transposed,
                          const kernels::MatmulOptions& options = {}) {
    status.Update(kernels::matmul(stream, {array(dtype), size}, {array(dtype), size, b_transposed},
                                  {array(), size}, m, size, size, options));
  };
  for (const int m : {1, 4, 16, kSize}) square(tl::bfloat16, m, kSize, true);
  square(tl::bfloat16, kSize, kSize, false);
  square(tl::bfloat16, kSize - 1, kSize - 1, true);
  square(tl::bfloat16, 100, 333, false);
  for (const DType dtype : {tl::float8e4nv, tl::int8, tl::float32})
    square(dtype, kSize, kSize, true);
  square(tl::float8e4nv, kSize, kSize, true, {.scales = {floats(), floats()}});
  for (const int m : {1, 64}) {
    status.Update(kernels::matmul(stream, {array(), kSize},
                                  kernels::QuantizedMatrix{integers(), array()}, {array(), kSize},
                                  m, kSize, kSize));
  }
  const kernels::Matrix<Input> a{array(), kSize, false, kSquare}, b{array(), kSize, true, kSquare};
  const kernels::Matrix<Output> c{array(), kSize, false, kSquare};
  status.Update(kernels::batched_matmul(stream, a, b, c, 8, kSize, kSize, kSize));
  status.Update(kernels::grouped_matmul(stream, a, b, c, integers(), 8, kSize, kSize, kSize));
  return status;
}

template <class Array = Input>
Heads<Array> heads(int positions, int count, int features, DType dtype = tl::bfloat16) {
  return {array(dtype), int64_t{positions} * count * features, features, int64_t{count} * features};
}

absl::Status attend(const Stream& stream, int features, const kernels::AttentionOptions& options) {
  static const kernels::Attention attention;
  const kernels::AttentionShape shape{4, 32, 32, 4096, 4096, features};
  const auto in = [&] { return heads(shape.keys, shape.heads, features); };
  const auto out = [&] { return heads<Output>(shape.keys, shape.heads, features); };
  absl::Status status =
      attention.forward(stream, shape, in(), in(), in(), out(), floats(), options);
  status.Update(attention.backward(stream, shape, in(), in(), in(), in(), floats(),
                                   {in(), out(), out(), out()}, options));
  return status;
}

absl::Status use_cache(const Stream& stream, int page_size, DType dtype) {
  static const kernels::Attention attention;
  constexpr int kHeads = 32, kKeyHeads = 8, kFeatures = 128, kPages = 4096, kTokens = 2048;
  const kernels::DecodeShape shape{32, kHeads, kKeyHeads, kFeatures};
  const auto in = [&] { return heads(page_size, kKeyHeads, kFeatures, dtype); };
  const auto out = [&] { return heads<Output>(page_size, kKeyHeads, kFeatures, dtype); };
  const kernels::PagedCache cache{in(), in(), kPages, page_size, integers(), 128, integers()};
  absl::Status status = kernels::paged_decode(stream, shape, array(), cache, array());
  status.Update(attention.prefill(stream, {4, kHeads, kKeyHeads, kTokens, 0, kFeatures},
                                  heads(kTokens, kHeads, kFeatures), cache,
                                  heads<Output>(kTokens, kHeads, kFeatures),
                                  {.causal = true, .query_starts = integers()}));
  status.Update(kernels::rotate_and_append(stream, shape, array(),
                                           {floats(), kTokens, kFeatures / 2}, integers(),
                                           integers(), array(), {out(), out(), kPages, page_size}));
  return status;
}

absl::Status reduce_rows(const Stream& stream) {
  constexpr int kRows = 4096;
  absl::Status status;
  for (const int columns : {4096, 8192, 50257}) {
    status.Update(kernels::softmax(stream, array(), array(), kRows, columns));
    status.Update(kernels::layer_norm(stream, array(), array(), array(), array(), kRows, columns));
    status.Update(
        kernels::cross_entropy(stream, array(), integers(), floats(), array(), kRows, columns));
    status.Update(kernels::layer_norm_backward(
        stream, array(), array(), {array(), array(), array(), array()}, kRows, columns));
  }
  status.Update(
      kernels::gated_activation(stream, kernels::Activation::silu, array(), array(), 1, 14336));
  status.Update(kernels::sample(stream, array(), integers(), 1, 128256));
  status.Update(kernels::sample(stream, array(), integers(), 1, 128256,
                                {.temperature = 1, .top_k = 50, .top_p = 0.9}));
  return status;
}

absl::Status rehearse(const Stream& stream) {
  absl::Status status = multiply(stream);
  status.Update(attend(stream, 64, {}));
  status.Update(attend(stream, 96, {.causal = true, .window = 1024}));
  status.Update(attend(stream, 128, {}));
  status.Update(attend(stream, 128, {.causal = true}));
  status.Update(attend(stream, 256, {.causal = true}));
  status.Update(attend(stream, 128,
                       {.causal = true,
                        .query_starts = integers(),
                        .key_starts = integers(),
                        .deterministic = true}));
  for (const int features : {64, 256}) {
    status.Update(attend(stream, features,
                         {.causal = true, .query_starts = integers(), .key_starts = integers()}));
  }
  status.Update(use_cache(stream, 16, tl::bfloat16));
  status.Update(use_cache(stream, 128, tl::bfloat16));
  status.Update(use_cache(stream, 128, tl::float8e4nv));
  status.Update(reduce_rows(stream));
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  const absl::StatusOr<kiln::Device> device =
      kiln::Device::open(argc > 1 ? argv[1] : "", {.resident_blocks = kMultiprocessors});
  const absl::StatusOr<int> variants =
      device.ok() ? kiln::warm_up([&] { return rehearse(*device); }) : device.status();
  if (!variants.ok()) std::cerr << variants.status() << "\n";
  return variants.ok() ? 0 : 1;
}
