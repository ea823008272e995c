// The library's attention, against its definition in double precision.
#include "attention_reference.h"

namespace kiln::e2e::attention {
namespace {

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

kernels::AttentionVariant variant_of(const AttentionCase& test) {
  if (test.has_lambdas) return capped_and_sparse();
  if (test.additive_mask == 0) return {};
  return {.score =
              [mask = test.additive_mask](const Tile& score, const kernels::ScorePlace& place) {
                return score +
                       tl::where(tl::minimum(place.queries, place.keys) < kPadding, mask, 0);
              },
          .score_derivative = [](const Tile& /*score*/,
                                 const kernels::ScorePlace& /*place*/) { return Tile(1.0F); }};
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
      .key_lengths = test.key_lengths.empty() ? nullptr : key_lengths.data(),
      .deterministic = test.is_deterministic};
  const kernels::Attention attention(variant_of(test));
  const kernels::ExtraValues extras =
      test.has_lambdas ? kernels::ExtraValues{kCap} : kernels::ExtraValues();
  const Tolerance close{.relative = 2 * epsilon(dtype_of<T>()),
                        .absolute = 4 * epsilon(dtype_of<T>())};

  const auto q = upload<T>(Reference::spoilt(exact.q, test.query_lengths));
  const auto k = upload<T>(Reference::spoilt(exact.k, test.key_lengths));
  const auto v = upload<T>(Reference::spoilt(exact.v, test.key_lengths));
  auto out = sentinels<T>(exact.q.size());
  auto log_sums = sentinels<float>(exact.log_sums.size());
  ASSERT_OK(attention.forward(device(), test.shape, by_query.of<Input>(q), by_key.of<Input>(k),
                              by_key.of<Input>(v), by_query.of<Output>(out), log_sums.data(),
                              options, extras));
  EXPECT_TRUE(holds(out, exact.out, close));
  EXPECT_TRUE(holds(log_sums, exact.log_sums, {.relative = 1e-6, .absolute = 1e-4}));

