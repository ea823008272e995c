// Marks the symbols that libkiln.so exports. Everything else, LLVM included, stays hidden.
#pragma once

#define KILN_API __attribute__((visibility("default")))
