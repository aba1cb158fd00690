#include "io/graphs/Collections.h"

#include "io/graphs/EdgeText.h"
#include "io/text/Scanner.h"

#include <numeric>

namespace gnnc::runtime::io {

/// The words after the mark of a comment.
static std::vector<std::string> wordsOfComment(std::string_view line) {
  if (!line.starts_with('%'))
    return {};
  line = trimmed(line, "%,;");
  return Row(RecordReader(' ').take(line), 0).fields;
}

bool isKonect(std::string_view text) {
  text = trimmed(text.substr(0, 256), " \t\r\n");
  std::vector<std::string> words = wordsOfComment(takeLine(text));
  return words.size() == 2 && (words[0] == "sym" || words[0] == "asym" || words[0] == "bip");
}

/// Returns the highest id, as the file counts.
static int64_t countFromZero(Buffer<int64_t> &ids, std::string_view name) {
  int64_t highest = 0;
  for (int64_t &id : ids) {
    if (id < 1)
      refuse(name, "edge ", &id - ids.data(), " has the id ", id,
             ", but its first line says that it is KONECT's, whose ids begin at 1");
    highest = std::max(highest, id--);
  }
  return highest;
}

EdgeList parseKonect(std::string_view text, const gnnc_graph_file_options_t &options,
                     std::string_view name) {
  std::string_view rest = text.substr(text.find('%'));
  std::string structure = wordsOfComment(takeLine(rest))[0];
  require(structure != "bip" || !(options.relabel || options.undirected), name,
          " is bipartite, so it can be neither relabelled nor undirected");
  // A second comment may count the edges, the sources and the destinations.
  std::vector<std::string> words = wordsOfComment(takeLine(rest));
  std::array<int64_t, 3> stated{};
  for (size_t at = 0; at < words.size() && words.size() == stated.size(); ++at)
    stated[at] = std::clamp<int64_t>(parseNumber<int64_t>(words[at]).value_or(0), 0, kMostNodes);

  Sample sample(text, name);
  Dialect dialect;
  if (options.num_columns > 0 || options.header == GNNC_ALWAYS) {
    dialect = sniffDialect(sample, options);
  } else if (!sample.rows.empty()) {
    dialect.delimiter = sample.delimiter;
    dialect.body = text;
    dialect.mostFields = std::clamp<size_t>(sample.rows[0].fields.size(), 2, 4);
    if (dialect.mostFields > 2)
      dialect.weight = 2;
    if (dialect.mostFields > 3)
      dialect.leftOut = {"3, which holds times"};
  }
  EdgeList edges = parseEdgeText(dialect, options.relabel, name);
  // A line may stand for as many edges as its weight.
  expect(std::ssize(edges) >= stated[0] || options.num_columns > 0 ||
             std::reduce(edges.weights.begin(), edges.weights.end()) ==
                 static_cast<double>(stated[0]),
         name, "it ends after ", edges.size(), " of the ", stated[0],
         " edges that its second line declares");

  if (!options.relabel) {
    edges.numSources = std::max(stated[1], countFromZero(edges.sources, name));
    edges.numDestinations = std::max(stated[2], countFromZero(edges.destinations, name));
    int64_t most = std::max(edges.numSources, edges.numDestinations);
    expect(most <= kMostNodes, name, "it has the id ", most, "; ask for relabel to number the ids");
    if (structure != "bip")
      edges.numSources = edges.numDestinations = most;
  }
  if (structure == "sym")
    mirrorAll(edges);
  return edges;
}

bool isDimacs(std::string_view text) {
  Scanner in(text, 'c', "");
  if (!in.nextData() || in.keyword() != "p")
    return false;
  return !isNumber(in.keyword()) && isNumber(in.keyword()) && isNumber(in.keyword());
}

EdgeList parseDimacs(std::string_view text, const gnnc_graph_file_options_t &options,
                     std::string_view name) {
  Scanner in(text, 'c', name);
  in.nextData();
  in.keyword();
  std::string problem = in.keyword();
  bool isDirected = problem == "sp" || problem == "max";
  in.expect(isDirected || problem == "edge" || problem == "edges" || problem == "col",
            "gnnc reads the DIMACS problems sp, max, edge and col, not ", excerpt(problem));
  auto nodes = in.number<int64_t>("the number of nodes"),
       count = in.number<int64_t>("the number of edges");
  in.endLine();
  in.expect(std::min(nodes, count) >= 0 && nodes <= kMostNodes, "sizes must be from 0 to 2^40");

  EdgeList edges{.isWeighted = isDirected, .hasWholeWeights = true};
  edges.numSources = edges.numDestinations = options.relabel ? -1 : nodes;
  while (in.nextData()) {
    std::string kind = in.keyword();
    if (kind == "n") {
      edges.otherData = {"the lines that describe nodes"};
      continue;
    }
    in.expect(kind == (isDirected ? "a" : "e"), "expected a line that begins with '",
              isDirected ? "a" : "e", "'");
    for (Buffer<int64_t> *ids : {&edges.sources, &edges.destinations}) {
      auto id = in.number<int64_t>("a node");
      in.expect(id >= 1 && id <= nodes, "nodes are numbered from 1 to ", nodes, ", but it has ",
                id);
      ids->push_back(id - !options.relabel);
    }
    edges.isWeighted |= edges.size() == 1 && !in.isAtEndOfLine();
    if (edges.isWeighted)
      edges.weights.push_back(in.number<double>("a weight"));
    in.endLine();
  }
  int64_t listed = std::ssize(edges);
  if (!isDirected)
    addMissingReverses(edges);
  // Undirected graphs are published with one direction of an edge or both, listed or counted.
  in.expect(count == listed ||
                (!isDirected && (count == std::ssize(edges) || count == std::ssize(edges) / 2)),
            "the file has ", listed, " edges, but declares ", count);
  return edges;
}

} // namespace gnnc::runtime::io
