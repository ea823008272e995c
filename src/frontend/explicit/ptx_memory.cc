// The intrinsics that load, store and copy.
#include <kiln/lang/arithmetic.h>
#include <kiln/lang/control.h>

#include <algorithm>

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>

#include "frontend/explicit/modifiers.h"

namespace kiln::ptx {
namespace {

using namespace frontend;
using absl::StrCat;
using enum DType;

constexpr const char* kCompletes = ".mbarrier::complete_tx::bytes";
constexpr int kLongestVector = 8;

const char* space_of(const Operand& address, Space space) {
  const ir::Element element = element_of(address);
  if (space != Space::none) return spell(space);
  if (element.is_pointer) return spell(Space::global);
  return spell(element.bytes() < 8 ? Space::shared_cta : Space::none);
}

std::string eviction_at(const char* level, Eviction eviction) {
  if (eviction == Eviction::none) return "";
  return StrCat(level, pick(eviction, {"", "evict_normal", "evict_unchanged", "evict_first",
                                       "evict_last", "no_allocate"}));
}

std::string type_suffix(DType dtype, int count) {
  return StrCat(count == 1 ? "" : StrCat(".v", count), ".b", ir::bit_width(dtype));
}

// `name` is as in ld_acquire, and so has the start of the opcode.
std::string access_opcode(const char* name, const Operand& address, DType dtype, int count,
                          const AccessOptions& options) {
  const bool is_scoped = absl::StrContains(name, "_re") || absl::StrContains(name, "_acquire");
  const Scope scope = is_scoped && options.scope == Scope::none ? Scope::gpu : options.scope;
  return StrCat(absl::StrReplaceAll(name, {{"_", "."}}), spell(options.weak, ".weak"), spell(scope),
                space_of(address, options.space), spell(options.cop),
                eviction_at(".L1::", options.l1_evict), eviction_at(".L2::", options.l2_evict),
                spell(options.cache_hint), spell(options.prefetch), type_suffix(dtype, count));
}

Fragment load(const char* name, const Operand& address, DType dtype, int count,
              const AccessOptions& options) {
  return invoke({name,
                 line_of(address),
                 access_opcode(name, address, dtype, count, options),
                 {address, policy_of(options.cache_hint, line_of(address))},
                 std::vector(std::clamp(count, 1, kLongestVector), dtype)});
}

// A value for the memory at `address`.
Operand value_for(const Operand& address, const Operand& value) {
  const ir::Element element = element_of(address);
  return element.is_pointer ? typed(value, element.dtype) : value;
}

void store(const char* name, const Operand& address, const Values& values,
           const AccessOptions& options) {
  const Call call(name, line_of(address));
  check_writable(name, address);
  std::vector operands = {address};
  for (const Operand& value : values.elements) operands.push_back(value_for(address, value));
  const std::string opcode = access_opcode(name, address, element_of(operands.back()).dtype,
                                           std::ssize(values.elements), options);
  operands.push_back(policy_of(options.cache_hint, line_of(address)));
  invoke({name, line_of(address), opcode, operands});
}

// The operation and the type, such as ".min.s32".
std::string atomic_suffix(Operation operation, DType dtype) {
  const int bits = ir::bit_width(dtype);
  const char* kind = ir::is_signed(dtype) ? ".s" : ".u";
  if (ir::is_float(dtype)) kind = dtype == bfloat16 ? ".bf" : ".f";
  // The sign makes no difference to a sum, and PTX has the signed one for 32 bits only.
  if (operation == Operation::add && dtype == int64) kind = ".u";
  if (operation >= Operation::bit_and) kind = ".b";
  return StrCat(spell(operation), spell(ir::is_float(dtype) && bits == 16, ".noftz"), kind, bits);
}

// Without an operation it compares and swaps.
Tile atomic(const char* name, const Operand& address, std::vector<Operand> operands,
            std::optional<Operation> operation, const AtomicOptions& options) {
  const Call call(name, line_of(address));
  check_writable(name, address);
  for (Operand& operand : operands) operand = value_for(address, operand);
  const DType dtype = element_of(operands.back()).dtype;
  const bool returns = absl::StartsWith(name, "atom");
  const std::string opcode =
      StrCat(returns ? "atom" : "red", spell(options.sem), spell(options.scope),
             space_of(address, options.space), spell(options.cache_hint),
             operation ? atomic_suffix(*operation, dtype) : ".cas" + type_suffix(dtype, 1));
  operands.insert(operands.begin(), address);
  operands.push_back(policy_of(options.cache_hint, line_of(address)));
  return invoke({name, line_of(address), opcode, operands, std::vector(returns ? 1 : 0, dtype)})[0];
}

// The modifiers that end a bulk copy's opcode, and their operands.
Invocation with_options(Invocation copy, const BulkOptions& options) {
  absl::StrAppend(&copy.opcode, spell(is_given(options.cta_mask), ".multicast::cluster"),
                  spell(options.cache_hint), spell(is_given(options.byte_mask), ".cp_mask"));
  const auto mask = [](const Operand& bits) -> Operand {
    return is_given(bits) ? Operand(lang::cast(bits, uint16)) : bits;
  };
  copy.operands.insert(
      copy.operands.end(),
      {mask(options.cta_mask), policy_of(options.cache_hint, copy.line), mask(options.byte_mask)});
  return copy;
}

std::string tensor_rank(const Coordinates& coordinates) {
  return StrCat(".tensor.", coordinates.size(), "d");
}

// A tensor operand with the operands that come before and after it.
std::vector<Operand> around(const Operand& before, const Operand& tensor_map,
                            const Coordinates& coordinates, const Operand& after) {
  std::vector operands = {before, tensor_map};
  operands.insert(operands.end(), coordinates.begin(), coordinates.end());
  operands.push_back(after);
  return operands;
}

}  // namespace

// The encodings are those that CUTLASS passes to its tensor copies.
Operand policy_of(const CacheHint& hint, SourceLine line) {
  if (is_given(hint.policy)) return typed(hint.policy, uint64);
  switch (hint.eviction) {
    case Eviction::none: return {};
    case Eviction::normal: return 0x1000'0000'0000'0000;
    case Eviction::first: return 0x12f0'0000'0000'0000;
    case Eviction::last: return 0x14f0'0000'0000'0000;
    default: fail("cache_hint", line, "the eviction of a cache hint is normal, first or last");
  }
  return {};
}

void check_writable(const char* name, const Operand& address) {
  const ir::Element element = element_of(address);
  if (!element.is_const) return;
  fail(
      name, line_of(address),
      StrCat("it writes through ", element.text(), ": drop the const from the kernel's parameter"));
}

Fragment ld(const Operand& address, DType dtype, int count, const AccessOptions& options) {
  return load("ld", address, dtype, count, options);
}

Tile ld(const Operand& address, DType dtype, const AccessOptions& options) {
  return ld(address, dtype, 1, options)[0];
}

Fragment ld_relaxed(const Operand& address, DType dtype, int count, const AccessOptions& options) {
  return load("ld_relaxed", address, dtype, count, options);
}

Tile ld_relaxed(const Operand& address, DType dtype, const AccessOptions& options) {
  return ld_relaxed(address, dtype, 1, options)[0];
}

Fragment ld_acquire(const Operand& address, DType dtype, int count, const AccessOptions& options) {
  return load("ld_acquire", address, dtype, count, options);
}

Tile ld_acquire(const Operand& address, DType dtype, const AccessOptions& options) {
  return ld_acquire(address, dtype, 1, options)[0];
}

Fragment ld_volatile(const Operand& address, DType dtype, int count, const AccessOptions& options) {
  return load("ld_volatile", address, dtype, count, options);
}

Tile ld_volatile(const Operand& address, DType dtype, const AccessOptions& options) {
  return ld_volatile(address, dtype, 1, options)[0];
}

Tile ld_mmio(const Operand& pointer, DType dtype) {
  return invoke({"ld_mmio",
                 line_of(pointer),
                 "ld.mmio.relaxed.sys.global" + type_suffix(dtype, 1),
                 {pointer},
                 {dtype}})[0];
}

Tile ld_global_acquire(const Operand& pointer) {
  return ld_acquire(pointer, element_of(pointer).dtype, {.space = Space::global});
}

void st(const Operand& address, const Values& values, const AccessOptions& options) {
  store("st", address, values, options);
}

void st_relaxed(const Operand& address, const Values& values, const AccessOptions& options) {
  store("st_relaxed", address, values, options);
}

void st_release(const Operand& address, const Values& values, const AccessOptions& options) {
  store("st_release", address, values, options);
}

void st_volatile(const Operand& address, const Values& values, const AccessOptions& options) {
  store("st_volatile", address, values, options);
}

void st_mmio(const Operand& pointer, const Operand& value) {
  check_writable("st_mmio", pointer);
  const Operand stored = value_for(pointer, value);
  invoke({"st_mmio",
          line_of(pointer),
          "st.mmio.relaxed.sys.global" + type_suffix(element_of(stored).dtype, 1),
          {pointer, stored}});
}

Tile atom_scalar(const Operand& address, const Operand& value, Operation operation,
                 const AtomicOptions& options) {
  return atomic("atom_scalar", address, {value}, operation, options);
}

Tile atom_cas(const Operand& address, const Operand& expected, const Operand& value,
              const AtomicOptions& options) {
  return atomic("atom_cas", address, {expected, value}, std::nullopt, options);
}

void red_scalar(const Operand& address, const Operand& value, Operation operation,
                const AtomicOptions& options) {
  atomic("red_scalar", address, {value}, operation, options);
}

Tile mapa(const Operand& address, const Operand& rank) {
  if (element_of(address).bytes() == 8) return map_shared_rank(address, rank);
  return invoke(
      {"mapa", line_of(address), "mapa.shared::cluster.u32", {address, rank}, {uint32}})[0];
}

Tile map_shared_rank(const Operand& address, const Operand& rank) {
  return invoke({"mapa", line_of(address), "mapa.u64", {address, rank}, {uint64}})[0];
}

void st_async(const Operand& address, const Fragment& values, const Operand& mbarrier) {
  invoke({"st_async", line_of(address),
          StrCat("st.async.shared::cluster", kCompletes,
                 type_suffix(values[0].dtype(), values.size())),
          around(address, {}, Values(values).elements, mbarrier)});
}

void cp_async(const Operand& destination, const Operand& source, int bytes,
              const CopyOptions& options) {
  const Call call("cp_async", line_of(destination));
  const bool is_predicated = is_given(options.predicate);
  const auto run = [&] {
    // Only the widest form can bypass L1, which has nothing to offer data that is read once.
    const std::string opcode =
        StrCat("cp.async", bytes == 16 ? ".cg" : ".ca", ".shared::cta.global",
               spell(options.cache_hint), spell(options.prefetch));
    const Tile bytes_read =
        is_predicated && options.fill_zero ? lang::where(options.predicate, bytes, 0) : Tile(bytes);
    invoke({"cp_async",
            line_of(destination),
            opcode,
            {destination, source, bytes, bytes_read,
             policy_of(options.cache_hint, line_of(destination))}});
  };
  is_predicated && !options.fill_zero ? lang::if_(options.predicate, run) : run();
}

void cp_async_commit_group(SourceLine line) {
  invoke({"cp_async_commit_group", line, "cp.async.commit_group"});
}

void cp_async_wait_group(int pending, SourceLine line) {
  invoke({"cp_async_wait_group", line, "cp.async.wait_group", {pending}});
}

void cp_async_mbarrier_arrive(const Operand& mbarrier, bool noinc) {
  invoke({"cp_async_mbarrier_arrive",
          line_of(mbarrier),
          StrCat("cp.async.mbarrier.arrive", spell(noinc, ".noinc"), ".shared::cta.b64"),
          {mbarrier}});
}

void cp_async_bulk(const Operand& destination, const Operand& source, const Operand& bytes,
                   const Operand& mbarrier) {
  cp_async_bulk_g2s_cta(destination, source, bytes, mbarrier);
}

// A block's own addresses are also addresses in its cluster, and that form needs an older PTX.
void cp_async_bulk_g2s_cta(const Operand& destination, const Operand& source, const Operand& bytes,
                           const Operand& mbarrier, const CacheHint& cache_hint) {
  cp_async_bulk_g2s_cluster(destination, source, bytes, mbarrier, {cache_hint});
}

void cp_async_bulk_g2s_cluster(const Operand& destination, const Operand& source,
                               const Operand& bytes, const Operand& mbarrier,
                               const BulkOptions& options) {
  invoke(with_options({"cp_async_bulk_g2s_cluster",
                       line_of(destination),
                       StrCat("cp.async.bulk.shared::cluster.global", kCompletes),
                       {destination, source, bytes, mbarrier}},
                      options));
}

void cp_async_bulk_s2s_cluster(const Operand& destination, const Operand& source,
                               const Operand& bytes, const Operand& mbarrier) {
  invoke({"cp_async_bulk_s2s_cluster",
          line_of(destination),
          StrCat("cp.async.bulk.shared::cluster.shared::cta", kCompletes),
          {destination, source, bytes, mbarrier}});
}

void cp_async_bulk_shared_to_cluster(const Operand& destination, const Operand& source,
                                     const Operand& bytes, const Operand& mbarrier) {
  cp_async_bulk_s2s_cluster(destination, source, bytes, mbarrier);
}

void cp_async_bulk_s2g(const Operand& destination, const Operand& source, const Operand& bytes,
                       const BulkOptions& options) {
  check_writable("cp_async_bulk_s2g", destination);
  invoke(with_options({"cp_async_bulk_s2g",
                       line_of(destination),
                       "cp.async.bulk.global.shared::cta.bulk_group",
                       {destination, source, bytes}},
                      options));
}

void cp_async_bulk_tensor_global_to_cluster(const Operand& destination, const Operand& mbarrier,
                                            const Operand& tensor_map,
                                            const Coordinates& coordinates,
                                            const BulkOptions& options) {
  invoke(with_options({"cp_async_bulk_tensor_global_to_cluster", line_of(destination),
                       StrCat("cp.async.bulk", tensor_rank(coordinates),
                              ".shared::cluster.global.tile", kCompletes),
                       around(destination, tensor_map, coordinates, mbarrier)},
                      options));
}

void cp_async_bulk_tensor_global_to_cluster_prefetch(const Operand& tensor_map,
                                                     const Coordinates& coordinates,
                                                     const CacheHint& cache_hint) {
  invoke(
      with_options({"cp_async_bulk_tensor_global_to_cluster_prefetch", line_of(tensor_map),
                    StrCat("cp.async.bulk.prefetch", tensor_rank(coordinates), ".L2.global.tile"),
                    around({}, tensor_map, coordinates, {})},
                   {cache_hint}));
}

void cp_async_bulk_tensor_shared_to_global(const Operand& source, const Operand& tensor_map,
                                           const Coordinates& coordinates,
                                           const CacheHint& cache_hint) {
  invoke(with_options(
      {"cp_async_bulk_tensor_shared_to_global", line_of(source),
       StrCat("cp.async.bulk", tensor_rank(coordinates), ".global.shared::cta.tile.bulk_group"),
       around({}, tensor_map, coordinates, source)},
      {cache_hint}));
}

void cp_async_bulk_tensor_shared_to_global_reduce(const Operand& source, const Operand& tensor_map,
                                                  Operation operation,
                                                  const Coordinates& coordinates,
                                                  const CacheHint& cache_hint) {
  invoke(with_options({"cp_async_bulk_tensor_shared_to_global_reduce", line_of(source),
                       StrCat("cp.reduce.async.bulk", tensor_rank(coordinates),
                              ".global.shared::cta", spell(operation), ".tile.bulk_group"),
                       around({}, tensor_map, coordinates, source)},
                      {cache_hint}));
}

void prefetch_tensormap(const Operand& tensor_map) {
  invoke({"prefetch_tensormap", line_of(tensor_map), "prefetch.tensormap", {tensor_map}});
}

void cp_async_bulk_commit_group(SourceLine line) {
  invoke({"cp_async_bulk_commit_group", line, "cp.async.bulk.commit_group"});
}

void cp_async_bulk_wait_group(int pending, bool read, SourceLine line) {
  invoke({"cp_async_bulk_wait_group",
          line,
          StrCat("cp.async.bulk.wait_group", spell(read, ".read")),
          {pending}});
}

}  // namespace kiln::ptx
