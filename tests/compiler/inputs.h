// The kernels in inputs/, which the text tests share.
#pragma once

#include <fstream>
#include <memory>
#include <string>

#include "ir/text.h"

namespace kiln {

inline std::shared_ptr<const ir::Function> read_input(const std::string& name) {
  std::ifstream file(KILN_INPUTS "/" + name + ".kiln");
  return ir::parse(std::string(std::istreambuf_iterator<char>(file), {}), name + ".kiln").value();
}

}  // namespace kiln
