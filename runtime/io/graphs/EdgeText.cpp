#include "io/graphs/EdgeText.h"

#include "cpu/Threads.h"
#include "io/text/Passages.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <emmintrin.h>
#include <memory_resource>
#include <utility>

namespace gnnc::runtime::io {
namespace {

/// A passage's edges go where they would if every line were one.
struct ParsedPassage : Passage {
  size_t edges = 0;
  DecimalMarks marks;
  /// Whether an id did not fit the form that was tried.
  bool needsWider = false;
  /// Holds the letters of its names.
  std::shared_ptr<std::pmr::monotonic_buffer_resource> letters;
};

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

/// Takes only as many digits as surely fit, with no leading zero.
template <typename Id>
inline bool readId(const char *at, int count, Id &id) {
  if (count < 1 || count > (sizeof(Id) == 4 ? 9 : 16) || (*at == '0' && count > 1))
    return false;
  id = static_cast<Id>(count <= 8 ? valueOfDigits(at, count)
                                  : valueOfDigits(at, count - 8) * 100'000'000 +
                                        valueOfDigits(at + count - 8, 8));
  return true;
}

template <typename Id>
class EdgeParser {
public:
  EdgeParser(const Dialect &dialect, const File &file, std::span<const Passage> cut,
             bool allowsNames, std::string_view name)
      : dialect(dialect), file(file), allowsNames(allowsNames), name(name) {
    for (const Passage &passage : cut)
      passages.push_back({passage});
  }

