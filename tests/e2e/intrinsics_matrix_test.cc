// The tensor cores' intrinsics, with fragments laid out on the host as the PTX manual draws them.
#include <bit>

#include "thread_probe.h"

namespace kiln::e2e {
namespace {

using ptx::MatrixType;
using ptx::MmaForm;
using enum MatrixType;

int bits_of(MatrixType type) {
  constexpr int kBits[] = {16, 16, 32, 64, 8, 8, 8, 8, 4, 4, 1};
  return kBits[static_cast<int>(type)];
}

uint64_t encode(MatrixType type, int value) {
  switch (type) {
    case f16: return Float16(value).bits;
    case bf16: return BFloat16(value).bits;
    case tf32: return std::bit_cast<uint32_t>(static_cast<float>(value));
    case f64: return std::bit_cast<uint64_t>(static_cast<double>(value));
    case e4m3: return Float8E4NV(value).bits;
    case e5m2: return Float8E5(value).bits;
    default: return value & ((1 << bits_of(type)) - 1);
  }
}

// A small number that the type holds, and that differs along both dimensions.
int element(MatrixType type, int row, int k, int salt) {
  const int mixed = (row * 5 + k * 3 + row * k / 3 + k / 7 + salt) % 7;
  if (type == b1) return mixed % 2;
  return type == u8 || type == u4 ? mixed : mixed - 3;
}

using Elements = std::function<int(int row, int k)>;

// Appends each lane's registers of an operand, as words. Four lanes hold a row of each 8 by 128-bit
// piece (for f64, 256-bit), and a lane's registers go down the pieces and then across.
struct HostFragment {
  int first_word = 0;
  int registers = 0;
  bool is_double = false;

  HostFragment(std::vector<uint32_t>& memory, MatrixType type, int rows, int depth,
               const Elements& at, int warps = 1)
      : first_word(static_cast<int>(memory.size())), is_double(type == f64) {
    const int bits = bits_of(type);
    const int run = std::max(32 / bits, 1);
    registers = rows * depth / 32 / run;
    for (int thread = 0; thread < 32 * warps; ++thread) {
      for (int index = 0; index < registers; ++index) {
        const int row = thread / 32 * rows + index % (rows / 8) * 8 + thread % 32 / 4;
        const int k = (index / (rows / 8) * 4 + thread % 4) * run;
        uint64_t packed = 0;
        for (int part = 0; part < run; ++part)
          packed |= encode(type, at(row, k + part)) << part * bits;
        memory.push_back(static_cast<uint32_t>(packed));
        if (is_double) memory.push_back(packed >> 32);
      }
    }
  }

  Fragment load(const ThreadProbe& probe) const {
    Fragment values;
    for (int index = 0; index < registers; ++index) {
      const Tile word = (probe.thread * registers + index) * (is_double ? 2 : 1) + first_word;
      values.push_back(ptx::ld(probe.memory + word, is_double ? tl::float64 : tl::uint32));
    }
    return values;
  }
};

// Accumulator i of a lane is in row lane / 4 (+ 8) and in one of two columns of a block of 8.
void expect_sums(ThreadProbe& probe, const Fragment& sums, int rows,
                 const std::function<int(int row, int column)>& expected) {
  for (int index = 0; index < sums.size(); ++index) {
    probe.expect(sums[index].to(tl::int32), [=](int thread) {
      const int piece = index / 2;
      return expected(thread / 32 * rows + piece % (rows / 8) * 8 + thread % 32 / 4,
                      piece / (rows / 8) * 8 + thread % 4 * 2 + index % 2);
    });
  }
}

struct Product {
  MmaForm form;
  DType sum = tl::float32;
  int first_version = 80;

