// The first rows of a delimited text, from which its layout is found.

#ifndef GNNC_RUNTIME_IO_TEXT_SAMPLE_H
#define GNNC_RUNTIME_IO_TEXT_SAMPLE_H

#include "io/text/Records.h"

#include <algorithm>

namespace gnnc::runtime::io {

/// The most rows of titles and header.
constexpr size_t kMostPreamble = 8;
constexpr size_t kSampledRows = 256;

/// A record that keeps its letters.
struct Row {
  std::string_view text;
  int64_t line = 0;
  std::vector<std::string> fields;
  size_t cells = 0;

  Row(const Record &record, int64_t line);
  size_t numbers() const { return std::ranges::count_if(fields, isNumber); }
  size_t filled() const { return fields.size() - std::ranges::count(fields, ""); }
  std::string_view at(size_t column) const {
    return column < fields.size() ? fields[column] : std::string_view();
  }
};

struct Sample {
  std::string_view text, name;
  char delimiter = ' ';
  /// Without comments and empty rows.
  std::vector<Row> rows;
  /// The first row of empty cells, if it comes before those.
  std::optional<Row> leadingEmpty;

  /// Takes the delimiter that makes the most rows of numbers or, failing that, the fewest rows that
  /// are not split.
  Sample(std::string_view text, std::string_view name);

  /// The text from the start of a row's line.
  std::string_view from(const Row &row) const;

  template <typename... Parts>
  [[noreturn]] void refuseRow(const Row &row, const Parts &...parts) const {
    refuse(concat(name, ":", row.line), parts..., "; the line is ", excerpt(row.text));
  }
};

/// Whether a column counts from 0 or 1.
bool countsRows(std::span<const Row> rows, size_t column = 0);
/// Whether its fields from `first` on are 0, 1, 2 and so on, as pandas calls unnamed columns.
bool isNumberedHeader(const Row &row, size_t first);

} // namespace gnnc::runtime::io

#endif
