// The library's attention, against its definition in double precision.
#include <kiln/kernels.h>

#include <cmath>
#include <numeric>

#include "harness.h"

namespace kiln::e2e {
namespace {

using kernels::AttentionShape;

constexpr double kCap = 2;

struct AttentionCase {
  const char* name;
  AttentionShape shape;
  bool causal = false;
  int window = 0;
  std::vector<int> query_lengths;
  std::vector<int> key_lengths;
  bool has_lambdas = false;  // a soft cap, and every third key hidden
  bool is_bfloat16 = false;
};
void PrintTo(const AttentionCase& it, std::ostream* out) { *out << it.name; }

// Arrays are by batch, position, head and feature, which is not the order of their indices.
struct Layout {
  int positions, heads, features;

  Shape shape(int batch) const { return {batch, positions, heads, features}; }
  int start(int batch, int head, int position) const {
    return ((batch * positions + position) * heads + head) * features;
  }
  template <class Array, class T>
  kernels::Heads<Array> of(const Buffer<T>& buffer) const {
    return {buffer, start(1, 0, 0), features, start(0, 0, 1)};
  }
};

class Reference {
 public:
  explicit Reference(const AttentionCase& test)
      : by_query{test.shape.queries, test.shape.heads, test.shape.features},
        by_key{test.shape.keys, test.shape.key_heads, test.shape.features},
        test_(test) {
    const int batch = test.shape.batch;
    q = scaled(random_integers(by_query.shape(batch), 0), 0.5);
    k = scaled(random_integers(by_key.shape(batch), 1), 0.5);
    v = random_integers(by_key.shape(batch), 2);
    given = scaled(random_integers(by_query.shape(batch), 3), 0.25);
    out = q_gradient = filled(q.shape, 0);
    k_gradient = v_gradient = filled(k.shape, 0);
    for (int row = 0; row < batch * by_query.heads * by_query.positions; ++row) {
      attend(row / by_query.positions / by_query.heads, row / by_query.positions % by_query.heads,
             row % by_query.positions);
    }
    log_sums.shape = {log_sums.size()};
  }

  Layout by_query, by_key;
  Array q, k, v, given, out, log_sums, q_gradient, k_gradient, v_gradient;

 private:
  bool is_visible(int batch, int query, int key) const {
    const int queries =
        test_.query_lengths.empty() ? by_query.positions : test_.query_lengths[batch];
    const int keys = test_.key_lengths.empty() ? by_key.positions : test_.key_lengths[batch];
    const int behind = query + keys - queries - key;
    return query < queries && key < keys && (!test_.causal || behind >= 0) &&
           (test_.window == 0 || behind < test_.window) &&
           (!test_.has_lambdas || (query + key) % 3 != 0);
  }

  double inner(const Array& x, int x_at, const Array& y, int y_at) const {
    return std::inner_product(&x.values[x_at], &x.values[x_at] + by_key.features, &y.values[y_at],
                              0.0);
  }
  void add_scaled(Array& sum, int sum_at, double factor, const Array& x, int x_at) const {
    for (int feature = 0; feature < by_key.features; ++feature)
      sum.values[sum_at + feature] += factor * x.values[x_at + feature];
  }

  void attend(int batch, int head, int query) {
    const int own = by_query.start(batch, head, query);
    const auto start_of = [&](int key) {
      return by_key.start(batch, head / (by_query.heads / by_key.heads), key);
    };
    const double scale = 1 / std::sqrt(by_key.features);
    std::vector<double> weights;
    std::vector<double> slopes;
    for (int key = 0; key < by_key.positions; ++key) {
      const double score = scale * inner(q, own, k, start_of(key));
      const double capped = std::tanh(score / kCap);
      weights.push_back(
          is_visible(batch, query, key) ? std::exp(test_.has_lambdas ? kCap * capped : score) : 0);
      slopes.push_back(test_.has_lambdas ? scale * (1 - capped * capped) : scale);
    }
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    log_sums.values.push_back(std::log(total));
    if (total == 0) return;
    for (int key = 0; key < by_key.positions; ++key)
      add_scaled(out, own, weights[key] / total, v, start_of(key));
    const double mean = inner(given, own, out, own);
    for (int key = 0; key < by_key.positions; ++key) {
      const double by_score =
          weights[key] / total * (inner(given, own, v, start_of(key)) - mean) * slopes[key];
      add_scaled(v_gradient, start_of(key), weights[key] / total, given, own);
      add_scaled(k_gradient, start_of(key), by_score, q, own);
      add_scaled(q_gradient, own, by_score, k, start_of(key));
    }
  }