  int a(int row, int k) const { return element(form.a, row, k, 0); }
  int b(int column, int k) const { return element(form.b, column, k, 4); }
  int term(int left, int right) const {
    return form.bit_op == ptx::Operation::bit_xor ? left ^ right : left * right;
  }
  int exact(int row, int column) const {
    int total = 0;
    for (int k = 0; k < form.k; ++k) total += term(a(row, k), b(column, k));
    return total;
  }
  Elements left() const {
    return [*this](int row, int k) { return a(row, k); };
  }
  Elements right() const {
    return [*this](int column, int k) { return b(column, k); };
  }
};

void PrintTo(const Product& product, std::ostream* out) {
  const MmaForm& form = product.form;
  *out << "m" << form.m << "n" << form.n << "k" << form.k << " of types "
       << static_cast<int>(form.a) << " and " << static_cast<int>(form.b);
}

const MmaForm kXor{16, 8, 256, b1, b1, false, ptx::Operation::bit_xor};

class Mma : public testing::TestWithParam<Product> {};

TEST_P(Mma, MultipliesAndAdds) {
  const Product& product = GetParam();
  const MmaForm& form = product.form;
  NEEDS_SM(product.first_version);
  std::vector<uint32_t> memory;
  const HostFragment a(memory, form.a, form.m, form.k, product.left());
  const HostFragment b(memory, form.b, form.n, form.k, product.right());
  run_threads({.memory = memory}, [&](ThreadProbe& probe) {
    const Fragment sums = ptx::mma(form, a.load(probe), b.load(probe),
                                   Fragment(form.m / 4, tl::cast(3, product.sum)));
    expect_sums(probe, sums, form.m,
                [&](int row, int column) { return 3 + product.exact(row, column); });
  });
}

INSTANTIATE_TEST_SUITE_P(Intrinsics, Mma,
                         testing::ValuesIn(std::vector<Product>{
                             {{16, 8, 8, f16}, tl::float16},
                             {{16, 8, 16, f16}, tl::float16},
                             {{16, 8, 8, bf16}},
                             {{16, 8, 16, f16}},
                             {{16, 8, 4, tf32}},
                             {{16, 8, 8, tf32}},
                             {{8, 8, 4, f64}, tl::float64},
                             {{16, 8, 4, f64}, tl::float64, 90},
                             {{16, 8, 8, f64}, tl::float64, 90},
                             {{16, 8, 16, f64}, tl::float64, 90},
                             {{16, 8, 32, e4m3, e5m2}, tl::float32, 89},
                             {{8, 8, 16, s8, u8}, tl::int32},
                             {{16, 8, 16, u8, s8}, tl::int32},
                             {{16, 8, 32, s8, s8, true}, tl::int32},
                             {{8, 8, 32, s4, u4}, tl::int32},
                             {{16, 8, 32, u4}, tl::int32},
                             {{16, 8, 64, s4}, tl::int32},
                             {{8, 8, 128, b1}, tl::int32},
                             {{16, 8, 128, b1}, tl::int32},
                             {kXor, tl::int32}}));

class SparseMma : public testing::TestWithParam<Product> {};

// All of the metadata is 0b1110, which keeps the upper half of each group along K.
TEST_P(SparseMma, SkipsTheElementsThatTheMetadataLeavesOut) {
  const Product& product = GetParam();
  const MmaForm& form = product.form;
  NEEDS_SM(product.first_version);
  NEEDS_HARDWARE();
  const int kept = form.a == tf32 ? 1 : (bits_of(form.a) == 4 ? 4 : 2);
  std::vector<uint32_t> memory;
  const HostFragment a(memory, form.a, form.m, form.k / 2, product.left());
  const HostFragment b(memory, form.b, form.n, form.k, product.right());
  run_threads({.memory = memory}, [&](ThreadProbe& probe) {
    const Fragment sums = ptx::mma_sp(form, a.load(probe), b.load(probe),
                                      ptx::mma_fill(product.sum, 4), probe.opaque(0xeeeeeeee));
    expect_sums(probe, sums, form.m, [&](int row, int column) {
      int total = 0;
      for (int k = 0; k < form.k / 2; ++k)
        total += product.a(row, k) * product.b(column, k + (k / kept + 1) * kept);
      return total;
    });
  });
}

INSTANTIATE_TEST_SUITE_P(Intrinsics, SparseMma,
                         testing::ValuesIn(std::vector<Product>{
                             {{16, 8, 16, f16}, tl::float16},
                             {{16, 8, 32, f16}, tl::float16},
                             {{16, 8, 16, bf16}},
                             {{16, 8, 32, f16}},
                             {{16, 8, 8, tf32}},
                             {{16, 8, 16, tf32}},
                             {{16, 8, 64, e4m3}, tl::float32, 89},
                             {{16, 8, 32, s8}, tl::int32},
                             {{16, 8, 64, s8, u8}, tl::int32},
                             {{16, 8, 64, s4}, tl::int32},
                             {{16, 8, 128, u4, s4}, tl::int32}}));

TEST(Intrinsics, MatrixLoadsAndStoresMoveRowsOfEightHalves) {
  NEEDS_SM(80);
  run_threads({}, [](ThreadProbe& probe) {
    // Half number h of shared memory holds h, and lane l names the row of halves 8l to 8l + 7.
    const Tile row = probe.shared + 16 * probe.thread;
    for (int half = 0; half < 8; ++half)
      ptx::st(row + 2 * half, (8 * probe.thread + half).to(tl::int16));
    cuda::warp_sync();
    for (int words : {1, 2, 4}) {
      const int first = 64 * (words - 1);
      probe.expect(ptx::ldmatrix(row, words)[words - 1],
                   [=](int lane) { return (first + 2 * lane) * 0x10001 + (1 << 16); });
      probe.expect(ptx::ldmatrix(row, words, /*trans=*/true)[words - 1], [=](int lane) {
        return (first + lane % 4 * 16 + lane / 4) * 0x10001 + (8 << 16);
      });
    }
    if (sm_version() < 90) return;
    const Fragment matrices = ptx::ldmatrix(row, 4);
    ptx::stmatrix(row + 512, matrices);
    ptx::stmatrix(row + 1024, matrices, /*trans=*/true);
    cuda::warp_sync();
    probe.expect(ptx::ld(row + 512 + 6, tl::int16), [](int lane) { return 8 * lane + 3; });
    probe.expect(ptx::ld(row + 1024 + 6, tl::int16),
                 [](int lane) { return lane / 8 * 64 + 24 + lane % 8; });
  });
}

TEST(Intrinsics, AccumulatorsAreStoredAsAMatrix) {
  NEEDS_SM(80);
  const std::vector<uint32_t> memory = run_threads({}, [](ThreadProbe& probe) {
    Fragment sums = ptx::mma_fill(tl::int32, 8);
    for (int index = 0; index < 8; ++index) sums[index] += 1000 * index + probe.thread;
    ptx::mma_store(probe.memory, sums, 20);
  });
  EXPECT_EQ(memory[1 * 20 + 3], 1000U + 5);
  EXPECT_EQ(memory[15 * 20 + 14], 6000U + 31);
  EXPECT_EQ(memory[16], 16U);
}

// Appends `rows` rows of 32 bytes as wgmma reads them with no swizzle: pieces of 8 rows by 16
// bytes, first across and then down. Transposed, each row of a piece holds 8 of the rows at one K.
int append_pieces(std::vector<uint32_t>& memory, MatrixType type, int rows, const Elements& at,
                  bool transposed) {
  const int bits = bits_of(type);
  const int first_word = static_cast<int>(memory.size());
  memory.resize(first_word + rows * 8);
  for (int row = 0; row < rows; ++row) {
    for (int k = 0; k < 256 / bits; ++k) {
      const int within = transposed ? k % 8 * 128 + row % 8 * 16 : row % 8 * 128 + k * bits % 128;
      const int bit = (row / 8 * 2 + k * bits / 128) * 1024 + within;
      memory[first_word + bit / 32] |= encode(type, at(row, k)) << bit % 32;
    }
  }
  return first_word;
}

class Wgmma : public testing::TestWithParam<Product> {};

TEST_P(Wgmma, MultipliesFromSharedMemoryAndFromRegisters) {
  const Product& product = GetParam();
  const MmaForm& form = product.form;
  NEEDS_HOPPER();
  if (form.a == b1) {
    NEEDS_HARDWARE();
  }
  const bool transposes = form.a == bf16;
  const int sign = form.a <= e5m2 ? -1 : 1;
  std::vector<uint32_t> memory;
  const int a_word = append_pieces(memory, form.a, form.m, product.left(), transposes);
  const int b_word = append_pieces(memory, form.b, form.n, product.right(), transposes);
  const int shared_words = static_cast<int>(memory.size());
  const HostFragment a(memory, form.a, 16, form.k, product.left(), 4);
  run_threads({.warps = 4, .memory = memory}, [&](ThreadProbe& probe) {
    for (Tile word : tl::range(probe.thread, shared_words, 128)) {
      ptx::st(probe.shared + 4 * word, ptx::ld(probe.memory + word, tl::uint32));
    }
    ptx::fence_proxy_async();
    cuda::cta_sync();
    // 128 bytes to the next piece along K, and 256 to the next 8 rows.
    const auto describe = [&](int word) {
      return ptx::wgmma_encode_matrix_descriptor(probe.shared + 4 * word, 8, 16,
                                                 ptx::Swizzle::none);
    };
    const Fragment rows = ptx::wgmma_noop_barrier(a.load(probe));
    Fragment sums = ptx::wgmma_noop_barrier(Fragment(form.n / 2, tl::cast(50, product.sum)));
    ptx::wgmma_fence();
    sums = ptx::wgmma_mma_async_ss(
        form, describe(a_word), describe(b_word), sums,
        {.trans_a = transposes, .trans_b = transposes, .scale_a = sign, .scale_d = false});
    sums = ptx::wgmma_mma_async_rs(form, rows, describe(b_word), sums,
                                   {.trans_b = transposes, .scale_b = sign});
    ptx::wgmma_commit_group();
    ptx::wgmma_wait_group(0);
    expect_sums(probe, ptx::wgmma_noop_barrier(sums), 16,
                [&](int row, int column) { return 2 * sign * product.exact(row, column); });
  });
}

INSTANTIATE_TEST_SUITE_P(Intrinsics, Wgmma,
                         testing::ValuesIn(std::vector<Product>{
                             {{64, 16, 16, f16}, tl::float16},
                             {{64, 256, 16, f16}},
                             {{64, 24, 16, bf16}},
                             {{64, 8, 8, tf32}},
                             {{64, 16, 32, e4m3, e5m2}, tl::float16},
                             {{64, 40, 32, e5m2, e4m3}},
                             {{64, 48, 32, s8, u8}, tl::int32},
                             {{64, 16, 256, b1}, tl::int32}}));

}  // namespace
}  // namespace kiln::e2e
