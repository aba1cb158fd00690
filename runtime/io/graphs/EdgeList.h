// A graph as a file lists it, and the changes that a reader can ask for.

#ifndef GNNC_RUNTIME_IO_GRAPHS_EDGELIST_H
#define GNNC_RUNTIME_IO_GRAPHS_EDGELIST_H

#include "gnnc/io.h"
#include "io/Source.h"

namespace gnnc::runtime::io {

constexpr int64_t kMostNodes = int64_t{1} << 40;

struct EdgeList {
  /// Negative unless the file states them.
  int64_t numSources = -1, numDestinations = -1;
  Buffer<int64_t> sources, destinations;
  /// In place of those, for edges that are only to be checked. New memory is most of a load's time.
  std::array<Buffer<int32_t>, 2> narrowEnds;
  bool isWeighted = false, hasWholeWeights = false;
  Buffer<double> weights;
  /// The columns, and the other parts of the file, that were not read.
  std::vector<std::string> leftOut, otherData;
  bool isAssumedWindows = false;
  /// Once it is relabelled, it has one of these.
  std::optional<Buffer<int64_t>> nodeIds;
  std::optional<std::string> nodeNames;

  size_t size() const { return sources.size() + narrowEnds[0].size(); }
  /// Appends the reverse of an edge.
  void mirror(size_t edge, double sign = 1);
};

/// The row of each position, from the offsets of compressed rows, which it checks.
Buffer<int64_t> expandOffsets(const Buffer<int64_t> &offsets, int64_t rows, int64_t entries,
                              std::string_view name);

/// Numbers the names in their sorted order. `ends` holds each edge's source and then its
/// destination.
void relabel(EdgeList &edges, std::span<const std::string_view> ends);

/// Appends the reverse of each edge but the loops.
void mirrorAll(EdgeList &edges, double sign = 1);
/// Between each two nodes, the direction with more edges lends its last ones to the other.
void addMissingReverses(EdgeList &edges);

/// Applies the options, settles the counts, and checks every id against them.
void complete(EdgeList &edges, const gnnc_graph_file_options_t &options, std::string_view name);

} // namespace gnnc::runtime::io

#endif
