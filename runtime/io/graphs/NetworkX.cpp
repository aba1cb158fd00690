#include "io/graphs/NetworkX.h"

#include "io/graphs/EdgeText.h"

#include <functional>
#include <map>

namespace gnnc::runtime::io {
namespace {

/// Where the dict begins, after the ids and a delimiter; or npos.
size_t findAttributes(std::string_view line) {
  size_t start = std::min(line.find("{'"), line.rfind("{}"));
  bool isThere = start != line.npos && start > 3 && trimmed(line).ends_with('}') &&
                 std::string_view(" \t,;|").find(line[start - 1]) != line.npos;
  return isThere ? start : line.npos;
}

/// Removes an expression of Python from `rest`, with the `mark` that ends it.
std::string_view takeExpression(std::string_view &rest, char mark) {
  size_t at = 0;
  char quote = 0;
  for (int depth = 0; at < rest.size() && (quote || depth > 0 || rest[at] != mark); ++at) {
    char letter = rest[at];
    if (quote) {
      quote = letter == quote ? '\0' : quote;
      at += letter == '\\';
    } else {
      quote = letter == '\'' || letter == '"' ? letter : '\0';
      depth += (letter == '(' || letter == '[' || letter == '{') -
               (letter == ')' || letter == ']' || letter == '}');
    }
  }
  std::string_view expression = rest.substr(0, at);
  rest.remove_prefix(std::min(at + 1, rest.size()));
  return trimmed(expression);
}

/// NumPy 2 prints a number as np.float64(0.5).
std::string_view withoutNumpyType(std::string_view value) {
  bool isWrapped = value.starts_with("np.") && value.ends_with(')');
  return isWrapped ? trimmed(value.substr(value.find('(') + 1), ")") : value;
}

struct EdgeLine {
  int64_t number;
  /// With the delimiter after them. A comment has neither ids nor attributes.
  std::string_view ids;
  std::vector<std::pair<std::string_view, std::string_view>> attributes;
};

void forEachLine(std::string_view text, std::string_view name,
                 const std::function<void(const EdgeLine &)> &visit) {
  for (EdgeLine edge{1}; !text.empty(); ++edge.number) {
    std::string_view line = takeLine(text);
    size_t start = findAttributes(line);
    if (start == line.npos && !isComment(line))
      refuse(concat(name, ":", edge.number),
             "expected two ids and a dict of attributes, but found ", excerpt(line));
    edge.ids = start == line.npos ? "" : line.substr(0, start);
    edge.attributes.clear();
    std::string_view rest =
        start == line.npos ? "" : line.substr(start + 1, line.rfind('}') - start - 1);
    while (!rest.empty()) {
      std::string_view key = trimmed(takeExpression(rest, ':'), "'\"");
      edge.attributes.emplace_back(key, withoutNumpyType(takeExpression(rest, ',')));
    }
    visit(edge);
  }
}

/// The attributes as a table, which has a row for the first few edges with each.
Sample sampleAttributes(std::string_view text, Row &header, std::string_view name) {
  constexpr size_t kRowsOfEach = 32, kMostAttributes = 256;
  Sample sample("", name);
  std::map<std::string_view, size_t> columns, occurrences;
  forEachLine(text, name, [&](const EdgeLine &edge) {
    bool isWanted = false;
    for (auto [key, value] : edge.attributes) {
      if (columns.try_emplace(key, header.fields.size()).second)
        header.fields.emplace_back(key);
      isWanted |= ++occurrences[key] <= kRowsOfEach;
    }
    expect(columns.size() <= kMostAttributes, name, "its edges have over ", kMostAttributes,
           " attributes");
    if (!isWanted)
      return;
    Row &row = sample.rows.emplace_back(Record{.text = edge.ids}, edge.number);
    row.fields.resize(header.fields.size());
    for (auto [key, value] : edge.attributes)
      row.fields[columns[key]] = value;
  });
  return sample;
}

} // namespace

bool isNetworkX(std::string_view text) {
  while (!text.empty())
    if (std::string_view line = takeLine(text); !isComment(line))
      return findAttributes(line) != line.npos;
  return false;
}

EdgeList parseNetworkX(std::string_view text, const gnnc_graph_file_options_t &options,
                       std::string_view name) {
  require(options.header != GNNC_ALWAYS, name,
          " is an edge list of NetworkX's, which has no header");
  Row header(Record{.fields = {"source", "target"}}, 0);
  Sample sample = sampleAttributes(text, header, name);
  Dialect dialect;
  if (options.num_columns > 0) {
    std::tie(dialect.source, dialect.destination) =
        std::pair(options.columns[0], options.columns[1]);
    dialect.weight =
        options.num_columns == 3 ? std::optional<size_t>(options.columns[2]) : std::nullopt;
    require(dialect.source + dialect.destination == 1 &&
                dialect.leastFields() <= header.fields.size(),
            name, " has its ids in columns 0 and 1, and then ", header.fields.size() - 2,
            " attributes");
  } else if (!sample.rows.empty()) {
    std::tie(header.text, header.line) = std::tie(sample.rows[0].text, sample.rows[0].line);
    static_cast<Columns &>(dialect) = chooseColumns(sample, header, {0, 1}, sample.rows);
  }

  // Written again as a plain list, line for line.
  std::string plain, weight = dialect.weight ? header.fields[*dialect.weight] : "";
  forEachLine(text, name, [&](const EdgeLine &edge) {
    plain += edge.ids;
    if (!edge.ids.empty())
      dialect.delimiter = edge.ids.back();
    if (!edge.ids.empty() && dialect.weight) {
      auto found =
          std::ranges::find(edge.attributes, weight, [](auto &each) { return each.first; });
      // To NetworkX, an edge without the attribute `weight` weighs 1.
      plain += found != edge.attributes.end() ? found->second : weight == "weight" ? "1" : "";
    }
    plain += '\n';
  });
  dialect.body = plain;
  dialect.weight = dialect.weight ? std::optional<size_t>(2) : std::nullopt;
  dialect.mostFields = dialect.leastFields();
  return parseEdgeText(dialect, options.relabel, name);
}

} // namespace gnnc::runtime::io
