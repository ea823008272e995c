// The compiler's decisions about one kernel, as tables that the page and the text both show.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "driver/compile.h"

namespace kiln::driver {

struct Figure {
  std::string name;
  std::string value;
  std::string detail;
  bool is_warning = false;
};

struct Table {
  // A stretch of the table's scale, which goes from 0 to 1.
  struct Bar {
    double begin;
    double end;
  };
  struct Row {
    ir::Location place;  // if it has one
    std::vector<std::string> cells;
    std::optional<Bar> bar;
    bool operator==(const Row& other) const { return place == other.place && cells == other.cells; }
  };

  std::string title;
  std::vector<std::string> columns;
  std::vector<Row> rows;
};

struct Summary {
  std::string kernel;
  std::string target;
  std::vector<Figure> figures;
  std::vector<Table> tables;
};

// Both need a compilation that has kept its stages.
Summary summarize(const Compilation& compilation);
Table tabulate_passes(const Compilation& compilation);

// "file:line", without the file's folder.
std::string short_text(ir::Location place);

}  // namespace kiln::driver
