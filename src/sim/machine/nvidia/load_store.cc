// PTX's loads, stores, atomics and fences (sections 9.7.9 and 9.7.13).
#include <absl/strings/str_cat.h>

#include "sim/machine/arithmetic.h"
#include "sim/machine/memory.h"
#include "sim/machine/nvidia/families.h"
#include "sim/machine/step.h"
#include "sim/machine/transfers.h"
#include "status_macros.h"

namespace kiln::sim::nvidia {
namespace {

// Takes the semantics and the scope, and returns whether the operation is a strong one (8.4).
bool take_memory_order(Statement& statement) {
  statement.take("weak");
  statement.take("mmio");
  statement.take_one_of({"cta", "cluster", "gpu", "sys"});
  return statement.take_one_of({"volatile", "relaxed", "acquire", "release", "acq_rel", "sc"})
      .has_value();
}

// There are no caches here to take a hint.
void take_cache_hints(Statement& statement) {
  statement.take_cache_hint();
  statement.take_one_of({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  statement.take("nc");
  statement.take_prefixed("L1::");
  statement.take_prefixed("L2::evict_");
  statement.take_one_of({"L2::64B", "L2::128B", "L2::256B"});
}

int take_vector_length(Statement& statement) {
  const std::optional<int> position = statement.take_one_of({"v2", "v4", "v8"});
  return position ? 2 << *position : 1;
}

// Reads the modifiers that all of these instructions have. `address` is the operand's position.
absl::StatusOr<Transfer> make_transfer(const Builder& builder, Statement& statement,
                                       const PtxType& type, int length, int address) {
  const Transfer transfer{.space = statement.take_space(),
                          .address = statement.scalar(address),
                          .offset = statement.operands[address].offset,
                          .element_bits = type.bits(),
                          .alignment = static_cast<uint64_t>(length * type.bits() / 8),
                          .is_atomic = take_memory_order(statement)};
  const bool has_256_bits = builder.chip().version >= 100 && transfer.space == Space::global;
  if (transfer.alignment == 0 || transfer.alignment > (has_256_bits ? 32 : 16)) {
    return chip_lacks(builder.chip(), statement.opcode);
  }
  return transfer;
}

}  // namespace

AtomicFunction take_atomic_function(Statement& statement, const PtxType& type) {
  struct Row {
    const char* name;
    const char* on_signed;
    const char* on_unsigned = on_signed;
    const char* on_floats = on_signed;
  };
  static constexpr Row kRows[] = {{"add", "add", "add", "fadd"},
                                  {"min", "smin", "umin", "minnum"},
                                  {"max", "smax", "umax", "maxnum"},
                                  {"and", "and"},
                                  {"or", "or"},
                                  {"xor", "xor"},
                                  {"inc", "uinc_wrap"},
                                  {"dec", "udec_wrap"},
                                  {"exch", "xchg"},
                                  {"cas", "cmpxchg"}};
  const ElementType& element = type.element;
  AtomicFunction function;
  for (const Row& row : kRows) {
    if (function || !statement.take(row.name)) continue;
    const char* on_integers = element.is_signed ? row.on_signed : row.on_unsigned;
    function = find_atomic_function(element.format != nullptr ? row.on_floats : on_integers,
                                    {.bits = element.bits, .format = element.format});
  }
  if (!function || type.count == 1) return function;
  return [function](uint64_t old, uint64_t operand, uint64_t) {
    return function(old >> 16, operand >> 16, 0) << 16 | function(old, operand, 0);
  };
}

absl::Status decode_load_store(Builder& builder, Statement& statement) {
  take_cache_hints(statement);
  const bool is_load = statement.family == "ld";
  if (statement.take("b128")) statement.modifiers.insert(statement.modifiers.end(), {"v2", "b64"});
  const int length = take_vector_length(statement);
  KILN_ASSIGN_OR_RETURN(const PtxType type, statement.take_type());
  KILN_RETURN_IF_ERROR(is_load ? statement.expect({length, 1}) : statement.expect({1, length}));
  KILN_ASSIGN_OR_RETURN(const Transfer transfer,
                        make_transfer(builder, statement, type, length, is_load ? 1 : 0));
  const Operand& data = statement.operands[is_load ? 0 : 1];
  (is_load ? emit_load : emit_store)(builder, transfer, data.registers);
  if (!is_load || type.element.format != nullptr || !type.element.is_signed)
    return absl::OkStatus();
  for (Register reg : data.registers) {
    emit_lanewise(builder, reg, {reg},
                  [from = type.bits(), to = data.bits](uint64_t value, uint64_t, uint64_t) {
                    return sign_extend(value, from) & low_bits(to);
                  });
  }
  return absl::OkStatus();
}

// st.bulk, whose operands are the address, the size and zero.
absl::Status decode_bulk_zeroing(Builder& builder, Statement& statement) {
  statement.take("weak");
  statement.take("shared::cta");
  KILN_RETURN_IF_ERROR(statement.expect({1, 1, 1}));
  if (builder.constant_value(statement.scalar(2)) != 0) return statement.malformed("stores only 0");
  builder.emit({}, {statement.address(builder, 0), statement.scalar(1)}, [](Step& step) {
    constexpr uint64_t kUnit = 8;
    for (int lane : step.lanes()) {
      const Range range{Space::shared, step.input(0)[lane], step.input(1)[lane], kUnit};
      if (range.bytes % kUnit != 0) {
        step.fail(Finding::invalid_operand, lane_bit(lane),
                  absl::StrCat("st.bulk of ", range.bytes, " bytes, which is not a multiple of 8"));
      }
      uint8_t* data = touch(step, range, access_by(step, lane_bit(lane), AccessKind::write));
      if (step.failed()) return;
      std::fill_n(data, range.bytes, 0);
    }
  });
  return absl::OkStatus();
}

absl::Status decode_atomic(Builder& builder, Statement& statement) {
  statement.take_cache_hint();
  statement.take("noftz");
  const int length = take_vector_length(statement);
  KILN_ASSIGN_OR_RETURN(const PtxType type, statement.take_type());
  if (builder.chip().version < 90 && (length > 1 || type.element.format == &kBfloat)) {
    return chip_lacks(builder.chip(), statement.opcode);
  }
  // `red` is an `atom` without a result.
  if (statement.family == "red") {
    statement.operands.insert(statement.operands.begin(), {builder.fresh(length)});
  }
  const bool compares = std::ranges::count(statement.modifiers, "cas") != 0;
  KILN_RETURN_IF_ERROR(compares ? statement.expect({1, 1, 1, 1})
                                : statement.expect({length, 1, length}));
  AtomicFunction function = take_atomic_function(statement, type);
  if (!function || (compares && length != 1)) return not_modelled(statement.opcode);
  KILN_ASSIGN_OR_RETURN(const Transfer transfer,
                        make_transfer(builder, statement, type, length, 1));
  emit_atomic(builder, transfer, statement.operands[0].registers, statement.operands[2].registers,
              statement.operands.back().registers.front(), std::move(function));
  return absl::OkStatus();
}

absl::Status decode_fence(Builder& builder, Statement& statement) {
  const bool releases_to_cluster = !statement.take("cta") && !statement.take("acquire");
  take_memory_order(statement);
  emit_fence(builder, releases_to_cluster);
  return statement.expect({});
}

absl::Status decode_proxy_fence(Builder& builder, Statement& statement) {
  builder.emit({}, {}, [space = statement.take_space()](Step& step) {
    Ordering& ordering = step.block.ordering;
    if (space != Space::global) ordering.fence_proxies(step.warp.id, step.mask, Region::shared);
    if (!is_shared(space)) ordering.fence_proxies(step.warp.id, step.mask, Region::global);
  });
  return statement.expect({});
}

absl::Status decode_cvta(Builder& builder, Statement& statement) {
  const bool to_space = statement.take("to");
  const Space space = statement.take_space();
  if (space == Space::generic || !statement.take("u64")) return not_modelled(statement.opcode);
  KILN_RETURN_IF_ERROR(statement.expect({1, 1}));
  emit_lanewise(builder, statement.scalar(0), {statement.scalar(1)},
                [to_space, space](uint64_t address, uint64_t, uint64_t) {
                  return to_space ? from_generic(space, address) : to_generic(space, address);
                });
  return absl::OkStatus();
}

absl::Status decode_prefetch(Builder& builder, Statement& statement) {
  if (statement.take("tensormap") && !builder.chip().has_tensor_maps) {
    return chip_lacks(builder.chip(), statement.opcode);
  }
  statement.take_one_of({"global", "param", "const"});
  statement.take_one_of({"L1", "L2", "L2::evict_last", "L2::evict_normal"});
  emit_nothing(builder);
  return statement.expect({1});
}

// A policy is opaque, and only ever a hint.
absl::Status decode_createpolicy(Builder& builder, Statement& statement) {
  if (!statement.take("fractional") || !statement.take("b64") || statement.operands.empty()) {
    return not_modelled(statement.opcode);
  }
  statement.take_prefixed("L2::evict_");
  builder.emit_copy({statement.scalar(0)}, {builder.constant(0)});
  return absl::OkStatus();
}

}  // namespace kiln::sim::nvidia
