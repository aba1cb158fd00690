// A file's text, and its lines and numbers.

#ifndef GNNC_RUNTIME_IO_TEXT_TEXT_H
#define GNNC_RUNTIME_IO_TEXT_TEXT_H

#include "io/Storage.h"

#include <charconv>
#include <optional>

namespace gnnc::runtime::io {

/// Has no byte-order mark, and ends each line by '\n'.
struct Text {
  Buffer<char> bytes;
  /// If these are only the first lines of the file, the offset at which they end; otherwise 0.
  uint64_t cutAt = 0;
  /// Whether nothing said how it was encoded, and it was not UTF-8.
  bool isAssumedWindows = false;
};

/// In UTF-8. `encoding` is a name that iconv knows, or null. A caller that needs only digits may
/// get other letters as they were stored. If the file needs no conversion, only the lines within
/// `mostBytes` are read.
Text readText(const File &file, const char *encoding, bool needsLetters,
              uint64_t mostBytes = UINT64_MAX);

/// Does not keep the text alive.
inline SharedFile viewAsFile(std::string_view text) { return memoryFile("", text, nullptr); }

inline std::string_view trimmed(std::string_view text, std::string_view spaces = " \t\r") {
  text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
  return text.substr(0, text.find_last_not_of(spaces) + 1);
}

/// Removes a line from `rest`, and returns it without its end.
inline std::string_view takeLine(std::string_view &rest) {
  std::string_view line = rest.substr(0, rest.find('\n'));
  rest.remove_prefix(std::min(line.size() + 1, rest.size()));
  return line;
}

template <typename Number>
std::optional<Number> parseNumber(std::string_view text) {
  text.remove_prefix(text.starts_with('+') && !text.starts_with("+-"));
  Number number{};
  auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number)
                                                                  : std::nullopt;
}

/// Only letters of ASCII change.
std::string lowered(std::string_view text);

} // namespace gnnc::runtime::io

#endif
