#include "io/graphs/MatrixMarket.h"

#include "io/graphs/Text.h"

#include <algorithm>

namespace gnnc::runtime::io {
namespace {

constexpr std::string_view kSpaces = " \t\r";

/// Reads a text line by line, and each line word by word.
class Scanner {
public:
  Scanner(std::string_view text, std::string_view name) : rest(text), name(name) {}

  bool nextLine() {
    if (rest.empty())
      return false;
    line = takeLine(rest);
    ++lineNumber;
    return true;
  }

  /// Skips comments and blank lines.
  bool nextData() {
    while (nextLine())
      if (size_t at = line.find_first_not_of(kSpaces); at != line.npos && line[at] != '%')
        return true;
    return false;
  }

  std::string keyword() { return lowered(word().substr(0, 40)); }

  template <typename Number>
  Number number(const char *what) {
    std::string_view text = word();
    std::optional<Number> value = parseNumber<Number>(text);
    if (!value)
      expect(false, "expected ", what, ", but found ", excerpt(text));
    return *value;
  }

  void endLine() {
    if (std::string_view extra = word(); !extra.empty())
      expect(false, "expected the end of the line, but found ", excerpt(extra));
  }

  template <typename... Parts>
  void expect(bool condition, const Parts &...parts) const {
    if (!condition)
      refuse(concat(name, ":", std::max<size_t>(lineNumber, 1)), parts...);
  }

private:
  std::string_view word() {
    line.remove_prefix(std::min(line.find_first_not_of(kSpaces), line.size()));
    std::string_view text = line.substr(0, line.find_first_of(kSpaces));
    line.remove_prefix(text.size());
    return text;
  }

  std::string_view rest, name, line;
  size_t lineNumber = 0;
};

} // namespace

bool isMatrixMarket(std::string_view text, std::string_view name) {
  std::string lower = lowered(name);
  return lowered(text.substr(0, 4096)).find("%matrixmarket") != text.npos ||
         lower.ends_with(".mtx") || lower.ends_with(".mtx.gz");
}

EdgeList parseMatrixMarket(std::string_view text, std::string_view name) {
  Scanner in(text, name);
  std::string banner;
  while (banner.empty() && in.nextLine())
    banner = in.keyword();
  in.expect((banner == "%%matrixmarket" || banner == "%matrixmarket") && in.keyword() == "matrix",
            "a Matrix Market file begins with '%%MatrixMarket matrix'");
  std::string layout = in.keyword(), field = in.keyword(), symmetry = in.keyword();
  in.expect(layout == "coordinate", "a graph has the format 'coordinate', not '", layout, "'");
  in.expect(field == "pattern" || field == "real" || field == "double" || field == "integer" ||
                field == "unsigned-integer",
            "the field must be pattern, real or integer, not '", field, "'");
  in.expect(symmetry == "general" || symmetry == "symmetric" || symmetry == "skew-symmetric",
            "the symmetry must be general, symmetric or skew-symmetric, not '", symmetry, "'");
  in.endLine();

  EdgeList edges{.isWeighted = field != "pattern", .hasWholeWeights = field.ends_with("integer")};
  in.expect(in.nextData(), "the file ends before its line of sizes");
  int64_t rows = edges.numSources = in.number<int64_t>("the number of rows"),
          columns = edges.numDestinations = in.number<int64_t>("the number of columns"),
          count = in.number<int64_t>("the number of entries");
  in.endLine();
  in.expect(std::min({rows, columns, count}) >= 0 && std::max(rows, columns) <= kMostNodes,
            "sizes must be from 0 to 2^40");
  in.expect(symmetry == "general" || rows == columns, "a symmetric matrix must be square");

  // Nothing is reserved, since `count` is only a claim.
  bool isAbove = false, isBelow = false;
  while (in.nextData()) {
    in.expect(std::ssize(edges) < count, "there are more entries than the ", count,
              " that the file declares");
    auto row = in.number<int64_t>("a row"), column = in.number<int64_t>("a column");
    in.expect(row >= 1 && row <= rows && column >= 1 && column <= columns, "(", row, ", ", column,
              ") is outside a matrix of ", rows, " by ", columns, ", whose first entry is (1, 1)");
    isAbove |= row < column;
    isBelow |= column < row;
    in.expect(symmetry == "general" || !isAbove || !isBelow,
              "a symmetric matrix lists one triangle, but this has entries in both; if it lists "
              "every edge, declare it general");
    edges.sources.push_back(row - 1);
    edges.destinations.push_back(column - 1);
    if (edges.isWeighted)
      edges.weights.push_back(in.number<double>("a value"));
    in.endLine();
  }
  in.expect(std::ssize(edges) == count, "the file ends after ", edges.size(), " of its ", count,
            " entries");
  for (int64_t edge = 0; symmetry != "general" && edge < count; ++edge)
    if (edges.sources[edge] != edges.destinations[edge])
      edges.mirror(edge, symmetry == "symmetric" ? 1 : -1);
  return edges;
}

} // namespace gnnc::runtime::io
