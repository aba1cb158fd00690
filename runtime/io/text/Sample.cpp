#include "io/text/Sample.h"

#include <tuple>
#include <utility>

namespace gnnc::runtime::io {
namespace {

struct Trial {
  std::vector<Row> rows;
  std::optional<Row> unclosed, leadingEmpty;
  int numeric = 0, faults = 0;
};

/// Excel's way to state the delimiter.
bool isHint(std::string_view line) { return line.starts_with("sep=") && line.size() == 5; }

Trial tryDelimiter(std::string_view text, char delimiter) {
  constexpr size_t kSampledBytes = 1 << 18;
  Trial trial;
  RecordReader reader(delimiter);
  size_t bytes = 0;
  for (int64_t line = 1; !text.empty() && trial.rows.size() < kSampledRows &&
                         (bytes < kSampledBytes || trial.rows.size() <= 2 * kMostPreamble);) {
    std::string_view ahead = text;
    bool isSkipped = isHint(trimmed(takeLine(ahead), "\r"));
    const Record &record = reader.take(text);
    Row row(record, std::exchange(line, line + record.lines));
    if (record.hasOpenQuote && !trial.unclosed)
      trial.unclosed = row;
    if (isSkipped || record.isComment)
      continue;
    if (row.fields.empty() && !record.hasOpenQuote) {
      if (trial.rows.empty() && !trial.leadingEmpty)
        trial.leadingEmpty = row;
      continue;
    }
    bool isSplit = row.filled() >= 2;
    trial.numeric += isSplit && row.numbers() == row.filled();
    trial.faults += 2 * !isSplit + (record.hasOpenQuote || record.hasStrayQuote);
    bytes += row.text.size();
    trial.rows.push_back(std::move(row));
  }
  return trial;
}

} // namespace

Row::Row(const Record &record, int64_t line)
    : text(record.text), line(line), fields(record.fields.begin(), record.fields.end()),
      cells(record.cells) {}

Sample::Sample(std::string_view text, std::string_view name) : text(text), name(name) {
  std::string_view delimiters = ";\t,| ", rest = text;
  for (size_t line = 0; line < kMostPreamble; ++line)
    if (std::string_view hint = trimmed(takeLine(rest), "\r"); isHint(hint))
      delimiters = hint.substr(4);
  std::optional<Trial> best;
  for (char each : delimiters) {
    Trial trial = tryDelimiter(text, each);
    if (!best || std::pair(trial.numeric, -trial.faults) > std::pair(best->numeric, -best->faults))
      std::tie(best, delimiter) = std::pair(std::move(trial), each);
  }
  if (best->unclosed)
    refuseRow(*best->unclosed, "a quote is not closed");
  rows = std::move(best->rows);
  leadingEmpty = std::move(best->leadingEmpty);
}

std::string_view Sample::from(const Row &row) const {
  return text.substr(text.substr(0, row.text.data() - text.data()).rfind('\n') + 1);
}

bool countsRows(std::span<const Row> rows, size_t column) {
  int64_t next = !rows.empty() && rows[0].at(column) == "1";
  return std::ranges::all_of(rows,
                             [&](const Row &row) { return parseId(row.at(column)) == next++; });
}

bool isNumberedHeader(const Row &row, size_t first) {
  for (size_t column = 0; column < row.fields.size(); ++column)
    if (row.fields[column] != (column < first ? "" : std::to_string(column - first)))
      return false;
  return true;
}

} // namespace gnnc::runtime::io
