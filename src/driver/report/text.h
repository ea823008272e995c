// The report's parts as plain text.
#pragma once

#include <string>

#include "driver/report/summary.h"

namespace kiln::driver {

std::string to_text(const Summary& summary);
std::string to_text(const Table& table);

// How much of a layout to draw, from its first element.
struct Window {
  int rows = 16;
  int columns = 16;
};

// The thread and register that hold each element of a tile, or the bank of each of a buffer's. All
// dimensions but the last count rows.
std::string draw_layout(const ir::Value& value, int number, const ir::Banks& banks, Window window);

}  // namespace kiln::driver
