#include "io/graphs/Dialect.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace gnnc::runtime::io {
namespace {

constexpr size_t kSampledLines = 256, kMostPreamble = 8, kLongestLine = 1 << 16;
constexpr const char *kRemedy = "; give the columns of the source, the destination and any weight";

/// The names of columns, the plainest first.
using Words = std::initializer_list<std::string_view>;
const Words kSourceWords = {"source", "src", "from", "head", "sender",
                            "origin", "u",   "1",    "row",  "start"};
const Words kDestinationWords = {"target",   "destination", "dst", "dest", "tgt",    "to", "tail",
                                 "receiver", "v",           "2",   "col",  "column", "end"};
const Words kWeightWords = {"weight", "weights", "edgeweight", "w",
                            "value",  "val",     "cost",       "distance"};

/// "Nan" and "Inf" are names too.
bool isNumber(std::string_view field) { return std::isfinite(parseWeight(field).value_or(NAN)); }

/// A column's name without its case and punctuation.
std::string wordOf(std::string_view field) {
  std::string word = lowered(field.substr(0, 64));
  std::erase_if(word, [](unsigned char c) { return !std::isalnum(c); });
  return word;
}

/// The one column with the plainest of these names, with or without "node" and "id".
std::optional<size_t> findColumn(const Fields &header, const Words &words) {
  std::vector<std::string> names;
  for (std::string_view field : header) {
    std::string &word = names.emplace_back(isNumber(field) ? "" : wordOf(field));
    for (std::string_view noise : {"node", "id"})
      if (size_t at = word.find(noise); at != word.npos)
        word.erase(at, noise.size());
  }
  for (std::string_view word : words)
    if (auto found = std::ranges::find(names, word); found != names.end())
      return std::ranges::count(names, word) == 1 ? std::optional<size_t>(found - names.begin())
                                                  : std::nullopt;
  return std::nullopt;
}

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
    dialect.preamble =
        text.substr(0, (options.header == GNNC_ALWAYS ? *header : edge).line.data() - text.data());
    edges = std::span(rows).subspan(first);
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

  static bool isDefaultOfPandas(const Row &row) {
    return row.fields == Fields{"", "0", "1"} || row.fields == Fields{"", "0", "1", "2"};
  }

  /// Whether the first column counts from 0 or 1.
  static bool startWithCount(std::span<const Row> rows) {
    int64_t next = rows[0].fields[0] == "1";
    return std::ranges::all_of(rows, [&](auto &row) { return parseId(row.fields[0]) == next++; });
  }

  /// Skips titles and finds the header, but takes no damaged edge for either.
  size_t findFirstEdge() {
    size_t first = findEarly([&](auto &row) { return isFull(row); });
    if (first == SIZE_MAX)
      refuseOdd(rows[0]);
    size_t named = findEarly([](auto &row) { return row.namesBothEnds() && row.numbers() == 0; }),
           numeric = findEarly([&](auto &row) {
             return isFull(row) && row.numbers() > 0 && !isDefaultOfPandas(row);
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
    // It may be a title, or a header that leaves out the column of row numbers.
    if (!header && first > 0 && rows[first - 1].filled() == width - 1 && width > 2 &&
        options.num_columns == 0 && startWithCount(std::span(rows).subspan(first)))
      refuseRow(rows[first - 1], "the first column may number the rows", kRemedy);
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
    if (row.fields.size() >= 2 &&
        (options.header == GNNC_NEVER || (parseId(row.fields[0]) && parseId(row.fields[1]))))
      return true;
    return row.numbers() == row.filled();
  }

  void chooseColumns(const Row &edge) {
    if (header && header->fields.size() < width && options.num_columns == 0) {
      // R, and at times pandas, give the column of row numbers no name.
      if (header->fields.size() + 1 < width || !startWithCount(edges))
        refuseRow(*header, "the header has ", header->fields.size(), " names for ", width,
                  " columns", kRemedy);
      header->fields.insert(header->fields.begin(), "");
    }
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

  bool hasIndexColumn() const {
    std::string word = wordOf(header->fields[0]);
    if (word.empty() || word == "index" || word == "unnamed0")
      return true;
    bool mayBeIndex = word == "id" || word == "edge" || word == "edgeid";
    if (mayBeIndex && width == 3 && startWithCount(edges))
      refuseRow(*header, "the first column may number the rows", kRemedy);
    return mayBeIndex && width > 3;
  }

  void chooseColumnsByPosition(const Row &edge) {
    size_t skipped = header && width > 2 && hasIndexColumn();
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
    if (edge.fields.size() == width && !parseWeight(edge.fields.back()))
      refuseRow(edge, "the third column is not a weight", kRemedy);
    dialect.weight = skipped + 2;
  }

  std::string_view text;
  const gnnc_graph_file_options_t &options;
  std::string_view name;
  std::vector<Row> rows;
  std::span<const Row> edges;
  Row *header = nullptr;
  size_t width = 0;
  Dialect dialect;
};

} // namespace

Dialect sniffDialect(std::string_view text, const gnnc_graph_file_options_t &options,
                     std::string_view name) {
  return Sniffer(text, options, name).run();
}

} // namespace gnnc::runtime::io
