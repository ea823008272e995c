// The tile IR: SSA values, ops, structured regions, and the function that owns them.
//
// Invariants, which verifier.h checks:
//  - A region is one block that ends in a yield.
//  - A value is used after its definition, in its own region or one nested in it.
//  - Each op meets its row of the op table, and each value lists exactly its uses.
//  - From Level::laid_out on, every tile and buffer has a layout that meets its op's layout rule.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <absl/container/inlined_vector.h>
#include <absl/functional/function_ref.h>

#include "ir/core/location.h"
#include "ir/core/remark.h"
#include "ir/core/type.h"
#include "ir/ops/op_table.h"

namespace kiln::ir {

struct Region;
struct Value;

using Values = absl::InlinedVector<Value*, 4>;
using Types = absl::InlinedVector<Type, 2>;

struct Use {
  Op* user;
  int index;
  Value* value() const;
};

// An op's result or a region's argument.
struct Value {
  int id;  // dense within its function
  Type type;
  Op* op = nullptr;               // for a result
  Region* argument_of = nullptr;  // for an argument
  std::vector<Use> uses;

  Region* region() const;
  // Its place among its op's results or its region's arguments.
  int index() const;
  // The defining op, if it is of this kind.
  Op* defined_by(OpKind kind) const;
  void replace_uses_with(Value* replacement);
};

struct Op {
  int id;  // dense within its function
  OpKind kind;
  Location location;
  Attribute attribute;
  Dims tasks;  // the partitions that the user has pinned it to, if any
  Values results;
  absl::InlinedVector<Region*, 2> regions;
  Region* parent = nullptr;
  Op* previous = nullptr;
  Op* next = nullptr;

  Op(int id, OpKind kind, Location location, Attribute attribute);

  const OpInfo& info() const { return ir::info(kind); }
  template <class Attr>
  Attr& attr() {
    return std::get<Attr>(attribute);
  }
  template <class Attr>
  const Attr& attr() const {
    return std::get<Attr>(attribute);
  }
  Value* result() const { return results[0]; }

  const Values& operands() const { return operands_; }
  // A negative index counts from the end.
  Value* operand(int index) const {
    return operands_[index < 0 ? operands_.size() + index : index];
  }
  // The operands by their roles, as op_list.h gives them. The constants are for editing.
  static constexpr int kSource = 0, kLeft = 0, kCondition = 0, kTripCount = 0, kBuffer = 0;
  static constexpr int kRight = 1, kMask = 1, kIndices = 1, kStoredTile = 1, kIsAcquired = 1;
  static constexpr int kAccumulator = 2, kOther = 2, kAddsAccumulator = 3;
  Value* source() const { return operand(kSource); }  // the only one, or the main one
  Value* left() const { return operand(kLeft); }
  Value* right() const { return operand(kRight); }
  // Of a select, a branch, or the yield that ends a while's test.
  Value* condition() const { return operand(kCondition); }
  Value* if_true() const { return operand(1); }
  Value* if_false() const { return operand(2); }
  Value* trip_count() const { return operand(kTripCount); }
  // Of a dot.
  Value* accumulator() const { return operand(kAccumulator); }
  Value* adds_accumulator() const { return operand(kAddsAccumulator); }
  Value* left_scales() const { return operand(3); }
  Value* right_scales() const { return operand(4); }
  // Of an access to global memory.
  Value* pointer() const { return operand(0); }
  Value* mask() const { return operand(kMask); }
  Value* other() const { return operand(kOther); }
  Value* stored_value() const { return operand(2); }
  Value* expected() const { return operand(3); }
  // The tile that a tensor_store writes, or the buffer that a copy fills or empties.
  Value* block() const { return operand(-1); }
  Value* block_of_warps() const { return operand(-2); }  // the tile of a warp_copy_out
  // Of an access to shared or tensor memory, and of a channel's steps.
  Value* buffer() const { return operand(kBuffer); }
  Value* stored_tile() const { return operand(kStoredTile); }
  Value* indices() const { return operand(kIndices); }
  Op* channel() const { return operand(0)->op; }
  Value* skipped_slots() const { return operand(1); }
  Value* is_acquired() const { return operand(kIsAcquired); }

  void set_operand(int index, Value* value);
  void add_operand(Value* value);
  void erase_operand(int index);
  // The buffer through which a conversion, reduction, scan or atomic passes values between warps.
  // It is the last operand.
  Value* scratch() const;
  std::span<Value* const> operands_without_scratch() const;

  // The op whose region holds this one, or null in the kernel's body.
  Op* parent_op() const;
  bool is_inside(const Op* ancestor) const;
  bool is_loop() const { return kind == OpKind::for_ || kind == OpKind::while_; }
  void move_before(Op* anchor);
  // Unlinks the op, whose results must be unused, and drops all uses inside it.
  void erase();

 private:
  friend struct Region;
  void drop_use(int index);
  void unlink();

  Values operands_;
  // Where each operand's use list names this op, so that an edit takes constant time.
  absl::InlinedVector<int, 4> use_indices_;
};

struct Region {
  Op* parent = nullptr;
  Values arguments;
  Op* first = nullptr;
  Op* last = nullptr;  // the yield, once the region is complete

