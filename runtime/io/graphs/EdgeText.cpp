#include "io/graphs/EdgeText.h"

#include "cpu/Threads.h"
#include "io/graphs/Dialect.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

namespace gnnc::runtime::io {
namespace {

/// Whole lines, which one thread parses. Its edges go where they would if every line were one.
struct Passage {
  std::string_view text;
  size_t linesBefore = 0, lines = 0, edges = 0;
  /// The first line, or 0, with a weight that has a point; a comma; a comma that parts no
  /// thousands.
  int64_t point = 0, comma = 0, decimalComma = 0;
  bool needsNames = false;
};

std::vector<Passage> cutIntoPassages(std::string_view text) {
  constexpr size_t kPassageBytes = 1 << 20;
  std::vector<Passage> passages;
  while (!text.empty()) {
    passages.push_back(
        {text.substr(0, text.find('\n', std::min(kPassageBytes, text.size() - 1)) + 1)});
    text.remove_prefix(passages.back().text.size());
  }
  parallelFor(std::ssize(passages), [&](int64_t at) {
    // Counts of one byte vectorise best.
    constexpr size_t kBlock = 192;
    size_t lines = 0;
    for (std::string_view rest = passages[at].text; !rest.empty();
         rest.remove_prefix(std::min(kBlock, rest.size()))) {
      uint8_t inBlock = 0;
      for (char letter : rest.substr(0, kBlock))
        inBlock += letter == '\n';
      lines += inBlock;
    }
    passages[at].lines = lines;
  });
  for (size_t at = 1; at < passages.size(); ++at)
    passages[at].linesBefore = passages[at - 1].linesBefore + passages[at - 1].lines;
  return passages;
}

bool mayPartThousands(std::string_view number) {
  number = trimmed(number, "+-");
  size_t comma = number.find(',');
  return comma >= 1 && comma <= 3 && number[0] != '0' && number.size() == comma + 4;
}

/// The most that `scanId` reads.
constexpr size_t kScannedBytes = 16;

/// The number of leading digits among 8 bytes, and their value. It has no branch for a length to
/// mislead.
inline std::pair<int, uint64_t> scanDigits(const char *at) {
  constexpr uint64_t kOnes = 0x0101'0101'0101'0101;
  uint64_t bytes = 0;
  std::memcpy(&bytes, at, sizeof bytes);
  bytes ^= '0' * kOnes;
  int count = std::countr_zero((bytes | (bytes + 0x76 * kOnes)) & 0x80 * kOnes) / 8;
  // The first digit is the lowest byte, so this pads with zeros. Then neighbours merge, three
  // times.
  bytes = bytes << (32 - 4 * count) << (32 - 4 * count);
  bytes = (bytes * 10 + (bytes >> 8)) & 0x00ff'00ff'00ff'00ff;
  bytes = (bytes * 100 + (bytes >> 16)) & 0x0000'ffff'0000'ffff;
  return {count, (bytes * 10'000 + (bytes >> 32)) & 0xffff'ffff};
}

/// Up to 16 digits, with no leading zero. Null for anything else.
inline const char *scanId(const char *at, int64_t &id) {
  constexpr std::array<uint64_t, 9> kTens = {1,       10,        100,        1'000,      10'000,
                                             100'000, 1'000'000, 10'000'000, 100'000'000};
  auto [count, value] = scanDigits(at);
  if (count == 8) {
    auto [more, rest] = scanDigits(at + 8);
    count += more;
    value = value * kTens[more] + rest;
  }
  id = static_cast<int64_t>(value);
  return count == 0 || (*at == '0' && count > 1) ? nullptr : at + count;
}

class EdgeParser {
public:
  EdgeParser(const Dialect &dialect, const gnnc_graph_file_options_t &options,
             std::string_view name)
      : dialect(dialect), options(options), name(name), passages(cutIntoPassages(dialect.body)) {}

  /// Nothing if the ids turn out to be names.
  std::optional<EdgeList> run() {
    size_t lines = passages.empty() ? 0 : passages.back().linesBefore + passages.back().lines;
    edges.isWeighted = dialect.weight.has_value();
    edges.weights.resize(edges.isWeighted ? lines : 0);
    edges.sources.resize(dialect.hasNames ? 0 : lines);
    edges.destinations.resize(edges.sources.size());
    names.resize(dialect.hasNames ? 2 * lines : 0);
    parallelForChecked(std::ssize(passages), [&](int64_t at) { parse(passages[at]); });
    if (std::ranges::any_of(passages, &Passage::needsNames))
      return std::nullopt;

    checkDecimalMarks();
    closeGaps(edges.sources, 1);
    closeGaps(edges.destinations, 1);
    closeGaps(edges.weights, 1);
    closeGaps(names, 2);
    if (dialect.hasNames)
      numberNames();
    return std::move(edges);
  }

private:
  template <typename... Parts>
  [[noreturn]] void refuseLine(int64_t line, const Parts &...parts) const {
    refuse(concat(name, ":", line), parts...);
  }

  void parse(Passage &shared) {
    // A copy, since neighbouring passages share cache lines.
    Passage passage = shared;
    bool isUsual = !dialect.hasNames && dialect.source == 0 && dialect.destination == 1 &&
                   dialect.weight.value_or(2) == 2;
    Fields fields;
    int64_t line = dialect.firstLine + static_cast<int64_t>(passage.linesBefore);
    for (std::string_view rest = passage.text; !rest.empty() && !passage.needsNames; ++line) {
      size_t edge = passage.linesBefore + passage.edges;
      if (const char *next = isUsual ? parseUsual(rest, edge, line, passage) : nullptr) {
        rest.remove_prefix(next - rest.data());
        ++passage.edges;
      } else {
        passage.edges += parseAny(takeLine(rest), fields, edge, line, passage);
      }
    }
    shared = passage;
  }

  /// Returns the next line, or null unless this one is plain numbers with one delimiter between.
  const char *parseUsual(std::string_view rest, size_t edge, int64_t line, Passage &passage) {
    if (rest.size() < 2 * (kScannedBytes + 2))
      return nullptr;
    const char *at = scanId(&rest.front(), edges.sources[edge]);
    if (!at || *at != dialect.delimiter || !(at = scanId(at + 1, edges.destinations[edge])))
      return nullptr;
    if (edges.isWeighted) {
      if (*at++ != dialect.delimiter)
        return nullptr;
      auto [end, error] = std::from_chars(at, rest.data() + rest.size(), edges.weights[edge]);
      if (error != std::errc())
        return nullptr;
      if (!passage.point && std::find(at, end, '.') != end)
        passage.point = line;
      at = end;
    }
    at += *at == '\r';
    return *at == '\n' ? at + 1 : nullptr;
  }

  /// Of a comment, whose mark may begin a name.
  bool mayBeEdge(std::string_view text, const Fields &fields) const {
    return fields.size() >= dialect.leastFields && fields.size() <= dialect.mostFields &&
           fields[0].size() > 1 && fields[0][1] != ' ' && fields[0] != "//" && text[0] != '"';
  }

  /// Returns whether the line holds an edge.
  bool parseAny(std::string_view text, Fields &fields, size_t edge, int64_t line,
                Passage &passage) {
    // Numbers in columns are often lined up with both tabs and spaces.
    bool isLoose = dialect.delimiter == '\t' && !dialect.hasNames && text.find('\t') == text.npos;
    bool isSplit = splitFields(text, isLoose ? ' ' : dialect.delimiter, fields);
    if (isComment(text)) {
      if (dialect.hasNames && mayBeEdge(text, fields))
        refuseLine(line, excerpt(text),
                   " may be a comment or an edge; put the name in quotes, or "
                   "a space after the comment's mark");
      return false;
    }
    if (!isSplit)
      refuseLine(line, "a quote is not closed in ", excerpt(text));
    if (fields.empty())
      return false;
    if (fields.size() < dialect.leastFields || fields.size() > dialect.mostFields)
      refuseLine(line, "expected ",
                 std::clamp(fields.size(), dialect.leastFields, dialect.mostFields),
                 " fields, but found ", fields.size(), " in ", excerpt(trimmed(text)));

    for (size_t end : {0, 1}) {
      std::string_view field = fields[end ? dialect.destination : dialect.source];
      if (field.empty() || field.find('\0') != field.npos)
        refuseLine(line, "an id is empty, or holds a zero byte, in ", excerpt(trimmed(text)));
      if (dialect.hasNames)
        names[2 * edge + end] = field;
      else
        (end ? edges.destinations : edges.sources)[edge] = idOf(field, line, passage);
    }
    if (dialect.weight)
      edges.weights[edge] = weightOf(fields[*dialect.weight], line, passage);
    return true;
  }

  int64_t idOf(std::string_view field, int64_t line, Passage &passage) const {
    std::optional<int64_t> id = parseId(field);
    // Such as a postcode, which is not the same as the number.
    bool isPadded = field.size() > 1 && field[0] == '0' && field[1] != '.';
    if (options.relabel)
      passage.needsNames |= !id || isPadded;
    else if (!id || *id < 0)
      refuseLine(line, excerpt(field),
                 " is not a node's number; if the ids are names, ask for relabel");
    return id.value_or(0);
  }

  double weightOf(std::string_view field, int64_t line, Passage &passage) const {
    std::optional<double> weight = parseWeight(field);
    if (!weight)
      refuseLine(line, "expected a weight, but found ", excerpt(field));
    auto note = [&](int64_t &first, bool isSo) { first = first || !isSo ? first : line; };
    bool hasComma = field.find(',') != field.npos;
    note(passage.point, field.find('.') != field.npos);
    note(passage.comma, hasComma);
    note(passage.decimalComma, hasComma && !mayPartThousands(field));
    return *weight;
  }

  void checkDecimalMarks() const {
    auto firstWith = [&](int64_t Passage::*mark) {
      auto found = std::ranges::find_if(passages, mark);
      return found == passages.end() ? 0 : (*found).*mark;
    };
    int64_t comma = firstWith(&Passage::comma), point = firstWith(&Passage::point);
    if (comma && point)
      refuseLine(comma, "its weight has a comma, but that of line ", point,
                 " has a point; use one decimal mark, and do not group thousands");
    // Semicolons are used where the comma is the decimal mark.
    if (comma && !firstWith(&Passage::decimalComma) && dialect.delimiter != ';')
      refuseLine(comma, "the comma in its weight may mark decimals or thousands; use a point for "
                        "decimals, and do not group thousands");
  }

  template <typename Elements>
  void closeGaps(Elements &elements, size_t each) const {
    size_t kept = 0;
    for (size_t at = 0; at < passages.size() && !elements.empty(); ++at) {
      auto first = elements.begin() + passages[at].linesBefore * each;
      if (first != elements.begin() + kept)
        std::copy(first, first + passages[at].edges * each, elements.begin() + kept);
      kept += passages[at].edges * each;
    }
    elements.resize(kept);
  }

  void numberNames() {
    std::vector<std::unique_ptr<std::string>> unquoted;
    for (std::string_view &id : names) {
      if (id.find("\"\"") == id.npos)
        continue;
      std::string &plain = *unquoted.emplace_back(std::make_unique<std::string>());
      for (size_t at = 0; at < id.size(); at += id.substr(at).starts_with("\"\"") ? 2 : 1)
        plain += id[at];
      id = plain;
    }
    relabel(edges, names);
    checkPreamble();
    if (dialect.mayStartWithHeader && isFirstEdgeOddlyAlone())
      refuseLine(dialect.firstLine, "it may be a header or an edge, since its names occur nowhere "
                                    "else; say whether there is a header");
  }

  /// Among names, a title or a header is only words too. One that names a node may be an edge.
  void checkPreamble() const {
    Fields fields;
    int64_t line = 1;
    for (std::string_view rest = dialect.preamble; !rest.empty(); ++line) {
      std::string_view text = takeLine(rest);
      if (!splitFields(text, dialect.delimiter, fields) || fields.size() < 2 ||
          (isComment(text) && !mayBeEdge(text, fields)))
        continue;
      if (auto found = std::ranges::find_first_of(names, fields); found != names.end())
        refuseLine(line, excerpt(trimmed(text)), " may be a title, a header or an edge, since ",
                   excerpt(*found),
                   " is a node; say whether there is a header, or correct the line");
    }
  }

  /// Whether its names occur nowhere else, although others do.
  bool isFirstEdgeOddlyAlone() const {
    return std::cmp_less(edges.numSources, names.size()) &&
           std::ranges::count(names, names[0]) == 1 && std::ranges::count(names, names[1]) == 1;
  }

  const Dialect &dialect;
  const gnnc_graph_file_options_t &options;
  std::string_view name;
  std::vector<Passage> passages;
  EdgeList edges;
  std::vector<std::string_view> names;
};

} // namespace

EdgeList parseEdgeText(std::string_view text, const gnnc_graph_file_options_t &options,
                       std::string_view name) {
  Dialect dialect = sniffDialect(text, options, name);
  if (std::optional<EdgeList> edges = EdgeParser(dialect, options, name).run())
    return std::move(*edges);
  dialect.hasNames = true;
  return *EdgeParser(dialect, options, name).run();
}

} // namespace gnnc::runtime::io
