#include "io/arrays/Table.h"

#include "cpu/Threads.h"
#include "io/arrays/Dense.h"
#include "io/graphs/MatrixMarket.h"
#include "io/text/Passages.h"
#include "io/text/Sample.h"

#include <cmath>
#include <map>
#include <numeric>
#include <utility>

namespace gnnc::runtime::io {
namespace {

/// What the cells of a table need, from the narrowest.
enum class Kind : uint8_t { Bool, Whole, Real };

struct Cell {
  Kind kind;
  int64_t whole;
  double real;
};

std::optional<Cell> parseCell(std::string_view field) {
  if (std::optional<int64_t> whole = parseNumber<int64_t>(field))
    return Cell{Kind::Whole, *whole, static_cast<double>(*whole)};
  if (std::optional<double> real = parseDecimal(field))
    return Cell{Kind::Real, 0, *real};
  std::string word = lowered(field.substr(0, 6));
  if (word == "true" || word == "false")
    return Cell{Kind::Bool, word == "true", word == "true" ? 1.0 : 0.0};
  // As pandas, R and spreadsheets write a value that is missing.
  if (word.empty() || word == "na" || word == "n/a" || word == "#n/a")
    return Cell{Kind::Real, 0, NAN};
  return std::nullopt;
}

bool hasValue(const Row &row) {
  return std::ranges::any_of(row.fields, [](auto &cell) {
    return isFormulaError(cell) || (!cell.empty() && parseCell(cell));
  });
}

/// Which rows and columns hold the numbers.
class TableLayout {
public:
  TableLayout(const Sample &sample, const char *column, const gnnc_table_options_t &options)
      : sample(sample), rows(sample.rows), options(options) {
    expect(
        std::ranges::any_of(rows, hasValue), sample.name,
        "it is not an array that gnnc reads: .npy, .npz, Zarr, a table of numbers in text, or by "
        "its suffix fvecs, ivecs, bvecs, fbin, f16bin, ibin, u8bin or i8bin");
    std::map<size_t, size_t> counts;
    for (const Row &row : rows)
      if (++counts[row.cells] >= counts[width])
        width = row.cells;
    findHeader();
    // Delimiters at the end of each line make no columns.
    width = names.size();
    for (const Row &row : rows)
      width = std::max(width, std::min(row.fields.size(), rows[0].cells));
    names.resize(width);
    chooseColumns(column);
  }

  /// The header, or else the first row of values, which may all be missing.
  const Row &top() const {
    if (header)
      return *header;
    return sample.leadingEmpty && rows.size() == sample.rows.size() ? *sample.leadingEmpty
                                                                    : rows[0];
  }

  const Sample &sample;
  /// Those of the sample that hold numbers.
  std::span<const Row> rows;
  const Row *header = nullptr;
  size_t width = 0;
  std::vector<std::string> names;
  std::vector<size_t> columns;

private:
  void findHeader() {
    size_t first = 0;
    auto isTitle = [&](const Row &row) {
      bool isHeader = options.header == GNNC_ALWAYS && row.cells + 1 >= width &&
                      row.filled() + 1 >= std::min<size_t>(width, 3);
      return !isHeader && row.numbers() < row.filled() && (row.cells != width || !hasValue(row));
    };
    while (first + 1 < rows.size() && first < kMostPreamble && isTitle(rows[first]))
      ++first;
    bool hasNames =
        first > 0 && rows[first - 1].cells == width && rows[first - 1].filled() + 1 >= width;
    if (options.header == GNNC_ALWAYS || (options.header == GNNC_AUTO && !hasNames &&
                                          isHeaderOfNumbers(rows[first], rows.subspan(first + 1))))
      ++first;
    if (first == rows.size())
      sample.refuseRow(rows.back(), "no rows follow the header");
    for (size_t at = 0; at + 1 < first; ++at)
      if (rows[at].filled() == width && options.header != GNNC_ALWAYS)
        sample.refuseRow(
            rows[at + 1],
            "a second row of words may be data; remove it, or make the title a comment");
    const Row *above = first > 0 ? &rows[first - 1] : nullptr;
    rows = rows.subspan(first);
    if (!above)
      return;
    if (options.header == GNNC_NEVER && above->filled() >= std::min<size_t>(width, 2))
      sample.refuseRow(*above, "it is not a row of ", width, " numbers");
    // R gives the column of row numbers no cell in the header.
    bool isShort = above->cells + 1 == width && rows.size() > 1 && countsRows(rows);
    if (above->cells != width && !isShort && options.header != GNNC_ALWAYS)
      return;
    header = above;
    names = above->fields;
    names.insert(names.begin(), isShort, "");
  }

