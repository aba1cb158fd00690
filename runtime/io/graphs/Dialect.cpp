#include "io/graphs/Dialect.h"

#include <map>

namespace gnnc::runtime::io {
namespace {

constexpr size_t kLongestEdge = 1 << 16;

class Sniffer {
public:
  Sniffer(const Sample &sample, const gnnc_graph_file_options_t &options)
      : sample(sample), rows(sample.rows), options(options) {}

  Dialect run() {
    dialect.delimiter = sample.delimiter;
    if (rows.empty())
      return dialect;
    if (rows[0].text.size() > kLongestEdge)
      sample.refuseRow(rows[0], "an edge list has one edge on each line, of at most ", kLongestEdge,
                       " bytes");
    width = usualWidth();
    if (width < 2)
      sample.refuseRow(rows[0],
                       "expected two ids, parted by a space, tab, comma, semicolon or bar");
    size_t first = findFirstEdge();
    if (first == rows.size())
      return dialect;
    edges = rows.subspan(first);
    const Row &edge = edges[0];
    dialect.body = sample.from(edge);
    dialect.firstLine = edge.line;
    dialect.preamble = sample.text.substr(
        0, sample.text.size() - sample.from(options.header == GNNC_ALWAYS ? *header : edge).size());
    if (options.num_columns > 0)
      takeGivenColumns();
    else
      findColumns();
    bool areNumbers = parseId(edge.at(dialect.source)) && parseId(edge.at(dialect.destination));
    dialect.hasNames = options.relabel && !areNumbers;
    dialect.mayStartWithHeader &= dialect.hasNames;
    return dialect;
  }

private:
  [[noreturn]] void refuseOdd(const Row &row) const {
    sample.refuseRow(row, "it has ", row.filled(), " fields, but most lines have ", width);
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
    return row.fields.size() > 2 && isNumberedHeader(row, 1);
  }

  /// Skips titles and finds the header, but takes no damaged edge for either.
  size_t findFirstEdge() {
    size_t first = findEarly([&](auto &row) { return isFull(row); });
    if (first == SIZE_MAX)
      refuseOdd(rows[0]);
    size_t named = findEarly([](auto &row) { return findEnds(row.fields) && row.numbers() == 0; }),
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
    for (const Row &row : rows.first(first))
      if (&row != header && isDamagedEdge(row))
        refuseOdd(row);
    // It may be a title, or a header that leaves out the column of row numbers.
    if (!header && first > 0 && rows[first - 1].filled() == width - 1 && width > 2 &&
        options.num_columns == 0 && countsRows(rows.subspan(first)))
      sample.refuseRow(rows[first - 1], "the first column may number the rows", kAskForColumns);
    return first;
  }

  /// Whether the rows of words from `first` up to `numeric` are a header, and perhaps a title as
  /// wide, rather than edges between names.
  bool isHeaderBefore(size_t first, size_t numeric) const {
    std::span before = rows.subspan(first, numeric - first), after = rows.subspan(numeric);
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

  void takeGivenColumns() {
    dialect.source = options.columns[0];
    dialect.destination = options.columns[1];
    if (options.num_columns == 3)
      dialect.weight = options.columns[2];
    dialect.mostFields = SIZE_MAX;
  }

  /// NumPy and SNAP put the header in a comment. Prose may be there too.
  std::optional<Row> headerInComment(std::string_view line, int64_t number) const {
    std::string_view words = trimmed(line, "#%/ \t\r");
    if (size_t colon = words.find(": ");
        colon != words.npos && lowered(words).find("unnamed") > colon)
      words.remove_prefix(colon + 2);
    for (char delimiter : {sample.delimiter, '\t', ',', ' '}) {
      std::string_view rest = words;
      Row row(RecordReader(delimiter).take(rest), number);
      row.text = trimmed(line);
      std::erase(row.fields, "->");
      if (row.numbers() > 0 || row.fields.size() < 2)
        continue;
      bool isWhole = row.fields.size() == width, isHeader = false;
      if (auto ends = findEnds(row.fields)) {
        auto [first, last] = std::minmax(ends->first, ends->second);
        // Among spaces, only names side by side are unlike a sentence.
        isHeader = last == 1 || (delimiter == ' ' ? isWhole && first + 1 == last
                                                  : last < width && row.fields.size() >= width);
        row.fields.resize(delimiter == ' ' && !isWhole ? 2 : width);
      } else if (isWhole && delimiter == sample.delimiter) {
        isHeader = delimiter == ' ' ? areKnownNames(row.fields)
                                    : std::ranges::none_of(row.fields, [](auto &name) {
                                        return name.find(' ') != name.npos;
                                      });
      }
      if (isHeader) {
        row.fields.resize(width);
        return row;
      }
    }
    return std::nullopt;
  }

  std::optional<Row> findHeaderInComments() const {
    std::optional<Row> found;
    int64_t number = 1;
    for (std::string_view rest = dialect.preamble; !rest.empty(); ++number) {
      std::string_view line = takeLine(rest);
      std::optional<Row> row = isComment(line) ? headerInComment(line, number) : std::nullopt;
      if (row && (!found || findEnds(row->fields) || !findEnds(found->fields)))
        found = std::move(row);
    }
    return found;
  }

  /// pandas calls unnamed columns 0, 1 and 2, and writes each float with a point.
  void checkForNumberedHeader() const {
    auto hasFloat = [](const Row &row) { return !parseNumber<int64_t>(row.at(2)); };
    if (sample.delimiter != ' ' && width == 3 && isNumberedHeader(edges[0], 0) &&
        edges.size() > 2 && std::ranges::all_of(edges.subspan(1), hasFloat))
      sample.refuseRow(
          edges[0], "it may be a header that numbers the columns; say whether there is a header");
  }

  void findColumns() {
    std::optional<Row> names = header ? std::optional(*header) : std::nullopt;
    if (!names && options.header == GNNC_AUTO) {
      checkForNumberedHeader();
      names = findHeaderInComments();
      dialect.mayStartWithHeader &= !names;
    }
    // Among spaces, the empty cell above an index and an empty column would cancel out.
    if (header && width > 2 && sample.delimiter == ' ' && header->fields.size() == width &&
        countsRows(edges) && sample.from(*header).starts_with(' ') &&
        !dialect.body.starts_with(' '))
      sample.refuseRow(*header, "the first column may number the rows", kAskForColumns);
    if (names && names->fields.size() < width) {
      // R, and at times pandas, give the column of row numbers no name.
      if (names->fields.size() + 1 < width || !countsRows(edges))
        sample.refuseRow(*names, "the header has ", names->fields.size(), " names for ", width,
                         " columns", kAskForColumns);
      names->fields.insert(names->fields.begin(), "");
    }
    dialect.mostFields = names ? names->fields.size() : width;
    static_cast<Columns &>(dialect) =
        chooseColumns(sample, names ? &*names : nullptr, edges, dialect.mostFields);
  }

  const Sample &sample;
  std::span<const Row> rows, edges;
  const gnnc_graph_file_options_t &options;
  const Row *header = nullptr;
  size_t width = 0;
  Dialect dialect;
};

} // namespace

Dialect sniffDialect(const Sample &sample, const gnnc_graph_file_options_t &options) {
  return Sniffer(sample, options).run();
}

} // namespace gnnc::runtime::io
