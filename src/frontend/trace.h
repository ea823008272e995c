// The state behind the language's functions while a kernel's lambda runs on this thread.
#pragma once

#include <kiln/kernel.h>
#include <kiln/lang/memory.h>
#include <kiln/lang/target_info.h>

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/hash/hash.h>
#include <absl/status/statusor.h>

#include "ir/core/builder.h"

namespace kiln::frontend {

using lang::Operand;
using lang::SourceLine;
using lang::Tile;

using TargetInfo = std::optional<lang::target_info::Target>;

// All that a kernel is made from.
struct Definition {
  std::string name;
  KernelOptions options;
  std::vector<detail::ParameterType> parameters;
  detail::UntypedKernel::Body body;
  SourceLine line;
};

struct Traced {
  absl::Status status;                     // the first mistake
  std::unique_ptr<ir::Function> function;  // after one, only its name and parameters are sound
  bool depends_on_target = false;
};

// Calls the lambda, and several times more if it has loops or branches to check.
Traced trace_kernel(const Definition& definition, const TargetInfo& target);

ir::Location location_of(SourceLine line);

class Body;
struct BodyLog;

// What a trace has numbered so far.
struct Tally {
  uint64_t variables = 0;
  int bodies = 0;  // of the user's
  int reports = 0;
};

// The kernel's buffers in tensor memory so far.
struct TensorMemoryUse {
  int columns = 0;
  SourceLine line;                    // of the first
  ir::Op* allocation = nullptr;       // the intrinsic, which gets its size last
  ir::Value* address_word = nullptr;  // where it puts the address, in shared memory
};

// The serial numbers of live Tile objects, oldest first.
using Variables = std::vector<uint64_t>;

// The spans that timer::start has opened. They are kept while the timers are off too, so that the
// same mistakes are reported either way.
struct Timers {
  struct OpenSpan {
    std::string name;
    int number;  // as ir::Location::span; 0 if it is not recorded
  };
  bool are_on = false;
  std::vector<OpenSpan> open;  // the outermost first

  int innermost() const { return open.empty() ? 0 : open.back().number; }
};

class Trace {
 public:
  Trace(const Definition& definition, TargetInfo target);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  // Null outside a kernel's lambda.
  static Trace* current();

  ir::Function& function() const { return *function_; }
  // Appends to the innermost open region, at the line of the call in progress.
  ir::Builder builder() const {
    ir::Location location = location_;
    location.span = timers.innermost();
    return {*function_, open_regions_.back(), nullptr, location, tasks};
  }
  void open(ir::Region* region) { open_regions_.push_back(region); }
  void close() { open_regions_.pop_back(); }

  // Records a mistake in the call in progress, and gives a stand-in so that the caller can go on.
  template <class... Pieces>
  ir::Value* fail(const Pieces&... pieces) {
    return fail_with(absl::StrCat(pieces...));
  }
  // Fails if a complete op breaks its type rule.
  bool check(const ir::Op* op);
  int failures() const { return failures_; }
  Traced finish();

  const KernelOptions& options() const { return options_; }
  const TargetInfo& ask_for_target();
  int count_report() { return tally.reports++; }
  bool is_in_call() const { return call_name_ != nullptr; }
  // Whether it is only there to be compared with the real trace.
  bool is_check() const;
  // Adds to a digest of all that the lambda has asked for. After a mistake the IR lacks much of it.
  void transcribe(const auto&... request) { transcript_ = absl::HashOf(transcript_, request...); }
  size_t transcript() const { return transcript_; }

  Tile tile(ir::Value* value) const;
  // What a handle refers to. Fails if that is nothing, or cannot be used here.
  ir::Value* resolve(detail::Handle handle);
  bool is_usable(detail::Handle handle) const;

  // Each trace has serial numbers of its own, so that none knows a tile that another has left.
  uint64_t first_serial() const { return id_ << 32; }
  uint64_t add_variable(const Tile* tile);
  void remove_variable(uint64_t serial);
  Variables variables() const;
  // Null if the tile has been destroyed.
  detail::Handle* binding(uint64_t serial) const;
  detail::Handle handle(ir::Value* value) const { return {value, id_}; }

  Body* body = nullptr;         // the innermost
  ir::Dims tasks;               // of the innermost async_task
  bool is_traced_once = false;  // as its author has asked
  BodyLog* log = nullptr;       // if the user's bodies are being checked
  Tally tally;
  TensorMemoryUse tensor_memory;
  Timers timers;

 private:
  friend class Call;
  ir::Value* fail_with(const std::string& message);

  absl::Status complete();

  Trace* outer_;
  uint64_t id_;
  std::unique_ptr<ir::Function> function_;
  std::vector<ir::Region*> open_regions_;
  std::map<uint64_t, const Tile*> variables_;
  KernelOptions options_;
  TargetInfo target_;
  bool depends_on_target_ = false;
  absl::Status status_;
  int failures_ = 0;
  size_t transcript_ = 0;
  ir::Value* stand_in_ =
      nullptr;  // one for all mistakes, since a C++ loop may repeat them for long
  const char* call_name_ = nullptr;
  ir::Location location_;
};

// Marks a call of the user's. Ops and mistakes get its line and name, also those of the language's
// functions that it calls in turn. The user's own bodies and combiners run outside any Call.
class Call {
 public:
  Call(const char* name, SourceLine line);
  Call(const char* name, ir::Location location);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

 private:
  Trace* outermost_in_ = nullptr;
};

// Runs `build` as a Call and checks the ops that it adds. After a mistake the result is poison.
Tile traced(const char* name, SourceLine line, absl::FunctionRef<ir::Value*(Trace&)> build);
// For the functions that are made of others: fails the call in progress unless `condition` holds.
template <class... Pieces>
bool require(bool condition, const Pieces&... pieces) {
  if (Trace* trace = Trace::current(); trace && !condition) trace->fail(pieces...);
  return condition;
}
// The result of a call that has failed.
Tile poison();

}  // namespace kiln::frontend

namespace kiln::detail {

// The front end's way into the public classes.
struct TraceAccess {
  using Kind = lang::Operand::Kind;

  static Handle& handle(const lang::Tile& tile) { return tile.handle_; }
  static Handle handle(const lang::Operand& operand) { return operand.handle_; }
  static Kind kind(const lang::Operand& operand) { return operand.kind_; }
  static uint64_t bits(const lang::Operand& operand) { return operand.bits_; }
  static bool is_negative(const lang::Operand& operand) { return operand.is_negative_; }
  static double real(const lang::Operand& operand) { return operand.real_; }
  static lang::SourceLine line(const lang::Operand& operand) { return operand.line_; }

  // For BlockPointer and TensorDescriptor.
  static auto& tensor(auto& owner) { return owner.tensor_; }
  static auto& offsets(auto& pointer) { return pointer.offsets_; }
  static auto& wide_offsets(auto& pointer) { return pointer.wide_offsets_; }
  static auto& pads_with_nan(auto& descriptor) { return descriptor.pads_with_nan_; }
};

}  // namespace kiln::detail