  /// pandas numbers the columns that have no names, and leaves the cell above its index empty.
  bool isHeaderOfNumbers(const Row &row, std::span<const Row> below) const {
    if (below.empty())
      return false;
    if (row.at(0).empty())
      return isNumberedHeader(row, 1) || (below.size() > 1 && countsRows(below));
    if (!isNumberedHeader(row, 0))
      return false;
    bool areFloats = std::ranges::all_of(below, [](const Row &each) {
      return std::ranges::none_of(
          each.fields, [](auto &cell) { return parseNumber<int64_t>(cell).has_value(); });
    });
    // Writers that drop a float's ".0" mostly separate by spaces, and a lone 0 is a likely value.
    if (!areFloats || width == 1 || sample.delimiter == ' ')
      sample.refuseRow(row, "it may be a header that numbers the columns; say whether there is a "
                            "header");
    return true;
  }

  void chooseColumns(const char *column) {
    if (column) {
      require(options.num_columns == 0, "give a column's name or the columns' positions, not both");
      expect(std::ranges::count(names, column) == 1, sample.name,
             "its header must name one column ", excerpt(column));
      columns = {static_cast<size_t>(std::ranges::find(names, column) - names.begin())};
      return;
    }
    for (int position : std::span(options.columns, options.num_columns)) {
      require(position >= 0 && std::cmp_less(position, width), sample.name, " has ", width,
              " columns, and so none at ", position);
      columns.push_back(position);
    }
    if (!columns.empty())
      return;
    bool hasIndex = header && width > 1 && (names[0].empty() || names[0] == "Unnamed: 0");
    // Other labels would say which node each row belongs to.
    if (hasIndex && !countsRows(rows))
      sample.refuseRow(*header, "the first column labels the rows, but does not count them; give "
                                "the columns to read");
    columns.resize(width - hasIndex);
    std::iota(columns.begin(), columns.end(), hasIndex ? 1 : 0);
  }

