// For formats whose specification fixes each word.

#ifndef GNNC_RUNTIME_IO_TEXT_SCANNER_H
#define GNNC_RUNTIME_IO_TEXT_SCANNER_H

#include "io/text/Text.h"

#include <algorithm>

namespace gnnc::runtime::io {

/// Reads a text line by line, and each line word by word.
class Scanner {
public:
  Scanner(std::string_view text, char commentMark, std::string_view name)
      : rest(text), name(name), commentMark(commentMark) {}

  bool nextLine() {
    if (rest.empty())
      return false;
    line = takeLine(rest);
    ++lineNumber;
    return true;
  }

  /// Skips comments and blank lines.
  bool nextData() {
    while (nextLine())
      if (size_t at = line.find_first_not_of(kSpaces); at != line.npos && line[at] != commentMark)
        return true;
    return false;
  }

  std::string keyword() { return lowered(word().substr(0, 40)); }

  template <typename Number>
  Number number(const char *what) {
    std::string_view text = word();
    std::optional<Number> value = parseNumber<Number>(text);
    if (!value)
      expect(false, "expected ", what, ", but found ", excerpt(text));
    return *value;
  }

  bool isAtEndOfLine() const { return line.find_first_not_of(kSpaces) == line.npos; }

  void endLine() {
    if (std::string_view extra = word(); !extra.empty())
      expect(false, "expected the end of the line, but found ", excerpt(extra));
  }

  template <typename... Parts>
  void expect(bool condition, const Parts &...parts) const {
    if (!condition)
      refuse(concat(name, ":", std::max<size_t>(lineNumber, 1)), parts...);
  }

private:
  static constexpr std::string_view kSpaces = " \t\r";

  std::string_view word() {
    line.remove_prefix(std::min(line.find_first_not_of(kSpaces), line.size()));
    std::string_view text = line.substr(0, line.find_first_of(kSpaces));
    line.remove_prefix(text.size());
    return text;
  }

  std::string_view rest, name, line;
  char commentMark;
  size_t lineNumber = 0;
};

} // namespace gnnc::runtime::io

#endif
