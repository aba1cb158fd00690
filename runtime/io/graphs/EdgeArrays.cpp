#include "io/graphs/EdgeArrays.h"

#include "base/Tensor.h"
#include "io/Load.h"

#include <algorithm>

namespace gnnc::runtime::io {

Buffer<int64_t> readIndices(const Source &vector) {
  expect(vector.rank() == 1, vector.name, "it has the shape ", describe(vector.shape),
         ", but must be a vector");
  return loadAll<int64_t>(vector, GNNC_INT64);
}

/// Or a column.
static bool isVectorOf(const Source &array, const EdgeList &edges) {
  return array.shape == Sizes{std::ssize(edges)} || array.shape == Sizes{std::ssize(edges), 1};
}

void readWeights(const Source &vector, EdgeList &edges) {
  expect(isVectorOf(vector, edges), vector.name, "it has the shape ", describe(vector.shape),
         ", but there are ", edges.size(), " edges");
  edges.isWeighted = true;
  edges.hasWholeWeights = format::describe(vector.type).kind != format::ElementType::Float;
  edges.weights = loadAll<double>(vector, GNNC_FLOAT64);
}

EdgeList readEdgeIndex(const Source &array) {
  expect(array.rank() == 2 && std::ranges::count(array.shape, 2), array.name, "it has the shape ",
         describe(array.shape), ", but edges must be [2, E] or [E, 2]");
  Buffer<int64_t> ends = loadAll<int64_t>(array, GNNC_INT64);
  size_t count = ends.size() / 2, step = array.shape[0] == 2 ? 1 : 2, apart = step == 1 ? count : 1;
  EdgeList edges{.sources = Buffer<int64_t>(count), .destinations = Buffer<int64_t>(count)};
  for (size_t edge = 0; edge < count; ++edge) {
    edges.sources[edge] = ends[edge * step];
    edges.destinations[edge] = ends[edge * step + apart];
  }
  return edges;
}

static EdgeList readSparseMatrix(const Npz &archive) {
  const std::string &name = archive.name();
  auto indices = [&](const char *member) { return readIndices(*archive.open(member)); };
  std::string layout = archive.readWord("format");
  expect(layout == "csr" || layout == "csc" || layout == "coo", name, "it holds a matrix in ",
         excerpt(layout), " form, but gnnc reads csr, csc and coo; save matrix.tocsr()");
  Buffer<int64_t> shape = indices("shape");
  expect(shape.size() == 2 && std::min(shape[0], shape[1]) >= 0 &&
             std::max(shape[0], shape[1]) <= kMostNodes,
         name, "its shape must be two sizes from 0 to 2^40");

  EdgeList edges{shape[0], shape[1]};
  if (layout == "coo" && archive.has("coords")) {
    edges = readEdgeIndex(*archive.open("coords"));
    std::tie(edges.numSources, edges.numDestinations) = std::pair(shape[0], shape[1]);
  } else if (layout == "coo") {
    edges.sources = indices("row");
    edges.destinations = indices("col");
    expect(edges.destinations.size() == edges.size(), name, "it has ", edges.size(), " rows for ",
           edges.destinations.size(), " columns");
  } else {
    edges.destinations = indices("indices");
    edges.sources = expandOffsets(indices("indptr"), shape[layout == "csc"],
                                  std::ssize(edges.destinations), name);
    if (layout == "csc")
      edges.sources.swap(edges.destinations);
  }
  readWeights(*archive.open("data"), edges);
  return edges;
}

EdgeList readEdgeArchive(const Npz &archive) {
  if (archive.has("format") && archive.has("shape"))
    return readSparseMatrix(archive);
  expect(archive.has("edge_index"), archive.name(),
         "it holds neither a sparse matrix of SciPy's nor an array named edge_index");
  EdgeList edges = readEdgeIndex(*archive.open("edge_index"));
  if (archive.has("num_nodes")) {
    SharedSource stored = archive.open("num_nodes");
    int64_t nodes = stored->rank() == 0 ? loadAll<int64_t>(*stored, GNNC_INT64)[0] : -1;
    expect(nodes >= 0 && nodes <= kMostNodes, stored->name, "it must be one number from 0 to 2^40");
    edges.numSources = edges.numDestinations = nodes;
  }
  std::string weights;
  for (const char *member : {"edge_weight", "edge_weights", "weight", "weights", "edge_attr"})
    if (weights.empty() && archive.has(member) &&
        (member == std::string_view("edge_weight") || isVectorOf(*archive.open(member), edges)))
      readWeights(*archive.open(weights = member), edges);
  for (const std::string &member : archive.names())
    if (member.starts_with("edge_") && member != "edge_index" && member != weights)
      edges.otherData.push_back(excerpt(member));
  return edges;
}

} // namespace gnnc::runtime::io
