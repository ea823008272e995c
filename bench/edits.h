// The textbook matmul and attention, each with one ordinary edit. An edit should cost only the work
// that it adds, and no optimisation.
#pragma once

#include <kiln/kiln.h>

#include <array>

namespace kiln::bench {

// None changes the result, given the identity as `order`.
enum class Edit : uint8_t {
  none,
  int64_rows,
  wrapped_rows,   // rows % m
  clamped_rows,   // minimum(rows, m - 1)
  selected_rows,  // where(rows < m, rows, 0)
  assertion,      // in the loop
  while_loop,
  early_exit,  // a break_if ends the loop
  dot_under_if,
  scaled_operand,  // doubled before the dot, and the result halved
  unrolled,        // twice
  gathered,        // each iteration reads its positions from `order`
};
inline constexpr std::array kEditNames = {
    "none",       "int64_rows", "wrapped_rows", "clamped_rows",   "selected_rows", "assertion",
    "while_loop", "early_exit", "dot_under_if", "scaled_operand", "unrolled",      "gathered"};

using Input = lang::Ptr<const BFloat16>;
using Output = lang::Ptr<BFloat16>;
using Order = lang::Ptr<const int>;

// c = a * b, where a is m x k and b is k x n. The grid counts blocks of c's rows and columns.
inline constexpr int kEditedBlock = 128;
using EditedMatmul = Kernel<Input, Input, Output, Order, lang::I32, lang::I32, lang::I32>;
EditedMatmul edited_matmul(Edit edit, int schedule_rank = 0);

// Takes q, k, v and the output, each by head, position and feature, and then the length. The grid
// counts blocks of queries, and heads.
inline constexpr int kEditedFeatures = 128;
using EditedAttention = Kernel<Input, Input, Input, Output, Order, lang::I32>;
EditedAttention edited_attention(Edit edit, int schedule_rank = 0);

}  // namespace kiln::bench
