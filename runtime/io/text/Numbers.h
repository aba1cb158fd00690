// Numbers as people and spreadsheets write them.

#ifndef GNNC_RUNTIME_IO_TEXT_NUMBERS_H
#define GNNC_RUNTIME_IO_TEXT_NUMBERS_H

#include "io/text/Text.h"

namespace gnnc::runtime::io {

/// A whole number, perhaps written as a float.
std::optional<int64_t> parseId(std::string_view field);
/// Its decimal mark may be a comma, and it may group thousands where that is plain.
std::optional<double> parseDecimal(std::string_view field);
/// Whether it is a finite decimal. "Nan" and "Inf" are names too.
bool isNumber(std::string_view field);

/// The first line, or 0, with a number that has a point; a comma; a comma that parts no thousands.
struct DecimalMarks {
  int64_t point = 0, comma = 0, decimalComma = 0;

  void note(std::string_view number, int64_t line);
  void append(const DecimalMarks &later);
  /// Refuses a text whose commas may group thousands.
  void check(char delimiter, std::string_view name) const;
};

} // namespace gnnc::runtime::io

#endif
