// The records of a delimited text, as libcsv splits them.

#ifndef GNNC_RUNTIME_IO_TEXT_RECORDS_H
#define GNNC_RUNTIME_IO_TEXT_RECORDS_H

#include "io/text/Numbers.h"

#include <csv.h>

namespace gnnc::runtime::io {

/// Whether it begins with what a spreadsheet leaves in place of a number, such as `#DIV/0!`.
bool isFormulaError(std::string_view text);
/// Blank lines are comments too.
bool isComment(std::string_view line);

/// One line, or several if a quoted field holds line breaks.
struct Record {
  std::string_view text;
  /// Without quotes, spaces around them, a closing comment, and empty ones at the end.
  std::vector<std::string_view> fields;
  /// With those empty ones.
  size_t cells = 0;
  int64_t lines = 0;
  bool isComment = false, hasOpenQuote = false;
  /// Whether its quotes stand where CSV has none, and so are part of its fields.
  bool hasStrayQuote = false;
};

class RecordReader {
public:
  /// A space stands for any run of spaces and tabs.
  explicit RecordReader(char delimiter);
  RecordReader(const RecordReader &) = delete;
  RecordReader &operator=(const RecordReader &) = delete;
  ~RecordReader() { csv_free(&parser); }

  /// Removes a record from `rest`. The next call overwrites it, with its fields' letters.
  const Record &take(std::string_view &rest);

private:
  void begin(bool hasQuotes);
  bool feed(std::string_view line);
  void addField(const char *start, size_t size);

  char delimiter;
  csv_parser parser{};
  Record record;
  std::string letters;
  std::vector<size_t> fieldEnds;
  bool hasEnded = false, isInComment = false, isAfterMark = false;
};

} // namespace gnnc::runtime::io

#endif
