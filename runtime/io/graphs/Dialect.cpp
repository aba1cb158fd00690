#include "io/graphs/Dialect.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace gnnc::runtime::io {
namespace {

constexpr size_t kSampledLines = 256, kMostPreamble = 8, kLongestLine = 1 << 16;

using Words = std::initializer_list<std::string_view>;
const Words kSourceWords = {"source", "src",   "from",   "u",      "head",
                            "row",    "start", "origin", "sender", "1"};
const Words kDestinationWords = {"target", "destination", "dst",    "dest", "tgt",      "to", "v",
                                 "tail",   "col",         "column", "end",  "receiver", "2"};
const Words kWeightWords = {"weight", "weights", "edgeweight", "w",
                            "value",  "val",     "cost",       "distance"};

/// Whether a column's name is one of these, whatever its case, and with or without "node" and "id".
bool isOneOf(std::string_view field, const Words &words) {
  if (parseWeight(field))
    return false;
  std::string word = lowered(field.substr(0, 64));
  std::erase_if(word, [](unsigned char c) { return !std::isalnum(c); });
  for (std::string_view noise : {"node", "id"})
    if (size_t at = word.find(noise); at != word.npos)
      word.erase(at, noise.size());
  return std::ranges::count(words, word);
}

std::optional<size_t> findColumn(const Fields &header, const Words &words) {
  auto found = std::ranges::find_if(header, [&](auto field) { return isOneOf(field, words); });
  return found == header.end() ? std::nullopt : std::optional<size_t>(found - header.begin());
}

bool isNumber(std::string_view field) { return parseWeight(field).has_value(); }

struct Row {
  std::string_view line;
  int64_t number;
  Fields fields;

  size_t numbers() const { return std::ranges::count_if(fields, isNumber); }
  size_t filled() const { return fields.size() - std::ranges::count(fields, ""); }
  bool namesBothEnds() const {
    return findColumn(fields, kSourceWords) && findColumn(fields, kDestinationWords);
  }
};

class Sniffer {
public:
  Sniffer(std::string_view text, const gnnc_graph_file_options_t &options, std::string_view name)
      : text(text), options(options), name(name) {}

  Dialect run() {
    sample();
    if (rows.empty())
      return dialect;
    width = usualWidth();
    if (width < 2)
      refuseRow(rows[0], "expected two ids, parted by a space, tab, comma, semicolon or bar");
    size_t first = findFirstEdge();
    if (first == rows.size())
      return dialect;
    const Row &edge = rows[first];
    dialect.body = text.substr(edge.line.data() - text.data());
    dialect.firstLine = edge.number;
    chooseColumns(edge);
    bool areNumbers =
        parseId(edge.fields[dialect.source]) && parseId(edge.fields[dialect.destination]);
    dialect.hasNames = options.relabel && !areNumbers;
    dialect.mayStartWithHeader &= dialect.hasNames;
    return dialect;
  }

private:
  template <typename... Parts>
  [[noreturn]] void refuseRow(const Row &row, const Parts &...parts) const {
    refuse(concat(name, ":", row.number), parts..., "; the line is ", excerpt(trimmed(row.line)));
  }

  [[noreturn]] void refuseOdd(const Row &row) const {
    refuseRow(row, "it has ", row.filled(), " fields, but most lines have ", width);
  }

  /// Takes the delimiter that makes the most rows of numbers or, failing that, of anything.
  void sample() {
    std::string delimiters = ";\t,| ";
    int64_t number = 0;
    for (std::string_view rest = text; !rest.empty() && rows.size() < kSampledLines;) {
      Row row{takeLine(rest), ++number};
      // Excel's way to state it.
      if (std::string_view line = trimmed(row.line, "\r");
          line.starts_with("sep=") && line.size() == 5)
        delimiters = line.substr(4);
      else if (!isComment(line))
        rows.push_back(row);
      if (row.line.size() > kLongestLine && !isComment(row.line))
        refuseRow(row, "an edge list has one edge on each line, of at most ", kLongestLine,
                  " bytes");
    }
    std::pair<int, int> best(-1, -1);
    for (char delimiter : delimiters) {
      std::pair score(0, 0);
      for (Row &row : rows)
        if (splitFields(row.line, delimiter, row.fields) && row.filled() >= 2)
          score = {score.first + (row.numbers() == row.filled()), score.second + 1};
      if (score > best)
        std::tie(best, dialect.delimiter) = std::pair(score, delimiter);
    }
    for (Row &row : rows)
      if (!splitFields(row.line, dialect.delimiter, row.fields))
        refuseRow(row, "a quote is not closed");
    std::erase_if(rows, [](const Row &row) { return row.fields.empty(); });
  }

  /// Titles come first, so a tie goes to the later row.
  size_t usualWidth() const {
    std::map<size_t, size_t> counts;
    size_t usual = 0;
    for (const Row &row : rows)
      if (row.filled() >= 2 && ++counts[row.fields.size()] >= counts[usual])
        usual = row.fields.size();
    return usual;
  }

  bool isFull(const Row &row) const { return row.fields.size() == width && row.filled() >= 2; }

