// Users' text in JSON.
#pragma once

#include <string>

#include <llvm/Support/JSON.h>

namespace kiln::driver {

// JSON holds only UTF-8, so any other byte becomes the replacement character.
inline llvm::json::Value json_text(const std::string& text) {
  return llvm::json::isUTF8(text) ? text : llvm::json::fixUTF8(text);
}

}  // namespace kiln::driver
