// How the kernels that reduce along rows divide a matrix, and go through a program's share.
//
// A program holds its rows in registers if they fit, which with a cluster they do up to a quarter
// of a million columns, and so reads them once. Otherwise it reads them again for each step.
#pragma once

#include <numbers>
#include <optional>

#include "kernel_set.h"
#include "views.h"

namespace kiln::kernels {

struct RowsConfig : Resources {
  int rows;
  int width;
  bool is_whole = true;  // `width` covers a row
  bool writes_rows = true;
  // For rows in chunks: a warp's lanes, and how many neighbouring elements each loads at once.
  int lanes = 0, run = 0;
  auto operator<=>(const RowsConfig&) const = default;
};

enum class RowsWork : uint8_t {
  reduces,  // and so passes over its rows only once, and gains nothing by holding them
  maps,     // each element, by what it has reduced
  weighs,   // the same, with a weight for each column
};

// It does not depend on the number of rows, and so nor does any row's result.
RowsConfig choose_rows_config(const Chip& chip, int columns, DType dtype, RowsWork work);
// One row for each program, `width` columns at a time.
RowsConfig rows_in_chunks(const Chip& chip, int columns, DType dtype, int warps, int width);

// Four tile widths an octave bound both the padding and the number of kernels.
int padded_row_width(int columns);

// An output with as many elements as an input has each of them in the same program, which reads it
// before it writes it.
inline View view_of_rows(const char* name, Input data, int rows, int columns) {
  return View::dense(name, data, int64_t{rows} * columns).updatable();
}

// Some columns of a program's rows.
struct Chunk {
  Tile x;       // in the dtype of the arithmetic
  Tile column;  // a row of coordinates
  Tile inside;  // whether each column exists
  Tile beside;  // the same elements of a second matrix, if there is one

  Tile load_for_columns(const Tile& vector) const {
    return tl::load(vector + column, {.mask = inside}).to(x.dtype());
  }
};

inline Tile shifted_exp(const Tile& x, const Tile& largest) {
  return tl::exp2((x - largest) * std::numbers::log2e);
}

// One block of rows of a dense matrix.
class Rows {
 public:
  using Map = std::function<Tile(const Chunk&)>;
  struct Source {
    Tile x, rows, columns;
    std::optional<Tile> beside;
  };

  Rows(const RowsConfig& config, const Source& source, const Tile& block, float padding);
  // The program's own block, of the matrix that the next three parameters describe.
  Rows(const RowsConfig& config, Parameters& parameters, float padding);

  Tile row, exists, width;

  // Each gives a column of results.
  Tile sum(const Map& map) const;
  // The largest element, and the sum of exp(x - largest).
  std::array<Tile, 2> largest_and_total() const;
  // Of equal ones, the first.
  Tile column_of_largest(const Map& map) const;
  Tile pick(const Tile& column, const Tile& mask) const;

  void store(const Tile& out, const Map& map) const;
  void for_each(const std::function<void(const Chunk&)>& visit) const;

 private:
  int threads() const { return config_.warps * config_.lanes; }
  Tile by_thread(const Tile& chunk) const;
  Chunk load(const Tile& first) const;
  Tile load(const Tile& matrix, const Tile& column, const Tile& inside) const;

  const RowsConfig& config_;
  Source source_;
  float padding_;
  DType dtype_;
  Tile starts_;
  Chunk whole_;
};

}  // namespace kiln::kernels
