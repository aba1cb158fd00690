#include "io/graphs/Fields.h"

#include <algorithm>
#include <cmath>

namespace gnnc::runtime::io {

bool isComment(std::string_view line) {
  line = trimmed(line, " \t\r\x1a");
  // A spreadsheet quotes a comment that holds its delimiter.
  line.remove_prefix(line.starts_with("\"# "));
  // It also leaves these in place of a number.
  for (const char *error : {"#N/A", "#DIV/0!", "#REF!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!"})
    if (line.starts_with(error))
      return false;
  return line.empty() || line[0] == '#' || line[0] == '%' || line.starts_with("//");
}

bool splitFields(std::string_view line, char delimiter, Fields &fields) {
  std::string_view spaces = delimiter == '\t' ? " \r" : " \t\r";
  std::string_view ends = delimiter == ' ' ? " \t\r" : std::string_view(&delimiter, 1);
  fields.clear();
  for (line = trimmed(line, spaces); !line.empty() && !line.starts_with("# ");) {
    size_t closed = 0;
    if (line[0] == '"') {
      for (closed = line.find('"', 1);
           closed != line.npos && line.substr(closed).starts_with("\"\"");)
        closed = line.find('"', closed + 2);
      if (closed == line.npos)
        return false;
    }
    size_t end = std::min(line.find_first_of(ends, closed), line.size()),
           comment = line.substr(0, end).find(" # ", closed);
    // A name may hold the mark.
    if (comment < end && !parseWeight(trimmed(line.substr(0, comment), spaces)))
      comment = line.npos;
    std::string_view field = trimmed(line.substr(0, std::min(end, comment)), spaces);
    fields.push_back(closed && closed + 1 == field.size() ? field.substr(1, closed - 1) : field);
    line = comment < end ? "" : trimmed(line.substr(std::min(end + 1, line.size())), spaces);
  }
  while (!fields.empty() && fields.back().empty())
    fields.pop_back();
  return true;
}

std::optional<int64_t> parseId(std::string_view field) {
  if (std::optional<int64_t> whole = parseNumber<int64_t>(field))
    return whole;
  std::optional<double> number = parseNumber<double>(field);
  if (!number || *number != std::trunc(*number) || std::abs(*number) >= 0x1p53)
    return std::nullopt;
  // A spreadsheet prints 123456789012 as 1.23457E+11, which is another number.
  std::string_view mantissa = field.substr(0, field.find_first_of("eE"));
  size_t digits = std::ranges::count_if(mantissa, [](unsigned char c) { return std::isdigit(c); });
  auto id = static_cast<int64_t>(*number);
  bool isRounded = digits > 1 && digits < std::to_string(std::abs(id)).size();
  return isRounded ? std::nullopt : std::optional(id);
}

std::optional<double> parseWeight(std::string_view field) {
  size_t comma = field.find(',');
  if (comma == field.npos)
    return parseNumber<double>(field);
  return parseNumber<double>(std::string(field).replace(comma, 1, "."));
}

} // namespace gnnc::runtime::io