  out = upload<T>(Reference::spoilt(reshaped(download(out), exact.q.shape), test.query_lengths));
  const Array by_position =
      permuted(reshaped(download(log_sums), {test.shape.batch, by_query.heads, by_query.positions}),
               {0, 2, 1});
  log_sums = upload<float>(permuted(Reference::spoilt(by_position, test.query_lengths), {0, 2, 1}));
  const auto given = upload<T>(Reference::spoilt(exact.given, test.query_lengths));
  const auto q_gradient = sentinels<T>(exact.q.size());
  const auto k_gradient = sentinels<T>(exact.k.size());
  const auto v_gradient = sentinels<T>(exact.k.size());
  const kernels::AttentionGradients gradients{
      by_query.of<Input>(given), by_query.of<Output>(q_gradient), by_key.of<Output>(k_gradient),
      by_key.of<Output>(v_gradient)};
  ASSERT_OK(attention.backward(device(), test.shape, by_query.of<Input>(q), by_key.of<Input>(k),
                               by_key.of<Input>(v), by_query.of<Input>(out), log_sums.data(),
                               gradients, options, extras));
  // These two are sums of keys and of queries, and so grow with them.
  const Tolerance in_proportion{close.relative, close.absolute * 2 * test.size};
  EXPECT_TRUE(holds(q_gradient, exact.q_gradient, in_proportion));
  EXPECT_TRUE(holds(k_gradient, exact.k_gradient, in_proportion));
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
        AttentionCase{
            .name = "causal_odd_blocks", .shape = {1, 3, 1, 260, 260, 32}, .causal = true},
        AttentionCase{.name = "wide_256", .shape = {1, 1, 1, 40, 100, 256}, .causal = true},
        AttentionCase{
            .name = "window_40", .shape = {1, 1, 1, 300, 330, 40}, .causal = true, .window = 50},
        AttentionCase{.name = "ragged",
                      .shape = {3, 1, 1, 130, 140, 32},
                      .causal = true,
                      .query_lengths = {130, 0, 90},
                      .key_lengths = {7, 140, 131}},
        AttentionCase{.name = "ragged_keys_in_a_window",
                      .shape = {2, 2, 1, 70, 300, 128},
                      .window = 100,
                      .key_lengths = {290, 33},
                      .has_lambdas = true},
        AttentionCase{
            .name = "ragged_queries", .shape = {2, 1, 1, 150, 40, 64}, .query_lengths = {3, 131}},
        AttentionCase{.name = "ragged_lambdas",
                      .shape = {2, 2, 1, 200, 90, 64},
                      .window = 70,
                      .query_lengths = {150, 9},
                      .key_lengths = {90, 70},
                      .has_lambdas = true},
        AttentionCase{
            .name = "mask_of_minus_1e9", .shape = {1, 2, 1, 140, 150, 64}, .additive_mask = -1e9},
        AttentionCase{.name = "mask_of_the_lowest_float",
                      .shape = {2, 1, 1, 70, 70, 128},
                      .causal = true,
                      .query_lengths = {70, 41},
                      .key_lengths = {70, 41},
                      .is_bfloat16 = true,
                      .additive_mask = -FLT_MAX},
        AttentionCase{.name = "scores_near_1e4", .shape = {1, 2, 1, 70, 200, 64}, .size = 32},
        AttentionCase{.name = "scores_near_1e8", .shape = {1, 1, 1, 70, 300, 32}, .size = 3072},
        AttentionCase{.name = "scores_near_1e31",
                      .shape = {1, 1, 1, 70, 200, 128},
                      .causal = true,
                      .is_bfloat16 = true,
                      .size = 0x1p50},
        AttentionCase{.name = "lambdas", .shape = {1, 2, 1, 50, 150, 64}, .has_lambdas = true},
        AttentionCase{.name = "one_position", .shape = {2, 1, 1, 1, 1, 64}, .causal = true},
        AttentionCase{.name = "endless_window", .shape = {1, 1, 1, 9, 5, 32}, .window = INT32_MAX},
        AttentionCase{.name = "deterministic_grouped_64",
                      .shape = {1, 2, 1, 160, 290, 64},
                      .causal = true,
                      .is_deterministic = true},
        AttentionCase{.name = "deterministic_ragged",
                      .shape = {2, 1, 1, 150, 140, 128},
                      .window = 70,
                      .query_lengths = {139, 9},
                      .key_lengths = {140, 70},
                      .has_lambdas = true,
                      .is_deterministic = true},
        AttentionCase{.name = "deterministic_mask",
                      .shape = {1, 1, 1, 70, 150, 32},
                      .additive_mask = -1e9,
                      .is_deterministic = true},
        AttentionCase{"odd_96", {1, 1, 1, 70, 130, 96}},
        AttentionCase{"long_64", {1, 1, 1, 3, 2100, 64}},
        AttentionCase{"no_keys", {1, 1, 1, 5, 0, 32}},
        AttentionCase{"no_heads", {1, 0, 1, 16, 16, 32}},
        AttentionCase{"no_batch", {0, 2, 1, 16, 16, 32}}),
    testing::PrintToStringParamName());

// What lies before the first sequence is NaN in the inputs, and must stay as it is in the results.
class PackedSequences {
 public:
  explicit PackedSequences(const AttentionCase& test)
      : query_starts(starts_of(test.query_lengths)),
        key_starts(starts_of(test.key_lengths)),
        test_(test),
        exact_(test_),
        shape_(test.shape) {
    shape_.queries = query_starts.back();
    shape_.keys = key_starts.back();
    for (auto* array : {&out_, &q_gradient_})
      *array = sentinels<Float16>(of_queries(exact_.q).size());
    for (auto* array : {&k_gradient_, &v_gradient_})
      *array = sentinels<Float16>(of_keys(exact_.k).size());
  }

  absl::Status run() const {
    using kernels::Input, kernels::Output;
    const Layout &by_query = exact_.by_query, &by_key = exact_.by_key;
    const auto starts =
        std::array{must(device().upload(query_starts)), must(device().upload(key_starts))};
    const kernels::AttentionOptions options{.causal = test_.causal,
                                            .window = test_.window,
                                            .query_starts = starts[0].data(),
                                            .key_starts = starts[1].data(),
                                            .deterministic = test_.is_deterministic};
    const auto q = upload<Float16>(of_queries(exact_.q, kNan));
    const auto k = upload<Float16>(of_keys(exact_.k, kNan));
    const auto v = upload<Float16>(of_keys(exact_.v, kNan));
    const auto given = upload<Float16>(of_queries(exact_.given, kNan));
    const auto log_sums = sentinels<float>(shape_.heads * shape_.queries);
    const kernels::Attention attention(variant_of(test_));
    const auto extras = test_.has_lambdas ? kernels::ExtraValues{kCap} : kernels::ExtraValues();
    absl::Status status = attention.forward(
        device(), shape_, by_query.of<Input>(q), by_key.of<Input>(k), by_key.of<Input>(v),
        by_query.of<Output>(out_), log_sums.data(), options, extras);
    status.Update(
        attention.backward(device(), shape_, by_query.of<Input>(q), by_key.of<Input>(k),
                           by_key.of<Input>(v), by_query.of<Input>(out_), log_sums.data(),
                           {by_query.of<Input>(given), by_query.of<Output>(q_gradient_),
                            by_key.of<Output>(k_gradient_), by_key.of<Output>(v_gradient_)},
                           options, extras));
    status.Update(device().synchronize());
    return status;
  }

