// The library's kernels on a paged cache: decoding, prefill, and appending to it.
#include <complex>

#include "attention_reference.h"

namespace kiln::e2e::attention {
namespace {

// The pages are stored in reverse. Past each sequence's end they hold NaN, and its row of the table
// holds no page. Keys are stored doubled and values halved, with scales that undo that.
template <class Stored = Float16>
class Pages {
 public:
  Pages(const AttentionCase& test, const Reference& exact, int page_size)
      : shape_(test.shape), page_size_(page_size), pages_each_(shape_.keys / page_size) {
    const int pages = shape_.batch * pages_each_;
    const auto shuffled = [&](const Array& array) {
      const Array rows =
          reshaped(Reference::spoilt(array, test.key_lengths), {pages, array.size() / pages});
      return upload<Stored>(tabulate(
          pages, rows.shape[1], [&](int page, int at) { return rows.at({pages - 1 - page, at}); }));
    };
    k_ = shuffled(scaled(exact.k, 2));
    v_ = shuffled(scaled(exact.v, 0.5));
    table = tabulate(shape_.batch, pages_each_, [&](int batch, int entry) {
      const bool is_used = entry * page_size < test.key_lengths[batch];
      return is_used ? pages - 1 - (batch * pages_each_ + entry) : INT32_MIN;
    });
  }

  absl::Status decode(const Buffer<Float16>& q, const std::vector<int>& lengths,
                      kernels::Output out, const kernels::DecodeOptions& options = {}) const {
    const int batch = static_cast<int>(lengths.size());
    return with_cache(lengths, [&](const kernels::PagedCache& cache) {
      return kernels::paged_decode(device(),
                                   {batch, shape_.heads, shape_.key_heads, shape_.features}, q,
                                   cache, out, {}, options);
    });
  }

  absl::Status with_cache(
      const std::vector<int>& lengths,
      const std::function<absl::Status(const kernels::PagedCache&)>& use) const {
    const auto entries = upload<int>(table);
    const auto ends = must(device().upload(lengths));
    const Layout page{page_size_, shape_.key_heads, shape_.features};
    const kernels::PagedCache cache{page.of<kernels::Input>(k_),
                                    page.of<kernels::Input>(v_),
                                    table.size(),
                                    page_size_,
                                    entries.data(),
                                    pages_each_,
                                    ends.data(),
                                    0.5,
                                    2};
    return use(cache);
  }

  Array table;

