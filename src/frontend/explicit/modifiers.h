// How PTX spells the enums of <kiln/ptx.h>. Each starts with its dot, and `none` is empty.
#pragma once

#include <kiln/ptx.h>

#include "frontend/explicit/access.h"

namespace kiln::ptx {

// A value outside its enum gets a spelling that no form has.
template <class Enum, size_t kCount>
const char* pick(Enum value, const char* const (&spellings)[kCount]) {
  const auto index = static_cast<size_t>(value);
  return index < kCount ? spellings[index] : ".?";
}

inline const char* spell(Semantic value) {
  return pick(value, {"", ".weak", ".relaxed", ".acquire", ".release", ".acq_rel", ".sc"});
}
inline const char* spell(Scope value) {
  return pick(value, {"", ".cta", ".cluster", ".gpu", ".sys"});
}
inline const char* spell(Space value) {
  return pick(value, {"", ".global", ".shared::cta", ".shared::cluster"});
}
inline const char* spell(CacheOperator value) {
  return pick(value, {"", ".ca", ".cg", ".cs", ".lu", ".cv", ".wb", ".wt"});
}
inline const char* spell(Prefetch value) {
  return pick(value, {"", ".L2::64B", ".L2::128B", ".L2::256B"});
}
inline const char* spell(Operation value) {
  return pick(value, {".add", ".min", ".max", ".inc", ".dec", ".and", ".or", ".xor", ".exch"});
}
inline const char* spell(Rounding value) { return pick(value, {".rn", ".rz", ".rm", ".rp"}); }
inline const char* spell(bool present, const char* modifier) { return present ? modifier : ""; }

inline const char* spell(const CacheHint& hint) {
  return spell(hint.eviction != Eviction::none || frontend::is_given(hint.policy),
               ".L2::cache_hint");
}
// The operand that goes with that, which is not given if there is no hint.
Operand policy_of(const CacheHint& hint, SourceLine line);

// Fails if `address` is a pointer to const.
void check_writable(const char* name, const Operand& address);

}  // namespace kiln::ptx
