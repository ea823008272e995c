// LLVM's static constructors register some thousand options, which takes longer than all the rest
// of loading libkiln.so. A process that finds its kernels in the cache needs none of them, so
// start_llvm.ld sets them aside. Only LLVM's support library works without them.
#pragma once

#include <mutex>

// Both are null in a program that was linked without the script, and has run the constructors.
extern "C" {
using Constructor = void (*)();
[[gnu::weak]] extern const Constructor kiln_llvm_constructors[];
[[gnu::weak]] extern const Constructor kiln_llvm_constructors_end[];
}

namespace kiln {

// Comes before any use of an LLVM context or back end.
inline void start_llvm() {
  static std::once_flag once;
  std::call_once(once, [] {
    for (const Constructor* next = kiln_llvm_constructors; next != kiln_llvm_constructors_end;
         ++next) {
      (*next)();
    }
  });
}

}  // namespace kiln