 private:
  AttentionShape shape_;
  int page_size_, pages_each_;
  Buffer<Stored> k_, v_;
};

template <class Stored = Float16>
void check_decode(const AttentionCase& test, int page_size) {
  const Reference exact(test);
  const Pages<Stored> pages(test, exact, page_size);
  const auto q = upload<Float16>(exact.q);
  for (const auto& out : {sentinels<Float16>(exact.q.size()), q}) {
    ASSERT_OK(pages.decode(q, test.key_lengths, out));
    EXPECT_TRUE(holds(out, exact.out, {.absolute = 4 * epsilon(tl::float16)})) << page_size;
  }
}

// The longer ones are split among programs.
TEST(PagedDecode, ReadsOnlyEachSequencesOwnPositions) {
  for (const auto& [page_size, pages_each] : {std::pair(16, 3), {64, 9}, {96, 2}}) {
    const int most = page_size * pages_each;
    check_decode({.shape = {3, 4, 1, 1, most, 64}, .key_lengths = {most - 5, 0, 1}}, page_size);
  }
}

TEST(PagedDecode, TakesHugeScores) {
  check_decode({.shape = {1, 4, 1, 1, 576, 64}, .key_lengths = {570}, .size = 8192}, 64);
}

TEST(PagedDecode, TakesMoreHeadsOnOneKeyThanFitAProgram) {
  check_decode({.shape = {2, 260, 2, 1, 32, 32}, .key_lengths = {20, 32}}, 16);
}

TEST(PagedDecode, GivesNanForAMissingPageOrANegativeLength) {
  for (const int keys : {32, 1024}) {
    const AttentionCase test{.shape = {4, 1, 1, 1, keys, 32}, .key_lengths = std::vector(4, keys)};
    const Reference exact(test);
    Pages pages(test, exact, 16);
    pages.table.values.front() = -1;
    pages.table.values.back() = pages.table.size();
    const auto out = sentinels<Float16>(exact.q.size());
    ASSERT_OK(pages.decode(upload<Float16>(exact.q), {keys, keys, -1, keys}, out));
    EXPECT_TRUE(holds(out, plus(exact.out, reshaped({kNan, 0, kNan, kNan}, {4, 1, 1, 1})),
                      {.absolute = 4 * epsilon(tl::float16)}));
  }
}

TEST(PagedDecode, SplitsALongSequenceAmongShortOnes) {
  check_decode({.shape = {5, 2, 1, 1, 1536, 32}, .key_lengths = {9, 1530, 0, 300, 64}}, 64);
}

TEST(PagedDecode, TakesMoreSequencesThanOneLaunchDoes) {
  if (device().name().starts_with("sim:")) GTEST_SKIP() << "slow to simulate";
  const std::vector<double> drawn = random_integers({1030}, 0, 0, 16).values;
  check_decode({.shape = {1030, 1, 1, 1, 16, 8}, .key_lengths = {drawn.begin(), drawn.end()}}, 16);
}

TEST(PagedDecode, ScalesACacheOf8BitFloats) {
  check_decode<Float8E4NV>({.shape = {2, 4, 2, 1, 320, 64}, .key_lengths = {310, 17}}, 64);
}

TEST(PagedDecode, CanGiveASequenceTheSameBitsWhateverTheOthersAre) {
  const AttentionCase test{.shape = {2, 1, 1, 1, 2048, 32}, .key_lengths = {1100, 2048}};
  const Reference exact(test);
  const Pages pages(test, exact, 64);
  const auto first_result = [&](int other_length) {
    const auto out = sentinels<float>(exact.q.size());
    EXPECT_TRUE(is_ok(pages.decode(upload<Float16>(exact.q), {1100, other_length}, out,
                                   {.batch_invariant = true})));
    return window(download(out), {0}, {32});
  };
  EXPECT_TRUE(matches(first_result(1), first_result(2048)));
  EXPECT_TRUE(
      matches(first_result(1), window(reshaped(exact.out, {64}), {0}, {32}), {.absolute = 1e-2}));
}

TEST(PagedDecode, CanGiveASequenceTheSameBitsHoweverManyOthersThereAre) {
  if (device().name().starts_with("sim:")) GTEST_SKIP() << "slow to simulate";
  constexpr int kHeads = 64, kKeys = 4096, kFeatures = 16;
  const std::vector<int> lengths{kKeys, 1, 1, 1, 1, 1, 1, 1, 1};
  const AttentionCase test{.shape = {9, kHeads, 1, 1, kKeys, kFeatures}, .key_lengths = lengths};
  const Reference exact(test);
  const Pages pages(test, exact, 64);
  const auto first_result = [&](const std::vector<int>& batch) {
    const auto out = sentinels<float>(exact.q.size());
    EXPECT_TRUE(
        is_ok(pages.decode(upload<Float16>(exact.q), batch, out, {.batch_invariant = true})));
    return window(download(out), {0}, {kHeads * kFeatures});
  };
  EXPECT_TRUE(matches(first_result({kKeys}), first_result(lengths)));
}

template <class Stored = Float16>
void check_prefill(const AttentionCase& test, int page_size) {
  const Reference exact(test);
  const Pages<Stored> pages(test, exact, page_size);
  const auto q = upload<Float16>(packed(exact.q, test.query_lengths, kSentinel));
  const std::vector<int> starts = starts_of(test.query_lengths);
  const auto query_starts = must(device().upload(starts));
  AttentionShape shape = test.shape;
  shape.queries = starts.back();
  ASSERT_OK(pages.with_cache(test.key_lengths, [&](const kernels::PagedCache& cache) {
    return kernels::Attention().prefill(
        device(), shape, exact.by_query.of<kernels::Input>(q), cache,
        exact.by_query.of<kernels::Output>(q),
        {.causal = test.causal, .window = test.window, .query_starts = query_starts.data()});
  }));
  EXPECT_TRUE(holds(q, packed(exact.out, test.query_lengths, kSentinel),
                    {.absolute = 4 * epsilon(tl::float16)}))
      << page_size;
}

// Small pages are gathered, and large ones copied in blocks.
TEST(PagedPrefill, AttendsToTheCacheAndTheNewKeys) {
  for (const int page_size : {16, 128}) {
    check_prefill({.shape = {3, 2, 1, 140, 256, 64},
                   .causal = true,
                   .query_lengths = {140, 0, 5},
                   .key_lengths = {201, 9, 5}},
                  page_size);
  }
}

TEST(PagedPrefill, TakesAWindowAndACacheOf8BitFloats) {
  for (const int page_size : {48, 64}) {
    check_prefill<Float8E4NV>({.shape = {2, 1, 1, 30, 192, 128},
                               .causal = true,
                               .window = 70,
                               .query_lengths = {30, 1},
                               .key_lengths = {190, 77}},
                              page_size);
  }
}

TEST(PagedPrefill, NeedsTheStartsOfItsQueries) {
  EXPECT_TRUE(
      fails_with(kernels::Attention().prefill(device(), {1, 1, 1, 8, 0, 64}, {}, {}, {}, {}),
                 {"starts of its queries"}));
}

// Four tokens: the second has no slot, the third a slot past the pages, and the last no angles.
void check_rotation(int pairs, bool interleaved) {
  constexpr int kHeads = 6, kKeyHeads = 2, kFeatures = 24, kSlots = 32, kPositions = 9;
  const Array positions = {8, 0, 3, kPositions}, slots = {21, -1, kSlots, -5};
  const Array qkv = random_integers({4, kHeads + 2 * kKeyHeads, kFeatures}, 0);
  const auto angle = [](int position, int pair) { return position * std::pow(0.7, pair); };
  const auto turned = [&](int token, int head, int feature) {
    if (feature >= 2 * pairs) return qkv.at({token, head, feature});
    const int pair = interleaved ? feature / 2 : feature % pairs;
    const int first = interleaved ? 2 * pair : pair, second = first + (interleaved ? 1 : pairs);
    const std::complex<double> result =
        std::complex(qkv.at({token, head, first}), qkv.at({token, head, second})) *
        std::polar(1.0, angle(static_cast<int>(positions.values[token]), pair));
    return feature == first ? result.real() : result.imag();
  };
  const auto angles = upload<float>(tabulate(kPositions, 2 * pairs, [&](int position, int at) {
    return at < pairs ? std::cos(angle(position, at)) : std::sin(angle(position, at - pairs));
  }));
  const Layout page{16, kKeyHeads, kFeatures};
  const auto q = sentinels<float>(4 * kHeads * kFeatures);
  const auto k = sentinels<float>(kSlots * kKeyHeads * kFeatures),
             v = sentinels<float>(kSlots * kKeyHeads * kFeatures);
  ASSERT_OK(kernels::rotate_and_append(
      device(), {4, kHeads, kKeyHeads, kFeatures}, upload<BFloat16>(qkv),
      {angles, kPositions, pairs, interleaved}, upload<int>(positions).data(),
      upload<int>(slots).data(), q,
      {page.of<kernels::Output>(k), page.of<kernels::Output>(v), 2, 16, 0.5, 4}));

  const Tolerance close{.absolute = 1e-5};
  EXPECT_TRUE(holds(
      q,
      tabulate({4, kHeads, kFeatures},
               [&](const Index& at) { return at[0] < 2 ? turned(at[0], at[1], at[2]) : kNan; }),
      close));
  const auto cache_of = [&](const std::function<double(int, int)>& stored) {
    return tabulate({kSlots, kKeyHeads, kFeatures}, [&](const Index& at) {
      return at[0] == 21 ? stored(at[1], at[2]) : kSentinel;
    });
  };
  EXPECT_TRUE(holds(
      k, cache_of([&](int head, int feature) { return 2 * turned(0, kHeads + head, feature); }),
      close));
  EXPECT_TRUE(holds(v, cache_of([&](int head, int feature) {
                      return qkv.at({0, kHeads + kKeyHeads + head, feature}) / 4;
                    }),
                    close));
}

TEST(RotateAndAppend, TurnsTheTwoHalvesOfAHead) { check_rotation(12, false); }
TEST(RotateAndAppend, TurnsNeighboursInAPartOfAHead) { check_rotation(5, true); }

}  // namespace
}  // namespace kiln::e2e::attention