  void check() const {
    const Tolerance close{2 * epsilon(tl::float16), 4 * epsilon(tl::float16)};
    EXPECT_TRUE(holds(out_, of_queries(exact_.out), close));
    EXPECT_TRUE(holds(q_gradient_, of_queries(exact_.q_gradient), close));
    EXPECT_TRUE(holds(k_gradient_, of_keys(exact_.k_gradient), close));
    EXPECT_TRUE(holds(v_gradient_, of_keys(exact_.v_gradient), close));
  }
  AssertionResult wrote_nothing() const {
    return holds(out_, filled({of_queries(exact_.q).size()}, kSentinel));
  }

  std::vector<int> query_starts, key_starts;

 private:
  Array of_queries(const Array& array, double before = kSentinel) const {
    return packed(array, test_.query_lengths, before);
  }
  Array of_keys(const Array& array, double before = kSentinel) const {
    return packed(array, test_.key_lengths, before);
  }

  AttentionCase test_;
  Reference exact_;
  AttentionShape shape_;
  Buffer<Float16> out_, q_gradient_, k_gradient_, v_gradient_;
};

class PackedAttention : public testing::TestWithParam<AttentionCase> {};

TEST_P(PackedAttention, MatchesEachSequenceAlone) {
  const PackedSequences sequences(GetParam());
  ASSERT_OK(sequences.run());
  sequences.check();
}

INSTANTIATE_TEST_SUITE_P(Cases, PackedAttention,
                         testing::Values(AttentionCase{.name = "grouped_64",
                                                       .shape = {4, 2, 1, 150, 150, 64},
                                                       .causal = true,
                                                       .query_lengths = {3, 150, 0, 64},
                                                       .key_lengths = {3, 150, 20, 0}},
                                         AttentionCase{.name = "wide_256",
                                                       .shape = {2, 1, 1, 40, 70, 256},
                                                       .causal = true,
                                                       .query_lengths = {40, 9},
                                                       .key_lengths = {70, 9}},
                                         AttentionCase{.name = "lambdas",
                                                       .shape = {2, 1, 1, 70, 140, 128},
                                                       .window = 90,
                                                       .query_lengths = {70, 9},
                                                       .key_lengths = {33, 140},
                                                       .has_lambdas = true},
                                         AttentionCase{.name = "deterministic_mask",
                                                       .shape = {2, 2, 2, 40, 40, 32},
                                                       .query_lengths = {40, 17},
                                                       .key_lengths = {40, 17},
                                                       .additive_mask = -1e9,
                                                       .is_deterministic = true}),
                         testing::PrintToStringParamName());

TEST(PackedStarts, ThatDecreaseOrPassTheEndAreAnErrorAndNothingIsWritten) {
  for (const std::vector<int>& starts : {std::vector{1, 12, 9}, {1, 5, 14}, {-1, 5, 13}}) {
    PackedSequences sequences(
        {.shape = {2, 1, 1, 8, 8, 32}, .query_lengths = {4, 8}, .key_lengths = {4, 8}});
    sequences.query_starts = starts;
    EXPECT_TRUE(fails_with(sequences.run(), {"the starts decrease"}));
    EXPECT_TRUE(sequences.wrote_nothing());
  }
}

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

// One head of one position in each batch, whose result is that position's value.
class ManyBatches {
 public:
  static constexpr int kWidth = 8;

  explicit ManyBatches(int batch)
      : values(random_integers({batch, kWidth}, 0)),
        shape_{batch, 1, 1, 1, 1, kWidth},
        inputs_(upload<Float16>(values)),
        log_sums_(sentinels<float>(batch)) {
    for (auto* array : {&out, &q_gradient, &k_gradient, &v_gradient})
      *array = sentinels<Float16>(values.size());
  }

