#include "io/graphs/MatrixMarket.h"

#include "io/text/Scanner.h"

#include <algorithm>

namespace gnnc::runtime::io {

bool isMatrixMarket(std::string_view text, std::string_view name) {
  std::string lower = lowered(name);
  return lowered(text.substr(0, 4096)).find("%matrixmarket") != text.npos ||
         lower.ends_with(".mtx") || lower.substr(0, lower.rfind('.')).ends_with(".mtx");
}

EdgeList parseMatrixMarket(std::string_view text, std::string_view name) {
  Scanner in(text, '%', name);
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
  if (symmetry != "general")
    mirrorAll(edges, symmetry == "symmetric" ? 1 : -1);
  return edges;
}

} // namespace gnnc::runtime::io
