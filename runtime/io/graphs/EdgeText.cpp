#include "io/graphs/EdgeText.h"

#include "cpu/Threads.h"
#include "io/graphs/Dialect.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <emmintrin.h>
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

/// The bytes in which a usual line's ids must end, and the most that reading them touches.
constexpr int64_t kScannedBytes = 32, kTouchedBytes = kScannedBytes + 8;

/// A bit for each byte that is no digit. The next line is then found without waiting for numbers.
inline uint64_t findNonDigits(const char *at) {
  uint64_t found = 0;
  for (int64_t first = 0; first < kScannedBytes; first += sizeof(__m128i)) {
    __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i *>(at + first));
    __m128i isOther = _mm_or_si128(_mm_cmplt_epi8(bytes, _mm_set1_epi8('0')),
                                   _mm_cmpgt_epi8(bytes, _mm_set1_epi8('9')));
    found |= static_cast<uint64_t>(_mm_movemask_epi8(isOther)) << first;
  }
  return found;
}

/// Of 1 to 8 digits. It has no branch for a length to mislead.
inline uint64_t valueOfDigits(const char *at, int count) {
  uint64_t bytes = 0;
  std::memcpy(&bytes, at, sizeof bytes);
  // The first digit is the lowest byte, so this pads with zeros. Then neighbours merge, three
  // times.
  bytes <<= 64 - 8 * count;
  bytes = (bytes & 0x0f0f'0f0f'0f0f'0f0f) * (1 + (10 << 8)) >> 8;
  bytes = (bytes & 0x00ff'00ff'00ff'00ff) * (1 + (100 << 16)) >> 16;
  return (bytes & 0x0000'ffff'0000'ffff) * (1 + (10'000ULL << 32)) >> 32;
}

/// Takes only 1 to 16 digits, with no leading zero.
inline bool readId(const char *at, int count, int64_t &id) {
  if (count < 1 || count > 16 || (*at == '0' && count > 1))
    return false;
  id = static_cast<int64_t>(count <= 8 ? valueOfDigits(at, count)
                                       : valueOfDigits(at, count - 8) * 100'000'000 +
                                             valueOfDigits(at + count - 8, 8));
  return true;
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
      if (isUsual)
        line += takeUsualLines(rest, line, passage);
      if (!rest.empty())
        passage.edges +=
            parseAny(takeLine(rest), fields, passage.linesBefore + passage.edges, line, passage);
    }
    shared = passage;
  }

  /// Takes lines while they are plain numbers with one delimiter between, and counts them.
  int64_t takeUsualLines(std::string_view &text, int64_t line, Passage &passage) {
    // Copies, which no store can reach, stay in registers.
    size_t edge = passage.linesBefore + passage.edges;
    int64_t *sources = &edges.sources[edge], *destinations = &edges.destinations[edge], count = 0;
    double *weights = edges.isWeighted ? &edges.weights[edge] : nullptr;
    const char *start = text.data(), *end = start + text.size(), delimiter = dialect.delimiter;
    for (; end - start >= kTouchedBytes; ++count) {
      uint64_t ends = findNonDigits(start);
      int first = std::countr_zero(ends), second = std::countr_zero(ends & (ends - 1));
      if (!readId(start, first, sources[count]) || start[first] != delimiter ||
          !readId(start + first + 1, second - first - 1, destinations[count]))
        break;
      const char *at = start + second;
      if (weights) {
        auto [after, error] = std::from_chars(at + 1, end, weights[count]);
        if (*at != delimiter || error != std::errc())
          break;
        if (!passage.point && std::find(at, after, '.') != after)
          passage.point = line + count;
        at = after;
      }
      at += *at == '\r';
      if (*at != '\n')
        break;
      start = at + 1;
    }
    text = {start, end};
    passage.edges += count;
    return count;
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