  const gnnc_table_options_t &options;
};

/// The cells of one passage.
struct Cells {
  Kind kind = Kind::Bool;
  /// The first is given up at a cell that is not whole.
  std::vector<int64_t> wholes;
  std::vector<double> reals;
  DecimalMarks marks;
  /// The first line, or 0, that has only empty cells; the same, if values follow it.
  int64_t emptyRow = 0, innerEmptyRow = 0;
};

Cells parseCells(const TableLayout &layout, std::string_view text, int64_t line) {
  Cells cells;
  RecordReader reader(layout.sample.delimiter);
  auto refuseLine = [&](const auto &...parts) {
    refuse(concat(layout.sample.name, ":", line), parts...);
  };
  for (const Record *record = nullptr; !text.empty(); line += record->lines) {
    record = &reader.take(text);
    const auto &fields = record->fields;
    // In one column, a blank line is an empty cell.
    if (record->isComment && (layout.width > 1 || !record->text.empty()))
      continue;
    if (record->hasOpenQuote)
      refuseLine("a quote is not closed in ", excerpt(record->text));
    // pandas quotes the only cell of a row if it is empty.
    if (fields.empty() && record->text != "\"\"") {
      cells.emptyRow = cells.emptyRow ? cells.emptyRow : line;
      continue;
    }
    cells.innerEmptyRow = cells.emptyRow;
    if (record->cells < layout.width || fields.size() > layout.width)
      refuseLine("expected ", layout.width, " fields, but found ", record->cells, " in ",
                 excerpt(record->text));
    for (size_t column : layout.columns) {
      std::string_view field = column < fields.size() ? fields[column] : "";
      std::optional<Cell> cell = parseCell(field);
      if (!cell)
        refuseLine(excerpt(field), " in column ", column, " is not a number; ",
                   line == layout.rows[0].line && !layout.header ? "say that there is a header, or "
                                                                 : "",
                   "give the columns to read");
      cells.kind = std::max(cells.kind, cell->kind);
      cells.reals.push_back(cell->real);
      if (cells.kind == Kind::Real)
        cells.marks.note(field, line);
      else
        cells.wholes.push_back(cell->whole);
    }
  }
  return cells;
}

template <typename Element, typename Parsed>
SharedSource joinCells(std::span<Cells> parts, std::vector<Parsed> Cells::*parsed, Stored type,
                       int64_t width, const std::string &name) {
  Buffer<Element> elements;
  elements.reserve(std::transform_reduce(parts.begin(), parts.end(), size_t{0}, std::plus(),
                                         [](const Cells &part) { return part.reals.size(); }));
  for (Cells &part : parts) {
    elements.insert(elements.end(), (part.*parsed).begin(), (part.*parsed).end());
    part = {};
  }
  DenseLayout layout{.type = type, .shape = {std::ssize(elements) / width, width}, .isText = true};
  layout.shape.resize(width == 1 ? 1 : 2);
  return denseSource(layout, memoryFile(name, std::move(elements)));
}

} // namespace

SharedSource openTable(const File &file, const char *column, const gnnc_table_options_t &options) {
  require(options.header <= GNNC_ALWAYS, "header must be GNNC_AUTO, GNNC_NEVER or GNNC_ALWAYS");
  require(options.num_columns == 0 || (options.num_columns > 0 && options.columns),
          "columns is null, or their number is negative");
  expect(file.size > 0, file.name, "it is empty");
  Text text = readText(file, nullptr, /*needsLetters=*/column != nullptr);
  expect(!isMatrixMarket(textOf(text.bytes), file.name), file.name,
         "it is in Matrix Market's format, which gnnc reads only as a graph");
  Sample sample(textOf(text.bytes), file.name);
  TableLayout layout(sample, column, options);

  std::string_view body = sample.from(layout.top());
  int64_t firstLine = layout.top().line;
  if (layout.header)
    firstLine += RecordReader(sample.delimiter).take(body).lines;
  SharedFile rows = viewAsFile(body);
  std::vector<Passage> passages = cutIntoPassages(*rows, 0);
  std::vector<Cells> parts(passages.size());
  parallelForChecked(std::ssize(parts), [&](int64_t at) {
    parts[at] = parseCells(layout, textOf(passages[at].read(*rows)),
                           firstLine + static_cast<int64_t>(passages[at].linesBefore));
  });

  Cells all;
  for (const Cells &part : parts) {
    // Skipping it would give each later row to another node.
    int64_t gap = all.emptyRow && !part.reals.empty() ? all.emptyRow : part.innerEmptyRow;
    expect(!gap, concat(file.name, ":", gap),
           "a row of empty cells may be missing values or a gap; write NaN in them, or remove it");
    all.emptyRow = all.emptyRow ? all.emptyRow : part.emptyRow;
    all.kind = std::max(all.kind, part.kind);
    all.marks.append(part.marks);
  }
  all.marks.check(sample.delimiter, file.name);
  int64_t width = std::ssize(layout.columns);
  if (all.kind == Kind::Real)
    return joinCells<double>(parts, &Cells::reals, Stored::F64, width, file.name);
  return all.kind == Kind::Whole
             ? joinCells<int64_t>(parts, &Cells::wholes, Stored::I64, width, file.name)
             : joinCells<uint8_t>(parts, &Cells::wholes, Stored::Bool, width, file.name);
}

} // namespace gnnc::runtime::io
