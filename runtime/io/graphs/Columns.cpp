#include "io/graphs/Columns.h"

#include <cctype>

namespace gnnc::runtime::io {
namespace {

/// The names of columns, the plainest first.
using Words = std::initializer_list<std::string_view>;
const Words kSourceWords = {"source", "src", "from", "head", "subject", "sender",
                            "origin", "u",   "1",    "row",  "start"};
const Words kDestinationWords = {"target", "destination", "dst", "dest", "tgt", "to",     "tail",
                                 "object", "receiver",    "v",   "2",    "col", "column", "end"};
const Words kWeightWords = {"weight", "weights", "edgeweight", "w",
                            "value",  "val",     "cost",       "distance"};
/// These tell a weight from an id, but not from another measure.
const Words kMeasureWords = {"score",  "rating",   "count",    "frequency", "strength",
                             "amount", "capacity", "flow",     "length",    "dist",
                             "km",     "miles",    "duration", "sign",      "similarity"};
/// Numbers under these names are neither weights nor nodes.
const Words kLabelWords = {"type",      "etype", "label",     "class", "category",
                           "relation",  "rel",   "predicate", "key",   "datetime",
                           "timestamp", "ts",    "date",      "year"};
const Words kIdWords = {"id", "idx", "index", "eid", "edgeid"};

/// A column's name without its case and punctuation.
std::string wordOf(std::string_view name) {
  std::string word = lowered(name.substr(0, 64));
  std::erase_if(word, [](unsigned char c) { return c < 0x80 && !std::isalnum(c); });
  return word;
}

/// Whether a part of a name, such as those of from_node or FromNode, is one of the words.
bool hasPart(std::string_view name, const Words &words) {
  std::string part;
  for (size_t at = 0; at <= name.size(); ++at) {
    unsigned char letter = at < name.size() ? name[at] : ' ';
    if (!std::isalpha(letter) ||
        (std::isupper(letter) && at > 0 && std::islower(name[at - 1] & 0x7f))) {
      if (std::ranges::count(words, lowered(part)))
        return true;
      part.clear();
    }
    part.append(std::isalpha(letter) != 0, static_cast<char>(letter));
  }
  return false;
}

/// The one column with the plainest of these names, with or without "node" and "id".
std::optional<size_t> findColumn(Names header, const Words &words) {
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

/// In seconds or finer units from 1980 to 2100, or as a date such as 20240131.
bool mayBeTime(std::string_view cell) {
  double number = parseDecimal(cell).value_or(0);
  if (std::optional<int64_t> day = parseId(cell); day >= 1900'01'01 && day <= 2100'12'31)
    return *day / 100 % 100 <= 12 && *day % 100 <= 31;
  return std::ranges::any_of(std::array{1e0, 1e3, 1e6, 1e9}, [&](double unit) {
    return number >= 3.15e8 * unit && number <= 4.11e9 * unit;
  });
}

class ColumnChooser {
public:
  ColumnChooser(const Sample &sample, const Row *header, std::span<const Row> edges, size_t width)
      : sample(sample), header(header), edges(edges),
        names(header ? header->fields : std::vector<std::string>()) {
    names.resize(width);
  }

  Columns run(std::optional<std::pair<size_t, size_t>> ends) {
    if (ends) {
      std::tie(columns.source, columns.destination) = *ends;
      columns.weight = findColumn(names, kWeightWords);
      columns.weight = columns.weight ? columns.weight : findOnlyMeasure();
    } else {
      chooseByPosition();
    }
    if (columns.weight && !isNamedMeasure(*columns.weight) && holdsTimes(*columns.weight))
      refuseAt(edges[0], "the column ", shown(*columns.weight),
               " may hold times rather than weights");
    for (size_t column = 0; column < names.size(); ++column)
      if (!isEnd(column) && column != columns.weight && !(isIndex(column) && counts(column)))
        columns.leftOut.push_back(shown(column));
    return columns;
  }

private:
  template <typename... Parts>
  [[noreturn]] void refuseAt(const Row &row, const Parts &...parts) const {
    sample.refuseRow(row, parts..., kAskForColumns);
  }

  std::string shown(size_t column) const {
    return names[column].empty() ? std::to_string(column) : excerpt(names[column]);
  }

  /// The cells that are filled and pass a test.
  template <typename Test>
  size_t count(size_t column, Test test) const {
    return std::ranges::count_if(
        edges, [&](const Row &row) { return !row.at(column).empty() && test(row.at(column)); });
  }
  size_t filled(size_t column) const {
    return count(column, [](auto) { return true; });
  }
  bool holdsTimes(size_t column) const {
    return filled(column) > 0 && count(column, mayBeTime) == filled(column);
  }
  /// A few cells that are no numbers are damage, which the parser then names.
  bool holdsNumbers(size_t column) const {
    return filled(column) > 0 && 2 * count(column, parseDecimal) >= filled(column);
  }
  bool counts(size_t column) const { return countsRows(edges, column); }

  bool isEnd(size_t column) const {
    return column == columns.source || column == columns.destination;
  }
  /// As pandas writes its index, at once or after reading it back.
  bool isIndex(size_t column) const {
    std::string word = wordOf(names[column]);
    return header &&
           ((column == 0 && word.empty()) || word == "index" || word.starts_with("unnamed0"));
  }
  bool isNamedMeasure(size_t column) const {
    return hasPart(names[column], kWeightWords) || hasPart(names[column], kMeasureWords);
  }
  bool isLabel(size_t column) const {
    return !isNamedMeasure(column) && (hasPart(names[column], kLabelWords) ||
                                       (hasPart(names[column], {"time"}) && holdsTimes(column)));
  }

  std::optional<size_t> findOnlyMeasure() const {
    std::optional<size_t> found;
    for (size_t column = 0; column < names.size(); ++column) {
      if (isEnd(column) || isIndex(column) || isLabel(column) || hasPart(names[column], kIdWords) ||
          !holdsNumbers(column))
        continue;
      if (found)
        refuseAt(*header, "the weight may be ", shown(*found), " or ", shown(column));
      found = column;
    }
    if (found == 0 && edges.size() > 1 && counts(0))
      refuseAt(*header, "the first column may number the rows");
    return found;
  }

  bool startsWithIndex() const {
    if (!header || names.size() < 3)
      return false;
    std::string word = wordOf(names[0]);
    bool mayBeIndex = word == "id" || word == "edge" || word == "edgeid";
    if (mayBeIndex && names.size() == 3 && counts(0))
      refuseAt(*header, "the first column may number the rows");
    return isIndex(0) || (mayBeIndex && names.size() > 3);
  }

  void chooseByPosition() {
    size_t first = startsWithIndex(), third = first + 2;
    columns = {first, first + 1};
    if (names.size() > third + 1)
      refuseAt(edges[0], "it is not clear which of ", names.size(), " columns hold the edge");
    // Names such as to_station and from_station say which way the edges run.
    auto isOnly = [&](size_t column, const Words &words, const Words &others) {
      return hasPart(names[column], words) && !hasPart(names[column], others);
    };
    bool hasThird = names.size() > third;
    if (isOnly(first, kDestinationWords, kSourceWords) &&
        isOnly(first + 1, kSourceWords, kDestinationWords))
      std::swap(columns.source, columns.destination);
    else if (findColumn(names, kSourceWords).value_or(first) != first ||
             findColumn(names, kDestinationWords).value_or(first + 1) != first + 1 ||
             findColumn(names, kWeightWords).value_or(third) != third ||
             (hasThird && !isNamedMeasure(third) && (isLabel(first) || isLabel(first + 1))))
      refuseAt(*header, "the header does not say which columns hold the ids");
    if (!hasThird || isLabel(third))
      return;
    if (filled(third) > 0 && !holdsNumbers(third))
      refuseAt(edges[0], "the third column is not a weight");
    if (!isNamedMeasure(third) && mayHoldIds(third)) {
      if (header && !isNumberedHeader(*header, first) && !namesEndsInPart())
        refuseAt(*header, "the header does not say which columns hold the ids");
      if (!header && startsRising())
        refuseAt(edges[0], "the first column may number the rows");
    }
    columns.weight = third;
  }

  bool namesEndsInPart() const {
    return hasPart(names[columns.source], kSourceWords) &&
           hasPart(names[columns.destination], kDestinationWords);
  }

  /// Whether a column of numbers is written as the one before it is, and so could be an edge's end.
  bool mayHoldIds(size_t column) const {
    auto isDigits = [](std::string_view cell) {
      return cell.find_first_not_of("0123456789") == cell.npos;
    };
    auto isId = [](std::string_view cell) { return parseId(cell) >= 0; };
    return count(column, isId) == filled(column) && holdsNumbers(column - 1) &&
           (count(column, isDigits) > 0 || count(column - 1, isDigits) == 0);
  }

  /// An index rises, though a filter may have left gaps. So, by chance, do a few sorted sources.
  bool startsRising() const {
    constexpr size_t kBeyondChance = 32;
    auto isNoRise = [](const Row &a, const Row &b) { return parseId(a.at(0)) >= parseId(b.at(0)); };
    return (edges.size() > 1 && counts(0)) ||
           (edges.size() >= kBeyondChance &&
            std::ranges::adjacent_find(edges, isNoRise) == edges.end());
  }

  const Sample &sample;
  const Row *header;
  std::span<const Row> edges;
  std::vector<std::string> names;
  Columns columns;
};

} // namespace

std::optional<std::pair<size_t, size_t>> findEnds(Names names) {
  std::optional<size_t> source = findColumn(names, kSourceWords),
                        destination = findColumn(names, kDestinationWords);
  return source && destination ? std::optional(std::pair(*source, *destination)) : std::nullopt;
}

bool areKnownNames(Names names) {
  auto has = [&](const Words &words) {
    return std::ranges::any_of(names,
                               [&](auto &name) { return std::ranges::count(words, wordOf(name)); });
  };
  return (has(kWeightWords) || has(kLabelWords)) &&
         !has({"of", "in", "is", "the", "by", "as", "per", "for", "with", "and", "graph", "network",
               "matrix"});
}

Columns chooseColumns(const Sample &sample, const Row *header, std::span<const Row> edges,
                      size_t width) {
  return ColumnChooser(sample, header, edges, width)
      .run(header ? findEnds(header->fields) : std::nullopt);
}

Columns chooseColumns(const Sample &sample, const Row &header, std::pair<size_t, size_t> ends,
                      std::span<const Row> edges) {
  return ColumnChooser(sample, &header, edges, header.fields.size()).run(ends);
}

} // namespace gnnc::runtime::io
