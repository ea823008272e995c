// Small questions about ops and values that several rooms ask.
#pragma once

#include <optional>
#include <span>

#include "ir/core/ir.h"

namespace kiln::ir {

// The bits of a constant, or of a splat of one.
std::optional<uint64_t> constant_bits(const Value* value);
std::optional<int64_t> constant_integer(const Value* value);

// Whether an op, with all that is inside it, only computes its results from its operands.
bool is_pure(const Op* op);
// Whether it is cheap, and harmless outside its branch. A hint may hold only in its own arm.
bool may_always_run(const Op& op);
// Whether it is a `math` op, other than the sum and the product that only differ by never fusing.
bool is_special_function(const Op& op);
// Whether it must run even if nothing uses its results. This ignores its regions.
bool has_side_effect(const Op* op);
// The same, or it is a loop that may only spin on a load, which is how a kernel waits.
bool must_run(const Op* op);
// Whether it is the user's own code or an intrinsic, and so may touch any memory unannounced.
bool has_unknown_effects(const Op* op);
bool is_defined_inside(const Value* value, const Op* op);
// Whether no loop is around its definition.
bool is_computed_once(const Value* value);
// The innermost loop around an op, or null.
Op* enclosing_loop(const Op* op);

// Whether they differ at most in which values they take, and in their regions.
bool have_one_signature(const Op& first, const Op& second);

// The op that ends a kernel whose warps have different roles, or null.
Op* find_partitions(const Function& function);

// Of two ops in one region.
bool comes_before(const Op* first, const Op* second);
// The results of one op pass through scratch in buffers of one size.
int widest_result_bytes(const Op& op);

// The shared_alloc that a view refers to.
Op* allocation_of(const Value* view);
// The channel op whose slot a view refers to, or null.
Op* channel_of(const Value* view);
int channel_depth(const Op* channel);
// Its slots, and one more if its loads wait in registers for the only one.
int channel_stages(const Op* channel);
// The channel into whose slot a load's result is stored, or null.
Op* channel_filled_by(const Op* load);
// The wait after which a tmem_mma is known to be done.
Op* wait_for_dot(const Op* dot);

// How many neighbouring rows of a block one copy of a gather or a scatter moves.
inline constexpr int kRowsMovedTogether = 4;

// The operands that the tensor ops start with. Strides are int64. Extents and offsets are int32, or
// until descriptors have been legalized also int64.
struct TensorOperands {
  explicit TensorOperands(const Op& op);

  int rank;
  Value* base;
  std::span<Value* const> extents;
  std::span<Value* const> strides;
  std::span<Value* const> offsets;

  Values all() const;
  // Whether it gathers or scatters, and so has a vector as its first offset.
  bool by_rows() const { return offsets[0]->type.is_distributed(); }
  // All but the offsets.
  Values descriptor() const;
  int offset_index(int dim) const { return 1 + 2 * rank + dim; }
};

// Whether an op only reshapes a block such as 1x64x128 to 64x128, which its buffer can be seen as.
bool drops_leading_ones(const Op& op);

// Whether a launch can compute this scalar from the kernel's arguments.
bool is_known_at_launch(const Value* value);
// Whether that holds for the whole descriptor of a tensor access.
bool is_described_at_launch(const Op& op);

}  // namespace kiln::ir
