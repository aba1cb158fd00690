#include "io/graphs/GraphFile.h"

#include "base/Tensor.h"
#include "io/Plan.h"
#include "io/Unpack.h"
#include "io/arrays/Npy.h"
#include "io/arrays/Zarr.h"
#include "io/graphs/Collections.h"
#include "io/graphs/EdgeArrays.h"
#include "io/graphs/EdgeText.h"
#include "io/graphs/MatrixMarket.h"
#include "io/graphs/NetworkX.h"

#include <algorithm>
#include <cmath>

namespace gnnc::runtime::io {
namespace {

void checkOptions(const gnnc_graph_file_options_t &options, bool isEdgeText,
                  std::string_view name) {
  require(!options.has_counts || (std::min(options.num_src, options.num_dst) >= 0 &&
                                  std::max(options.num_src, options.num_dst) <= kMostNodes),
          "a number of nodes must be from 0 to 2^40");
  require(!options.has_counts || !options.relabel,
          "relabelling counts the nodes, so their number cannot be given too");
  require(options.header <= GNNC_ALWAYS, "header must be GNNC_AUTO, GNNC_NEVER or GNNC_ALWAYS");
  require(isEdgeText || (options.header == GNNC_AUTO && options.num_columns == 0), name,
          " is not an edge list in text, so it has no header or columns");
  require(options.num_columns == 0 ||
              ((options.num_columns == 2 || options.num_columns == 3) &&
               std::ranges::min(std::span(options.columns, options.num_columns)) >= 0),
          "columns must be two or three numbers from 0 up");
  for (int at = 0; at < options.num_columns; ++at)
    require(std::count(options.columns, options.columns + at, options.columns[at]) == 0,
            "columns must be different positions");
}

std::string remarkOn(const EdgeList &edges, const std::string &name) {
  std::string remark;
  auto list = [&](const char *start, std::span<const std::string> parts, const char *end) {
    for (const std::string &part : parts)
      remark +=
          concat(&part == parts.data() ? start : ", ", part, &part == &parts.back() ? end : "");
  };
  list(edges.leftOut.size() > 1 ? " Left out the columns " : " Left out the column ", edges.leftOut,
       "; give the columns of the source, the destination and any weight to choose.");
  list(" Left out ", edges.otherData, ".");
  if (edges.isAssumedWindows && edges.nodeNames)
    remark +=
        " It is not UTF-8, so its names were read as Windows-1252; give its encoding to choose.";
  return remark.empty() ? "" : name + ":" + remark;
}

GraphFile fromList(EdgeList edges, const gnnc_graph_file_options_t &options,
                   const std::string &name) {
  complete(edges, options, name);
  GraphFile graph{.numSources = edges.numSources,
                  .numDestinations = edges.numDestinations,
                  .numEdges = std::ssize(edges),
                  .remark = remarkOn(edges, name)};
  // With room for self loops.
  if (graph.numEdges + std::max(graph.numSources, graph.numDestinations) <= INT32_MAX)
    graph.indexType = GNNC_INT32;
  auto idsOf = [&](const char *end, Buffer<int64_t> &wide, Buffer<int32_t> &narrow) {
    return narrow.empty() ? vectorSource(name + end, Stored::I64, std::move(wide))
                          : vectorSource(name + end, Stored::I32, std::move(narrow));
  };
  graph.sources = idsOf(", sources", edges.sources, edges.narrowEnds[0]);
  graph.destinations = idsOf(", destinations", edges.destinations, edges.narrowEnds[1]);
  auto isExact = [](double weight) {
    return std::abs(weight) < 0x1p53 && weight == std::trunc(weight);
  };
  if (edges.hasWholeWeights && std::ranges::all_of(edges.weights, isExact))
    graph.weights = vectorSource(name + ", weights", Stored::I64,
                                 Buffer<int64_t>(edges.weights.begin(), edges.weights.end()));
  else if (edges.isWeighted)
    graph.weights = vectorSource(name + ", weights", Stored::F64, std::move(edges.weights));
  if (edges.nodeIds)
    graph.nodeIds = vectorSource(name + ", ids", Stored::I64, std::move(*edges.nodeIds));
  if (edges.nodeNames)
    graph.nodeNames = vectorSource(name + ", names", Stored::U8, std::move(*edges.nodeNames));
  return graph;
}

GraphFile openStored(const Folder &folder) {
  zarr::Metadata metadata = zarr::readMetadata(folder);
  const auto *group = std::get_if<zarr::GroupMetadata>(&metadata);
  expect(group && group->graphSources, folder.name, "it is not a graph that gnnc stored");
  GraphFile graph{.numSources = *group->graphSources};
  std::array parts = {&graph.offsets, &graph.neighbours, &graph.edgeIds,
                      &graph.weights, &graph.nodeIds,    &graph.nodeNames};
  for (size_t at = 0; at < parts.size(); ++at) {
    const char *member = zarr::kGraphMembers[at];
    if (!std::ranges::count(group->members, member))
      continue;
    const SharedSource &part = *parts[at] =
        zarr::openMember(folder, member, /*mustBeComplete=*/true);
    expect(part && part->rank() > 0 && (part->rank() == 1 || part == graph.weights), folder.name,
           "its array ", member, " is missing, or has the wrong number of axes");
    checkTiles(*part, part->whole(), /*allowsAbsent=*/false);
  }
  expect(graph.offsets && graph.neighbours && graph.offsets->shape[0] > 0 &&
             graph.numSources <= kMostNodes,
         folder.name, "it lacks its offsets or its indices, or claims too many nodes");

  graph.numDestinations = graph.offsets->shape[0] - 1;
  graph.numEdges = graph.neighbours->shape[0];
  graph.indexType = graph.offsets->type == Stored::I32 ? GNNC_INT32 : GNNC_INT64;
  graph.weightType = graph.weights ? graph.weights->naturalType() : GNNC_FLOAT32;
  auto checkPart = [](const SharedSource &part, int64_t rows, std::optional<Stored> type) {
    expect(!part || (part->shape[0] == rows && part->type == type.value_or(part->type)),
           part ? part->name : "", "its length or its type does not suit the rest of the graph");
  };
  auto index = static_cast<Stored>(graph.indexType);
  checkPart(graph.offsets, graph.numDestinations + 1, index);
  checkPart(graph.neighbours, graph.numEdges, index);
  checkPart(graph.edgeIds, graph.numEdges, index);
  checkPart(graph.weights, graph.numEdges, std::nullopt);
  checkPart(graph.nodeIds, graph.numSources, Stored::I64);
  checkPart(graph.nodeNames, graph.nodeNames ? graph.nodeNames->shape[0] : 0, Stored::U8);
  return graph;
}

EdgeList listOf(const GraphFile &stored, const std::string &name) {
  EdgeList edges{
      stored.numSources, stored.numDestinations, readIndices(*stored.neighbours),
      expandOffsets(readIndices(*stored.offsets), stored.numDestinations, stored.numEdges, name)};
  if (stored.edgeIds) {
    Buffer<int64_t> sources = edges.sources, destinations = edges.destinations;
    std::vector<bool> isTaken(edges.size());
    for (size_t position = 0; int64_t id : readIndices(*stored.edgeIds)) {
      expect(id >= 0 && id < stored.numEdges && !isTaken[id], stored.edgeIds->name, "position ",
             position, " holds ", id, ", which is no edge, or is taken");
      isTaken[id] = true;
      edges.sources[id] = sources[position];
      edges.destinations[id] = destinations[position++];
    }
  }
  if (stored.weights)
    readWeights(*stored.weights, edges);
  return edges;
}

GraphFile openGraph(const Folder &folder, gnnc_graph_file_options_t options) {
  checkOptions(options, /*isEdgeText=*/false, folder.name);
  GraphFile stored = openStored(folder);
  // Such a graph has been relabelled, and its ids say how.
  bool hasIds = stored.nodeIds || stored.nodeNames;
  options.relabel &= !hasIds;
  bool keepsCounts = !options.has_counts || (options.num_src == stored.numSources &&
                                             options.num_dst == stored.numDestinations);
  require(keepsCounts || !hasIds, folder.name, " names each of its ", stored.numSources,
          " nodes, so it cannot have another number of them");
  if (keepsCounts && !options.relabel && !options.undirected)
    return stored;

  GraphFile graph = fromList(listOf(stored, folder.name), options, folder.name);
  graph.weightType = stored.weightType == GNNC_BOOL ? GNNC_UINT8 : stored.weightType;
  if (hasIds)
    std::tie(graph.nodeIds, graph.nodeNames) = std::tie(stored.nodeIds, stored.nodeNames);
  return graph;
}

/// If `text` is only the start of the file, the rest is read in passages.
EdgeList parseList(const File &file, const Text &text, const gnnc_graph_file_options_t &options) {
  Dialect dialect = sniffDialect(Sample(textOf(text.bytes), file.name), options);
  IdForm form = options.relabel      ? IdForm::Int64OrNames
                : options.undirected ? IdForm::Int64
                                     : IdForm::Int32;
  return text.cutAt
             ? parseEdgeText(dialect, file, text.cutAt - dialect.body.size(), form, file.name)
             : parseEdgeText(dialect, *viewAsFile(dialect.body), 0, form, file.name);
}

/// Whether a text's start has enough rows to show its dialect, and not mostly comments.
bool showsEdges(std::string_view start) {
  size_t rows = 0;
  for (std::string_view rest = start; rest.size() > start.size() / 2 && rows < kSampledRows;) {
    std::string_view line = takeLine(rest);
    rows += !isComment(line) && line.find_first_of("0123456789") != line.npos &&
            !line.starts_with("c ");
  }
  return rows == kSampledRows;
}

EdgeList readEdgeText(const File &file, const char *encoding,
                      const gnnc_graph_file_options_t &options) {
  constexpr uint64_t kStartBytes = 2 << 20;
  Text text = readText(file, encoding, /*needsLetters=*/options.relabel, kStartBytes);
  auto readAll = [&] {
    if (text.cutAt)
      text = readText(file, encoding, options.relabel);
    return textOf(text.bytes);
  };
  std::string_view start = showsEdges(textOf(text.bytes)) ? textOf(text.bytes) : readAll();
  bool isMatrix = isMatrixMarket(start, file.name), isProblem = !isMatrix && isDimacs(start);
  checkOptions(options, !isMatrix && !isProblem, file.name);
  if (isMatrix || isProblem)
    return isMatrix ? parseMatrixMarket(readAll(), file.name)
                    : parseDimacs(readAll(), options, file.name);
  EdgeList edges = isKonect(start)     ? parseKonect(readAll(), options, file.name)
                   : isNetworkX(start) ? parseNetworkX(readAll(), options, file.name)
                                       : parseList(file, text, options);
  expect(edges.size() > 0 || options.has_counts, file.name,
         "it holds no edges; if that is right, give the number of nodes");
  edges.isAssumedWindows = text.isAssumedWindows;
  return edges;
}

EdgeList readEdges(const SharedFile &file, const char *encoding,
                   const gnnc_graph_file_options_t &options) {
  std::string head = file->head(16);
  if (isZip(head) || head.starts_with(kNpyMagic)) {
    checkOptions(options, /*isEdgeText=*/false, file->name);
    return isZip(head) ? readEdgeArchive(Npz(file)) : readEdgeIndex(*openNpy(file));
  }
  return readEdgeText(*file, encoding, options);
}

} // namespace

GraphFile openGraph(const SharedFile &file, const char *encoding,
                    const gnnc_graph_file_options_t &options) {
  Contents contents = unpack(file);
  return contents.folder
             ? openGraph(*contents.folder, options)
             : fromList(readEdges(contents.file, encoding, options), options, contents.file->name);
}

GraphFile openGraph(const std::string &path, const char *encoding,
                    const gnnc_graph_file_options_t &options) {
  SharedFolder folder = openFolder(path);
  return folder ? openGraph(*folder, options) : openGraph(openFile(path), encoding, options);
}

} // namespace gnnc::runtime::io
