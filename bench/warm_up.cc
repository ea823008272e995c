// Warms up for every step of a model of Llama 3.2 1B's shapes, and then runs all of those steps to
// show that none waits for the compiler. Give it an empty KILN_CACHE_DIR.
#include <kiln/kernels.h>
#include <kiln/warm_up.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>

#include "must.h"

namespace {

namespace kernels = kiln::kernels;
using kernels::Input, kernels::Output;
using kiln::BFloat16;
using llama::must;

constexpr int kLongestPrompt = 2048, kLargestBatch = 256;
constexpr int kWidth = 2048, kInnerWidth = 8192, kVocabulary = 128256;
constexpr int kHeads = 32, kKeyHeads = 8, kFeatures = 64;
constexpr int kPageSize = 128, kPages = kLongestPrompt / kPageSize;

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// One layer and the head, on arrays of zeros.
class Steps {
 public:
  void prefill(int length) const {
    start_layer(length);
    const auto by_token = [&]<class Data>(Data data) {
      return kernels::Heads<Data>{data, 0, kFeatures, kWidth};
    };
    must(attention_.prefill(device_, {1, kHeads, kKeyHeads, length, 0, kFeatures},
                            by_token(Input(queries_)), cache(), by_token(Output(out_)),
                            {.causal = true, .query_starts = indices_.data()}));
    end_layer(length);
  }

  void decode(int batch) const {
    start_layer(batch);
    must(kernels::paged_decode(device_, {batch, kHeads, kKeyHeads, kFeatures}, queries_, cache(),
                               out_));
    end_layer(batch);
    linear(batch, kVocabulary, kWidth, kernels::RmsNorm{weights_});
    must(kernels::sample(device_, out_, tokens_.data(), batch, kVocabulary, {}));
  }

  void wait() const { must(device_.synchronize()); }

 private:
  template <class T>
  kiln::Buffer<T> zeros(size_t count) const {
    return must(device_.upload(std::vector<T>(count)));
  }

  template <class Data>
  static kernels::Heads<Data> in_pages(Data data) {
    return {data, int64_t{kKeyHeads} * kPageSize * kFeatures, int64_t{kPageSize} * kFeatures,
            kFeatures};
  }

  kernels::PagedCache cache() const {
    return {in_pages(Input(keys_)),
            in_pages(Input(values_)),
            kPages,
            kPageSize,
            indices_.data(),
            kPages,
            indices_.data()};
  }

  void linear(int rows, int outputs, int inputs, const kernels::Prologue& prologue = {}) const {
    const int stride =
        std::holds_alternative<kernels::GatedActivation>(prologue) ? 2 * inputs : inputs;
    must(kernels::matmul(device_, {in_, stride}, {kernels::constant(weights_), inputs, true},
                         {out_, outputs}, rows, outputs, inputs, {.prologue = prologue}));
  }

  void start_layer(int rows) const {
    linear(rows, (kHeads + 2 * kKeyHeads) * kFeatures, kWidth, kernels::RmsNorm{weights_});
    must(kernels::rotate_and_append(
        device_, {rows, kHeads, kKeyHeads, kFeatures}, out_,
        {weights_, kLongestPrompt, kFeatures / 2}, indices_.data(), indices_.data(), queries_,
        {in_pages(Output(keys_)), in_pages(Output(values_)), kPages, kPageSize}));
  }

  void end_layer(int rows) const {
    linear(rows, kWidth, kWidth);
    linear(rows, 2 * kInnerWidth, kWidth, kernels::RmsNorm{weights_});
    linear(rows, kWidth, kInnerWidth, kernels::GatedActivation{kernels::Activation::silu});
  }

  static constexpr size_t kActivations = size_t{kLongestPrompt} * 2 * kInnerWidth;
  static constexpr size_t kCached = size_t{kLongestPrompt} * kKeyHeads * kFeatures;

  kiln::Device device_ = must(kiln::Device::open());
  kernels::Attention attention_;
  kiln::Buffer<BFloat16> weights_ = zeros<BFloat16>(size_t{kVocabulary} * kWidth);
  kiln::Buffer<BFloat16> in_ = zeros<BFloat16>(kActivations), out_ = zeros<BFloat16>(kActivations);
  kiln::Buffer<BFloat16> queries_ = zeros<BFloat16>(size_t{kLongestPrompt} * kWidth);
  kiln::Buffer<BFloat16> keys_ = zeros<BFloat16>(kCached), values_ = zeros<BFloat16>(kCached);
  kiln::Buffer<int> indices_ = zeros<int>(size_t{kLargestBatch} * kPages);
  kiln::Buffer<int> tokens_ = zeros<int>(kLargestBatch);
};

void for_each_step(const Steps& steps, const std::function<void(std::function<void()>)>& run) {
  for (int length = 1; length <= kLongestPrompt; ++length) run([&] { steps.prefill(length); });
  for (int batch = 1; batch <= kLargestBatch; ++batch) run([&] { steps.decode(batch); });
}

}  // namespace

int main() try {
  const Steps steps;
  const auto rehearse = [&] {
    for_each_step(steps, [](const auto& step) { step(); });
    return absl::OkStatus();
  };
  int variants = 0;
  const double warming = seconds_of([&] { variants = must(kiln::warm_up(rehearse)); });
  double slowest = 0;
  for_each_step(steps, [&](const auto& step) {
    slowest = std::max(slowest, seconds_of(step));
    steps.wait();
  });
  std::printf("%d variants in %.1f s. After that, the host's slowest step took %.1f ms.\n",
              variants, warming, 1000 * slowest);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return EXIT_FAILURE;
}