  const AttentionCase& test_;
};

kernels::AttentionVariant capped_and_sparse() {
  const auto capped = [](const Tile& score, const kernels::ScorePlace& place) {
    return libdevice::tanh(score / place.extras[0]);
  };
  return {
      .score =
          [=](const Tile& score, const kernels::ScorePlace& place) {
            return place.extras[0] * capped(score, place);
          },
      .score_derivative =
          [=](const Tile& score, const kernels::ScorePlace& place) {
            return 1 - capped(score, place) * capped(score, place);
          },
      .mask =
          [](const kernels::ScorePlace& place) { return (place.queries + place.keys) % 3 != 0; },
      .extra_types = {{tl::float32}}};
}

template <class T>
void check_both_passes(const AttentionCase& test) {
  using kernels::Input;
  using kernels::Output;
  const Reference exact(test);
  const Layout& by_query = exact.by_query;
  const Layout& by_key = exact.by_key;
  const auto query_lengths = must(device().upload(test.query_lengths));
  const auto key_lengths = must(device().upload(test.key_lengths));
  const kernels::AttentionOptions options{
      .causal = test.causal,
      .window = test.window,
      .query_lengths = test.query_lengths.empty() ? nullptr : query_lengths.data(),
      .key_lengths = test.key_lengths.empty() ? nullptr : key_lengths.data()};
  const kernels::Attention attention(test.has_lambdas ? capped_and_sparse()
                                                      : kernels::AttentionVariant());
  const kernels::ExtraValues extras =
      test.has_lambdas ? kernels::ExtraValues{kCap} : kernels::ExtraValues();
  const Tolerance close{.relative = 2 * epsilon(dtype_of<T>()),
                        .absolute = 4 * epsilon(dtype_of<T>())};

  const auto q = upload<T>(exact.q);
  const auto k = upload<T>(exact.k);
  const auto v = upload<T>(exact.v);
  const auto out = sentinels<T>(exact.q.size());
  const auto log_sums = sentinels<float>(exact.log_sums.size());
  ASSERT_OK(attention.forward(device(), test.shape, by_query.of<Input>(q), by_key.of<Input>(k),
                              by_key.of<Input>(v), by_query.of<Output>(out), log_sums.data(),
                              options, extras));
  EXPECT_TRUE(holds(out, exact.out, close));
  EXPECT_TRUE(holds(log_sums, exact.log_sums, {.absolute = 1e-4}));

  const auto given = upload<T>(exact.given);
  const auto q_gradient = sentinels<T>(exact.q.size());
  const auto k_gradient = sentinels<T>(exact.k.size());
  const auto v_gradient = sentinels<T>(exact.k.size());
  const kernels::AttentionGradients gradients{
      by_query.of<Input>(given), by_query.of<Output>(q_gradient), by_key.of<Output>(k_gradient),
      by_key.of<Output>(v_gradient)};
  ASSERT_OK(attention.backward(device(), test.shape, by_query.of<Input>(q), by_key.of<Input>(k),
                               by_key.of<Input>(v), by_query.of<Input>(out), log_sums.data(),
                               gradients, options, extras));
  EXPECT_TRUE(holds(q_gradient, exact.q_gradient, close));
  EXPECT_TRUE(holds(k_gradient, exact.k_gradient, close));
  EXPECT_TRUE(holds(v_gradient, exact.v_gradient, close));
}

class Attention : public testing::TestWithParam<AttentionCase> {};

TEST_P(Attention, MatchesItsDefinitionForwardAndBackward) {
  GetParam().is_bfloat16 ? check_both_passes<BFloat16>(GetParam())
                         : check_both_passes<Float16>(GetParam());
}

INSTANTIATE_TEST_SUITE_P(
    Cases, Attention,
    testing::Values(
        AttentionCase{"plain_128", {1, 1, 1, 70, 400, 128}},
        AttentionCase{.name = "causal_grouped_64",
                      .shape = {1, 4, 2, 160, 160, 64},
                      .causal = true,
                      .is_bfloat16 = true},
        AttentionCase{.name = "wide_256", .shape = {1, 1, 1, 40, 100, 256}, .causal = true},
        AttentionCase{
            .name = "window_40", .shape = {1, 1, 1, 300, 330, 40}, .causal = true, .window = 50},
        AttentionCase{.name = "ragged",
                      .shape = {3, 1, 1, 130, 140, 32},
                      .causal = true,
                      .query_lengths = {130, 0, 90},
                      .key_lengths = {7, 140, 131}},
        AttentionCase{.name = "lambdas", .shape = {1, 2, 1, 50, 150, 64}, .has_lambdas = true},
        AttentionCase{.name = "one_position", .shape = {2, 1, 1, 1, 1, 64}, .causal = true},
        AttentionCase{.name = "endless_window", .shape = {1, 1, 1, 9, 5, 32}, .window = INT32_MAX},
        AttentionCase{"odd_96", {1, 1, 1, 70, 130, 96}},
        AttentionCase{"long_64", {1, 1, 1, 3, 2100, 64}},
        AttentionCase{"no_keys", {1, 1, 1, 5, 0, 32}},
        AttentionCase{"no_batch", {0, 2, 1, 16, 16, 32}}),
    testing::PrintToStringParamName());

// All scores are 0 and all values 1, but most keys get a huge bias, where the derivative is NaN.
TEST(AttentionLambdas, MayHideKeysWithAHugeScore) {
  constexpr int kKeys = 200, kHidden = 168, kWidth = 32;
  const auto if_hidden = [](double hidden, bool adds_score) {
    return [=](const Tile& score, const kernels::ScorePlace& place) {
      return adds_score ? score + tl::where(place.keys < kHidden, hidden, 0.0)
                        : tl::where(place.keys < kHidden, hidden, 1.0);
    };
  };
  const kernels::Attention attention(
      {.score = if_hidden(-1e9, true), .score_derivative = if_hidden(kNan, false)});
  const auto array = [](int positions, double value) {
    return upload<Float16>(filled({positions, kWidth}, value));
  };
  const Layout one{1, 1, kWidth};
  const Layout many{kKeys, 1, kWidth};
  const auto q = array(1, 0), k = array(kKeys, 1), ones = array(1, 1), out = array(1, kSentinel);
  const auto q_gradient = array(1, kSentinel), k_gradient = array(kKeys, kSentinel),
             v_gradient = array(kKeys, kSentinel);
  const auto log_sums = sentinels<float>(1);
  using kernels::Input, kernels::Output;
  const AttentionShape shape{1, 1, 1, 1, kKeys, kWidth};

  ASSERT_OK(attention.forward(device(), shape, one.of<Input>(q), many.of<Input>(k),
                              many.of<Input>(k), one.of<Output>(out), log_sums.data()));
  EXPECT_TRUE(holds(out, filled({kWidth}, 1), {.absolute = 1e-3}));
  ASSERT_OK(attention.backward(device(), shape, one.of<Input>(q), many.of<Input>(k),
                               many.of<Input>(k), one.of<Input>(out), log_sums.data(),
                               {one.of<Input>(ones), one.of<Output>(q_gradient),
                                many.of<Output>(k_gradient), many.of<Output>(v_gradient)}));
  EXPECT_TRUE(holds(q_gradient, filled({kWidth}, 0), {.absolute = 1e-2}));
  const Array shares = tabulate(kKeys, kWidth, [](int key, int /*feature*/) {
    return key < kHidden ? 0 : 1.0 / (kKeys - kHidden);
  });
  EXPECT_TRUE(holds(v_gradient, shares, {.absolute = 1e-3}));
}

TEST(PagedDecode, ReadsEachSequencesOwnPages) {
  for (const auto& [page_size, pages_each] : {std::pair(16, 3), {64, 9}}) {
    const int most = page_size * pages_each;
    const AttentionCase test{.shape = {3, 4, 1, 1, most, 64}, .key_lengths = {most - 5, 0, 1}};
    const Reference exact(test);
    // The pages are stored in reverse.
    const int pages = test.shape.batch * pages_each;
    const auto shuffled = [&](const Array& array) {
      const Array rows = reshaped(array, {pages, array.size() / pages});
      return upload<Float16>(tabulate(
          pages, rows.shape[1], [&](int page, int at) { return rows.at({pages - 1 - page, at}); }));
    };
    const auto k = shuffled(exact.k);
    const auto v = shuffled(exact.v);
    const auto table = upload<int>(tabulate(pages, [&](int page) { return pages - 1 - page; }));
    const auto lengths = must(device().upload(test.key_lengths));
    const Layout page{page_size, 1, 64};
    const kernels::PagedCache cache{page.of<kernels::Input>(k),
                                    page.of<kernels::Input>(v),
                                    pages,
                                    page_size,
                                    table.data(),
                                    pages_each,
                                    lengths.data()};
    const auto q = upload<Float16>(exact.q);
    const auto out = sentinels<Float16>(exact.q.size());
    ASSERT_OK(kernels::paged_decode(device(), {3, 4, 1, 64}, q, cache, out));
    EXPECT_TRUE(holds(out, exact.out, {.absolute = 4 * epsilon(tl::float16)})) << page_size;
  }
}

TEST(AttentionErrors, NameWhatIsWrong) {
  const auto forward = [](const AttentionShape& shape, const kernels::AttentionOptions& options) {
    return kernels::Attention().forward(device(), shape, {}, {}, {}, {}, nullptr, options);
  };
  EXPECT_TRUE(fails_with(forward({1, 4, 3, 8, 8, 64}, {}), {"attention", "key_heads"}));
  EXPECT_TRUE(fails_with(forward({1, 1, 1, 8, 8, 257}, {}), {"attention", "256 features"}));
  EXPECT_TRUE(fails_with(forward({1, 1, 1, 8, 8, 64}, {.scale = 0}), {"attention", "scale"}));
  EXPECT_TRUE(fails_with(
      kernels::Attention().backward(device(), {1, 1, 1, 8, 8, 64}, {}, {}, {}, {}, nullptr, {}),
      {"log_sums"}));
  kernels::AttentionVariant variant = capped_and_sparse();
  variant.score_derivative = {};
  EXPECT_TRUE(fails_with(kernels::Attention(variant).backward(device(), {1, 1, 1, 8, 8, 64}, {}, {},
                                                              {}, {}, nullptr, {}),
                         {"score_derivative"}));
  EXPECT_TRUE(fails_with(kernels::paged_decode(device(), {1, 1, 1, 64}, {}, {.page_size = 24}, {}),
                         {"paged_decode", "multiple of 16"}));
}

}  // namespace
}  // namespace kiln::e2e