  // Inserts at the end if `anchor` is null.
  void insert_before(Op* anchor, Op* op);
  // A snapshot, so that the loop over it may insert, move and erase.
  std::vector<Op*> ops() const;
};

// How far the passes have taken a function.
enum class Level : uint8_t { traced, planned, laid_out, allocated };
constexpr auto spellings(Level) { return std::array{"traced", "planned", "laid_out", "allocated"}; }

struct FunctionAttr {
  Level level = Level::traced;
  int num_warps = 4;
  int num_stages = 3;
  int num_ctas = 1;             // the blocks that run one program
  int cluster_size = 1;         // or those that each run all of it
  bool strict_layouts = false;  // a conversion that the author has not asked for is an error
  int shared_bytes = 0;         // once allocated
  bool launch_pdl = false;      // it may start before the stream's previous kernel has finished
  bool is_cooperative = false;  // all of a launch's programs run at once, or it fails
  int programs_per_block = 1;   // if more than one, each has a warp and shared memory of its own
  bool is_persistent = false;   // one block on each multiprocessor runs its share of the programs
  bool warps_are_hint = false;  // num_warps was tuned for another compiler
  bool signs_unproved =
      false;              // a launch could not prove the dividends of analysis/ranges/dividends.h
  int schedule_rank = 0;  // each loop gets the schedule that is so many places behind the best
  int timer_buffer = -1;  // the parameter to which the times of its spans are written

  // If not, the kernel takes the grid's three extents as hidden parameters.
  bool grid_is_of_programs() const { return programs_per_block == 1 && !is_persistent; }
  int blocks_per_program() const { return num_ctas * cluster_size; }
  void fields(auto&& visit) {
    visit("level", level);
    visit("num_warps", num_warps);
    visit("num_stages", num_stages);
    visit("num_ctas", num_ctas);
    visit("cluster_size", cluster_size);
    visit("strict_layouts", strict_layouts);
    visit("shared_bytes", shared_bytes);
    visit("launch_pdl", launch_pdl);
    visit("cooperative", is_cooperative);
    visit("programs_per_block", programs_per_block);
    visit("persistent", is_persistent);
    visit("warps_are_hint", warps_are_hint);
    visit("signs_unproved", signs_unproved);
    visit("schedule_rank", schedule_rank);
    visit("timer_buffer", timer_buffer);
  }
};

// What a launch has found out about an argument, or the kernel's author has promised.
struct ArgumentFacts {
  int divisor = 1;  // of an integer, or of a pointer's address in bytes
  bool is_one = false;
  // The pointers that have this may reach each other's bytes. Any other two are disjoint.
  bool may_overlap = false;
  bool is_near = false;      // no access through the pointer lies farther from it than kNearBytes
  bool is_restrict = false;  // a launch takes it to be disjoint with no proof
  bool is_final = false;     // its author or another compiler chose `divisor`, for all launches
  void fields(auto&& visit) {
    visit("divisor", divisor);
    visit("is_one", is_one);
    visit("may_overlap", may_overlap);
    visit("near", is_near);
    visit("restrict", is_restrict);
    visit("final", is_final);
  }
};

// A stretch of the kernel's source that is timed. It is no op but a part of its ops' locations, so
// it follows them through every pass and changes no decision.
struct Span {
  std::string name;
  int parent = 0;  // as Location::span
};

// A kernel. It is the arena of its ops: an erased one stays allocated until the function dies.
class Function {
 public:
  Function(std::string name, Location location);
  Function(const Function&) = delete;
  Function& operator=(const Function&) = delete;

  std::string name;
  Location location;
  FunctionAttr attr;
  std::vector<ArgumentFacts> facts;  // one for each parameter
  // Whether pointer loads may have buffers of their own. Without, each dot stores what it needs.
  bool stages_loads = true;
  Remarks remarks;
  std::vector<Span> spans;

  Region& body() const { return *body_; }
  const Values& parameters() const { return body_->arguments; }
  Value* add_parameter(Type type, ArgumentFacts known = {});

  // The op is in no region yet.
  Op* make_op(OpKind kind, Location where, Attribute attribute);
  Region* add_region(Op* op);
  Value* add_result(Op* op, Type type);
  Value* add_argument(Region* region, Type type);

  // Bounds on the ids, for tables that are indexed by them.
  int value_count() const { return static_cast<int>(values_.size()); }
  int op_count() const { return static_cast<int>(ops_.size()); }

 private:
  std::deque<Op> ops_;
  std::deque<Value> values_;
  std::deque<Region> regions_;
  Region* body_;
};

// Visits each op before those inside it. The visitor may erase the op that it is given.
void walk(const Region& region, absl::FunctionRef<void(Op*)> visit);
// Visits `op`, then all that is inside it.
void walk(Op* op, absl::FunctionRef<void(Op*)> visit);
std::vector<Op*> find_ops(const Region& region, OpKind kind);

}  // namespace kiln::ir