  absl::Status run(const kernels::AttentionOptions& options) const {
    using kernels::Input, kernels::Output;
    const Layout layout{1, 1, kWidth};
    const auto in = layout.of<Input>(inputs_);
    const kernels::Attention attention;
    absl::Status status = attention.forward(device(), shape_, in, in, in, layout.of<Output>(out),
                                            log_sums_.data(), options);
    if (!status.ok()) return status;
    return attention.backward(device(), shape_, in, in, in, layout.of<Input>(out), log_sums_.data(),
                              {in, layout.of<Output>(q_gradient), layout.of<Output>(k_gradient),
                               layout.of<Output>(v_gradient)},
                              options);
  }

  Array values;
  Buffer<Float16> out, q_gradient, k_gradient, v_gradient;

 private:
  AttentionShape shape_;
  Buffer<Float16> inputs_;
  Buffer<float> log_sums_;
};

TEST(AttentionBatches, MayOutnumberAGridsOuterAxes) {
  if (device_runs_on_host()) GTEST_SKIP() << "too large to run on the CPU";
  const ManyBatches many(70'000);
  ASSERT_OK(many.run({}));
  EXPECT_TRUE(holds(many.out, many.values, {.relative = 1e-3}));
  EXPECT_TRUE(holds(many.v_gradient, many.values, {.relative = 1e-3}));
}

TEST(AttentionBatches, WhoseLengthIsOutOfRangeGetNan) {
  const ManyBatches many(3);
  const auto lengths = upload<int>({-1, 1, 2});
  ASSERT_OK(many.run({.key_lengths = lengths.data()}));
  const Array spoilers = reshaped({kNan, 0, kNan}, {3, 1});
  const Tolerance close{.absolute = 1e-2};
  for (const auto& array : {many.out, many.v_gradient})
    EXPECT_TRUE(holds(array, plus(many.values, spoilers), close));
  for (const auto& array : {many.q_gradient, many.k_gradient})
    EXPECT_TRUE(holds(array, plus(scaled(many.values, 0), spoilers), close));
}

TEST(AttentionOverlap, SlicesOfOnePackedTensorAreApartAndOutMayBeQ) {
  const AttentionCase test{.shape = {2, 2, 2, 40, 40, 32}};
  const Reference exact(test);
  constexpr int kRows = 2 * 40, kRow = 2 * 32;
  // By batch, position, then q, k, v and out, and then head and feature.
  const auto packed = [&](const std::vector<Array>& slices) {
    return permuted(reshaped(joined(slices), {4, kRows, kRow}), {1, 0, 2});
  };
  const auto tensor = upload<Float16>(packed({exact.q, exact.k, exact.v, exact.given}));
  const auto slice_at = [&]<class Array>(Array start) {
    return kernels::Heads<Array>{start, 40 * 4 * kRow, 32, 4 * kRow};
  };
  const auto forward_to = [&](int offset) {
    const auto in = [&](int index) {
      return slice_at(kernels::Input(tensor.data() + index * kRow));
    };
    return kernels::Attention().forward(device(), test.shape, in(0), in(1), in(2),
                                        slice_at(kernels::Output(tensor.data() + offset)));
  };
  EXPECT_TRUE(fails_with(forward_to(kRow), {"out overlaps k"}));
  EXPECT_TRUE(fails_with(forward_to(3 * kRow - 1), {"out overlaps v"}));
  ASSERT_OK(forward_to(3 * kRow));
  ASSERT_OK(forward_to(0));
  EXPECT_TRUE(holds(tensor, packed({exact.out, exact.k, exact.v, exact.out}),
                    {.absolute = 4 * epsilon(tl::float16)}));
}

TEST(AttentionErrors, NameWhatIsWrong) {
  const auto forward = [](const AttentionShape& shape, const kernels::AttentionOptions& options) {
    return kernels::Attention().forward(device(), shape, {}, {}, {}, {}, nullptr, options);
  };
  EXPECT_TRUE(fails_with(forward({1, 4, 3, 8, 8, 64}, {}), {"attention", "key_heads"}));
  EXPECT_TRUE(fails_with(forward({1, 1, 1, 8, 8, 257}, {}), {"attention", "256 features"}));
  EXPECT_TRUE(fails_with(forward({1, 1, 1, 8, 8, 64}, {.scale = 0}), {"attention", "scale"}));
  EXPECT_TRUE(fails_with(forward({1, 1, 1, 8, 8, 64}, {.scale = kInfinity}), {"scale"}));
  EXPECT_TRUE(fails_with(forward({INT32_MAX, INT32_MAX, 1, 8, 8, 64}, {}), {"2^31"}));
  EXPECT_TRUE(fails_with(forward({1, 1, 1, 8, 8, 64}, {}), {"attention", "float16"}));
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
}  // namespace kiln::e2e::attention
