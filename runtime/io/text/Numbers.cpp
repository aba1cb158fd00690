#include "io/text/Numbers.h"

#include <algorithm>
#include <cmath>

namespace gnnc::runtime::io {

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

/// Without the marks that group its thousands, if they cannot be the decimal mark.
static std::string ungrouped(std::string_view number) {
  std::string plain(number);
  if (std::string_view minus = "\u2212"; plain.starts_with(minus))
    plain.replace(0, minus.size(), "-");
  for (std::string_view mark : {",", ".", "\u00a0", "\u202f"}) {
    size_t first = plain.find(mark), end = first;
    if (first == plain.npos || first == 0 || first > 4)
      continue;
    std::string whole = plain.substr(0, first);
    for (; plain.compare(end, mark.size(), mark) == 0 &&
           std::min(plain.find_first_not_of("0123456789", end + mark.size()), plain.size()) ==
               end + mark.size() + 3;
         end += mark.size() + 3)
      whole += plain.substr(end + mark.size(), 3);
    // Only the other decimal mark shows that a comma or a point is not one.
    std::string_view rest = std::string_view(plain).substr(end);
    if (end > first && (mark.size() > 1 || rest.starts_with(mark == "," ? '.' : ',')))
      return whole.append(rest);
  }
  return plain;
}

std::optional<double> parseDecimal(std::string_view field) {
  if (std::optional<double> number = parseNumber<double>(field))
    return number;
  std::string plain = ungrouped(field);
  std::ranges::replace(plain, ',', '.');
  return parseNumber<double>(plain);
}

bool isNumber(std::string_view field) { return std::isfinite(parseDecimal(field).value_or(NAN)); }

static bool mayPartThousands(std::string_view number) {
  number = trimmed(number, "+-");
  size_t comma = number.find(',');
  return comma >= 1 && comma <= 3 && number[0] != '0' && number.size() == comma + 4;
}

void DecimalMarks::note(std::string_view number, int64_t line) {
  bool hasComma = number.find(',') != number.npos;
  std::string plain = hasComma ? ungrouped(number) : "";
  number = hasComma ? plain : number;
  hasComma = hasComma && number.find(',') != number.npos;
  append({number.find('.') != number.npos ? line : 0, hasComma ? line : 0,
          hasComma && !mayPartThousands(number) ? line : 0});
}

void DecimalMarks::append(const DecimalMarks &later) {
  point = point ? point : later.point;
  comma = comma ? comma : later.comma;
  decimalComma = decimalComma ? decimalComma : later.decimalComma;
}

void DecimalMarks::check(char delimiter, std::string_view name) const {
  std::string where = concat(name, ":", comma);
  expect(!comma || !point, where, "a number has a comma, but one on line ", point,
         " has a point; use one decimal mark, and do not group thousands");
  // Semicolons are used where the comma is the decimal mark.
  expect(!comma || decimalComma || delimiter == ';', where,
         "the comma in a number may mark decimals or thousands; use a point for decimals, and do "
         "not group thousands");
}

} // namespace gnnc::runtime::io