  /// The first row that passes, among those that may be titles; or else SIZE_MAX.
  template <typename Test>
  size_t findEarly(Test test) const {
    for (size_t at = 0; at < std::min(rows.size(), kMostPreamble + 1); ++at)
      if (test(rows[at]))
        return at;
    return SIZE_MAX;
  }

  /// Skips titles and finds the header, but takes no damaged edge for either.
  size_t findFirstEdge() {
    size_t first = findEarly([&](auto &row) { return isFull(row); });
    if (first == SIZE_MAX)
      refuseOdd(rows[0]);
    size_t named = findEarly([](auto &row) { return row.namesBothEnds() && row.numbers() == 0; }),
           numeric = findEarly([&](auto &row) {
             return isFull(row) && row.numbers() > 0 && !row.fields[0].empty();
           });

    if (options.header != GNNC_NEVER && named < numeric &&
        (named <= first || !options.relabel || named + 1 == numeric)) {
      header = &rows[named];
      first = named + 1;
    } else if (options.header == GNNC_ALWAYS) {
      header = &rows[first++];
    } else if (options.header == GNNC_AUTO && numeric > first && numeric != SIZE_MAX &&
               isHeaderBefore(first, numeric)) {
      header = isFull(rows[numeric - 1]) ? &rows[numeric - 1] : nullptr;
      first = numeric;
    } else {
      dialect.mayStartWithHeader = options.header == GNNC_AUTO;
    }
    for (const Row &row : std::span(rows).first(first))
      if (&row != header && isDamagedEdge(row))
        refuseOdd(row);
    return first;
  }

  /// Whether the rows of words from `first` up to `numeric` are a header, and perhaps a title as
  /// wide, rather than edges between names.
  bool isHeaderBefore(size_t first, size_t numeric) const {
    std::span before = std::span(rows).subspan(first, numeric - first),
              after = std::span(rows).subspan(numeric);
    auto full = std::ranges::count_if(before, [&](const Row &row) { return isFull(row); });
    if (options.relabel)
      return full == 1 && std::ranges::all_of(after, &Row::numbers);
    return full == 1 || (full == 2 && after.size() > 2);
  }

  bool isDamagedEdge(const Row &row) const {
    return row.numbers() == row.filled() ||
           (row.fields.size() >= 2 && parseId(row.fields[0]) && parseId(row.fields[1]));
  }

  void chooseColumns(const Row &edge) {
    width = header ? std::max(width, header->fields.size()) : width;
    dialect.mostFields = width;
    if (options.num_columns > 0) {
      dialect.source = options.columns[0];
      dialect.destination = options.columns[1];
      if (options.num_columns == 3)
        dialect.weight = options.columns[2];
      dialect.mostFields = SIZE_MAX;
    } else if (header && header->namesBothEnds()) {
      dialect.source = *findColumn(header->fields, kSourceWords);
      dialect.destination = *findColumn(header->fields, kDestinationWords);
      dialect.weight = findColumn(header->fields, kWeightWords);
      bool isThirdFree = width == 3 && dialect.source + dialect.destination == 1;
      if (!dialect.weight && isThirdFree && edge.fields.size() == 3 && isNumber(edge.fields[2]))
        dialect.weight = 2;
    } else {
      chooseColumnsByPosition(edge);
    }
    dialect.leastFields =
        std::max({dialect.source, dialect.destination, dialect.weight.value_or(0)}) + 1;
    if (edge.fields.size() < dialect.leastFields)
      refuseRow(edge, "it has ", edge.fields.size(), " fields, but needs ", dialect.leastFields);
  }

  void chooseColumnsByPosition(const Row &edge) {
    constexpr const char *kRemedy =
        "; give the columns of the source, the destination and any weight";
    // pandas writes its index under an empty name.
    size_t skipped = header && width > 2 && isOneOf(header->fields[0], {"", "index", "edge"});
    dialect.source = skipped;
    dialect.destination = skipped + 1;
    if (header &&
        (findColumn(header->fields, kSourceWords).value_or(skipped) != skipped ||
         findColumn(header->fields, kDestinationWords).value_or(skipped + 1) != skipped + 1 ||
         findColumn(header->fields, kWeightWords).value_or(skipped + 2) != skipped + 2))
      refuseRow(*header, "the header does not say which columns hold the ids", kRemedy);
    if (width > skipped + 3)
      refuseRow(edge, "it is not clear which of ", width, " columns hold the edge", kRemedy);
    // NetworkX writes each edge's attributes, even if there are none.
    if (width < skipped + 3 || edge.fields.back() == "{}")
      return;
    if (edge.fields.size() == width && !isNumber(edge.fields.back()))
      refuseRow(edge, "the third column is not a weight", kRemedy);
    dialect.weight = skipped + 2;
  }

  std::string_view text;
  const gnnc_graph_file_options_t &options;
  std::string_view name;
  std::vector<Row> rows;
  const Row *header = nullptr;
  size_t width = 0;
  Dialect dialect;
};

} // namespace

Dialect sniffDialect(std::string_view text, const gnnc_graph_file_options_t &options,
                     std::string_view name) {
  return Sniffer(text, options, name).run();
}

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