  /// Nothing if the ids turn out to be names, or too large.
  std::optional<EdgeList> run() {
    size_t lines = passages.empty() ? 0 : passages.back().linesBefore + passages.back().lines;
    edges.isWeighted = dialect.weight.has_value();
    edges.weights.resize(edges.isWeighted ? lines : 0);
    for (Buffer<Id> &ids : ends)
      ids.resize(dialect.hasNames ? 0 : lines);
    names.resize(dialect.hasNames ? 2 * lines : 0);
    parallelForChecked(std::ssize(passages), [&](int64_t at) { parse(passages[at]); });
    if (std::ranges::any_of(passages, &ParsedPassage::needsWider))
      return std::nullopt;

    DecimalMarks marks;
    for (const ParsedPassage &passage : passages)
      marks.append(passage.marks);
    marks.check(dialect.delimiter, name);
    edges.hasWholeWeights = edges.isWeighted && !marks.point && !marks.comma;
    edges.leftOut = dialect.leftOut;
    for (Buffer<Id> &ids : ends)
      closeGaps(ids, 1);
    if constexpr (sizeof(Id) == 4)
      edges.narrowEnds = std::move(ends);
    else
      std::tie(edges.sources, edges.destinations) =
          std::pair(std::move(ends[0]), std::move(ends[1]));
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

  void parse(ParsedPassage &shared) {
    // A copy, since neighbouring passages share cache lines.
    ParsedPassage passage = shared;
    passage.letters = std::make_shared<std::pmr::monotonic_buffer_resource>();
    bool isUsual = !dialect.hasNames && dialect.source <= 1 &&
                   dialect.destination == dialect.source + 1 &&
                   dialect.weight.value_or(dialect.source + 2) == dialect.source + 2;
    RecordReader reader(dialect.delimiter), loose(' ');
    int64_t line = dialect.firstLine + static_cast<int64_t>(passage.linesBefore);
    Buffer<char> text = passage.read(file);
    for (std::string_view rest = textOf(text); !passage.needsWider;) {
      if (isUsual)
        line += dialect.source ? takeUsualLines<true>(rest, line, passage)
                               : takeUsualLines<false>(rest, line, passage);
      if (rest.empty())
        break;
      expect(passage.edges < passage.lines, name, "it has changed since it was opened");
      // Numbers in columns are often lined up with both tabs and spaces.
      bool isLoose = dialect.delimiter == '\t' && !dialect.hasNames &&
                     rest[rest.find_first_of("\t\n")] == '\n';
      const Record &record = (isLoose ? loose : reader).take(rest);
      passage.edges += parseAny(record, passage.linesBefore + passage.edges, line, passage);
      line += record.lines;
    }
    shared = passage;
  }

  /// Takes lines while they are plain numbers with one delimiter between, and counts them.
  template <bool hasIndex>
  int64_t takeUsualLines(std::string_view &text, int64_t line, ParsedPassage &passage) {
    // Copies, which no store can reach, stay in registers.
    size_t edge = passage.linesBefore + passage.edges;
    Id *sources = ends[0].data() + edge, *destinations = ends[1].data() + edge;
    int64_t count = 0, room = static_cast<int64_t>(passage.lines - passage.edges);
    double *weights = edges.isWeighted ? edges.weights.data() + edge : nullptr;
    const char *start = text.data(), *end = start + text.size(), delimiter = dialect.delimiter;
    for (; end - start >= kTouchedBytes && count < room; ++count) {
      const char *at = start;
      if constexpr (hasIndex) {
        int digits = std::countr_zero(findNonDigits(at));
        if (digits < 1 || digits >= kScannedBytes || at[digits] != delimiter ||
            end - at <= digits + kTouchedBytes)
          break;
        at += digits + 1;
      }
      uint64_t stops = findNonDigits(at);
      int first = std::countr_zero(stops), second = std::countr_zero(stops & (stops - 1));
      if (!readId(at, first, sources[count]) || at[first] != delimiter ||
          !readId(at + first + 1, second - first - 1, destinations[count]))
        break;
      at += second;
      if (weights) {
        auto [after, error] = std::from_chars(at + 1, end, weights[count]);
        if (*at != delimiter || error != std::errc())
          break;
        if (!passage.marks.point && std::find(at, after, '.') != after)
          passage.marks.point = line + count;
        at = after;
      }
      // As branches, so that the next line need not wait for these letters.
      if (*at == '\n')
        start = at + 1;
      else if (*at == '\r' && at[1] == '\n')
        start = at + 2;
      else
        break;
    }
    text = {start, end};
    passage.edges += count;
    return count;
  }

  /// Of a comment, whose mark may begin a name.
  bool mayBeEdge(const Record &record) const {
    const auto &fields = record.fields;
    return fields.size() >= dialect.leastFields() && fields.size() <= dialect.mostFields &&
           fields[0].size() > 1 && fields[0][1] != ' ' && fields[0] != "//" &&
           record.text[0] != '"';
  }

  /// Returns whether the record holds an edge.
  bool parseAny(const Record &record, size_t edge, int64_t line, ParsedPassage &passage) {
    const auto &fields = record.fields;
    if (record.isComment) {
      if (dialect.hasNames && mayBeEdge(record))
        refuseLine(line, excerpt(record.text),
                   " may be a comment or an edge; put the name in quotes, or "
                   "a space after the comment's mark");
      return false;
    }
    if (record.hasOpenQuote)
      refuseLine(line, "a quote is not closed in ", excerpt(record.text));
    if (fields.empty())
      return false;
    if (size_t least = dialect.leastFields();
        fields.size() < least || fields.size() > dialect.mostFields) {
      bool lacksWeight =
          fields.size() < least && fields.size() > std::max(dialect.source, dialect.destination);
      refuseLine(line, "expected ", std::clamp(fields.size(), least, dialect.mostFields),
                 " fields, but found ", fields.size(), " in ", excerpt(record.text),
                 lacksWeight ? "; fill in its weight, or give the columns of the ids alone" : "");
    }

    for (size_t end : {0, 1}) {
      std::string_view field = fields[end ? dialect.destination : dialect.source];
      if (field.empty() || field.find('\0') != field.npos)
        refuseLine(line, "an id is empty, or holds a zero byte, in ", excerpt(record.text));
      if (dialect.hasNames) {
        auto *kept = static_cast<char *>(passage.letters->allocate(field.size(), 1));
        names[2 * edge + end] = {kept, field.copy(kept, field.size())};
      } else {
        ends[end][edge] = idOf(field, line, passage);
      }
    }
    if (dialect.weight) {
      std::string_view field = fields[*dialect.weight];
      std::optional<double> weight = parseDecimal(field);
      if (!weight)
        refuseLine(line, "expected a weight, as a plain number, but found ", excerpt(field));
      passage.marks.note(field, line);
      edges.weights[edge] = *weight;
    }
    return true;
  }

  Id idOf(std::string_view field, int64_t line, ParsedPassage &passage) const {
    std::optional<int64_t> id = parseId(field);
    // Such as a postcode, which is not the same as the number.
    bool isPadded = field.size() > 1 && field[0] == '0' && field[1] != '.';
    if (allowsNames)
      passage.needsWider |= !id || isPadded;
    else if (!id || *id < 0)
      refuseLine(line, excerpt(field),
                 " is not a node's number; if the ids are names, ask for relabel");
    passage.needsWider |= !std::in_range<Id>(id.value_or(0));
    return static_cast<Id>(id.value_or(0));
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
    relabel(edges, names);
    checkPreamble();
    if (dialect.mayStartWithHeader && isFirstEdgeOddlyAlone())
      refuseLine(dialect.firstLine, "it may be a header or an edge, since its names occur nowhere "
                                    "else; say whether there is a header");
  }

  /// Among names, a title or a header is only words too. One that names a node may be an edge.
  void checkPreamble() const {
    RecordReader reader(dialect.delimiter);
    int64_t line = 1;
    for (std::string_view rest = dialect.preamble; !rest.empty(); ++line) {
      std::string_view text = takeLine(rest), unread = text;
      const Record &record = reader.take(unread);
      const auto &fields = record.fields;
      if (record.hasOpenQuote || fields.size() < 2 || (record.isComment && !mayBeEdge(record)))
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
  const File &file;
  bool allowsNames;
  std::string_view name;
  std::vector<ParsedPassage> passages;
  EdgeList edges;
  std::array<Buffer<Id>, 2> ends;
  std::vector<std::string_view> names;
};

} // namespace

EdgeList parseEdgeText(Dialect dialect, const File &file, uint64_t offset, IdForm form,
                       std::string_view name) {
  std::vector<Passage> passages = cutIntoPassages(file, offset);
  bool allowsNames = form == IdForm::Int64OrNames;
  std::optional<EdgeList> edges;
  if (form == IdForm::Int32)
    edges = EdgeParser<int32_t>(dialect, file, passages, allowsNames, name).run();
  for (; !edges; dialect.hasNames = true)
    edges = EdgeParser<int64_t>(dialect, file, passages, allowsNames, name).run();
  return std::move(*edges);
}

} // namespace gnnc::runtime::io
