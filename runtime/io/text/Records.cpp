#include "io/text/Records.h"

#include <algorithm>

namespace gnnc::runtime::io {

bool isFormulaError(std::string_view text) {
  for (const char *error : {"#N/A", "#DIV/0!", "#REF!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!"})
    if (text.starts_with(error))
      return true;
  return false;
}

bool isComment(std::string_view line) {
  line = trimmed(line, " \t\r\x1a");
  // A spreadsheet quotes a comment that holds its delimiter.
  line.remove_prefix(line.starts_with("\"# "));
  return line.empty() || (line[0] == '#' && !isFormulaError(line)) || line[0] == '%' ||
         line.starts_with("//");
}

RecordReader::RecordReader(char delimiter) : delimiter(delimiter) {
  csv_init(&parser, 0);
  csv_set_delim(&parser, delimiter);
  if (delimiter == ' ') {
    // libcsv has one delimiter, so the other blanks end its rows, and only '\n' ends a record.
    csv_set_space_func(&parser, [](unsigned char) { return 0; });
    csv_set_term_func(&parser,
                      [](unsigned char c) -> int { return c == '\n' || c == '\t' || c == '\r'; });
  }
}

void RecordReader::begin(bool hasQuotes) {
  csv_fini(&parser, nullptr, nullptr, nullptr);
  csv_set_opts(&parser, CSV_REPALL_NL | CSV_EMPTY_IS_NULL | (hasQuotes ? CSV_STRICT : 0));
  csv_set_quote(&parser, hasQuotes ? '"' : '\0');
  letters.clear();
  fieldEnds.clear();
  hasEnded = isInComment = isAfterMark = false;
}

void RecordReader::addField(const char *start, size_t size) {
  std::string_view field(start, size);
  if (isInComment || (delimiter == ' ' && !start))
    return;
  if (isAfterMark) {
    fieldEnds.pop_back();
    isInComment = true;
    return;
  }
  if (size_t mark = parser.quoted ? field.npos : field.find('#'); mark != field.npos) {
    // A name may hold the mark, but a number may not.
    std::string_view before = trimmed(field.substr(0, mark));
    isAfterMark = delimiter == ' ' && field == "#";
    isInComment = field.substr(mark).starts_with("# ") &&
                  (mark == 0 || (before.size() < mark && parseDecimal(before)));
    field = isInComment ? before : field;
  }
  fieldEnds.push_back(letters.append(field).size());
}

/// False if it breaks the rules of quoting.
bool RecordReader::feed(std::string_view line) {
  auto onField = [](void *start, size_t size, void *self) {
    static_cast<RecordReader *>(self)->addField(static_cast<const char *>(start), size);
  };
  auto onRow = [](int end, void *self) {
    static_cast<RecordReader *>(self)->hasEnded = end == '\n';
  };
  auto parse = [&](std::string_view part) {
    bool isSound =
        csv_parse(&parser, part.data(), part.size(), onField, onRow, this) == part.size();
    return isSound || csv_error(&parser) == CSV_EPARSE ? isSound : throw std::bad_alloc();
  };
  // A quoted mark begins no comment, and libcsv shows what is quoted only between calls.
  size_t step = line.find('#') == line.npos ? line.size() : 1;
  for (size_t at = 0; at < line.size(); at += step)
    if (!parse(line.substr(at, step)))
      return false;
  return parse("\n");
}

const Record &RecordReader::take(std::string_view &rest) {
  constexpr size_t kLongestQuote = 1 << 20;
  std::string_view start = rest, line = takeLine(rest);
  record.isComment = isComment(line);
  record.lines = 1;
  begin(/*hasQuotes=*/true);
  record.hasStrayQuote = !feed(line);
  if (record.hasStrayQuote) {
    begin(/*hasQuotes=*/false);
    feed(line);
  }
  std::string_view after = rest;
  bool isSound = !record.hasStrayQuote, mayGoOn = !record.isComment && !isInComment && !isAfterMark;
  for (; mayGoOn && isSound && !hasEnded && !after.empty() &&
         rest.size() - after.size() < kLongestQuote;
       ++record.lines)
    isSound = feed(takeLine(after));
  record.hasOpenQuote = mayGoOn && !hasEnded;
  if (record.hasOpenQuote)
    record.lines = 1;
  else
    rest = after;
  record.text = trimmed(start.substr(0, start.size() - rest.size()), " \r\n");

  record.fields.clear();
  for (size_t first = 0; size_t end : fieldEnds) {
    record.fields.push_back(std::string_view(letters).substr(first, end - first));
    first = end;
  }
  record.cells = record.fields.size();
  while (!record.fields.empty() && record.fields.back().empty())
    record.fields.pop_back();
  return record;
}

} // namespace gnnc::runtime::io
