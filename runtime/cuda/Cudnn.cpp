// Each struct below is the operands of a routine, a word for each, in the order that
// lib/Conversion/CudnnCalls.cpp gives them.

#include "cuda/Cudnn.h"

#include "base/Error.h"
#include "cuda/CudnnAbi.h"
#include "cuda/CudnnLibrary.h"

#include <array>
#include <bit>
#include <climits>
#include <cstring>

namespace gnnc::runtime::cuda {
namespace {

namespace api = abi::cudnn;

int typeOf(int64_t dtype, bool isIndex) {
  if (isIndex && (dtype == GNNC_INT32 || dtype == GNNC_INT64))
    return dtype == GNNC_INT32 ? api::kInt32 : api::kInt64;
  require(!isIndex && dtype >= GNNC_FLOAT16 && dtype <= GNNC_FLOAT32,
          "cuDNN cannot take element type number ", dtype, isIndex ? " for indices" : "");
  return std::array{api::kFloat16, api::kBFloat16, api::kFloat32}.at(dtype);
}

/// The elements of an array. cuDNN does not promise that its addresses have more than 32 bits.
int elements(int64_t rows, int64_t columns) {
  require(rows >= 0 && columns >= 0 && (columns == 0 || rows <= INT_MAX / columns),
          "cuDNN is given only arrays of fewer than 2^31 elements, but this call has one of ", rows,
          " x ", columns, "; gnnc's own kernels have no such limit");
  return static_cast<int>(rows * columns);
}

struct Topology {
  const void *offsets, *neighbours;
};

struct Counts {
  int64_t sources, destinations, edges, indexType;

  api::Graph describe(Topology arrays) const {
    return {.offsets = arrays.offsets,
            .neighbours = arrays.neighbours,
            .edgeIds = nullptr,
            .reversedEdgeIds = nullptr,
            .sources = elements(sources, 1),
            .destinations = elements(destinations, 1),
            .edges = elements(edges, 1),
            .indexType = typeOf(indexType, /*isIndex=*/true),
            .reversedOffsets = nullptr};
  }
};

//===------------------------------------------------------------------------------------------===//
// Aggregation
//===------------------------------------------------------------------------------------------===//

struct AggregateScalars {
  Counts counts;
  int64_t dtype, reducer, mapped, nodeWidth, edgeWidth, ownWidth;

  bool isEmpty() const { return counts.destinations == 0; }

  /// Checks the call, and passes `function` its scalars after `operands`.
  template <typename Function, typename... Operands>
  int call(Function *function, void *stream, Topology arrays, const void *edgeIds,
           Operands... operands) const {
    require(reducer >= api::kSum && reducer <= api::kMin, "cuDNN has no reducer number ", reducer);
    int nodes = elements(1, nodeWidth), edges = elements(1, edgeWidth), own = elements(1, ownWidth);
    elements(counts.sources, nodes);
    elements(counts.edges, edges);
    elements(counts.destinations, nodeWidth + edgeWidth + ownWidth);
    api::Graph graph = counts.describe(arrays);
    graph.edgeIds = mapped && graph.edges > 0 ? edgeIds : nullptr;
    if (graph.edges == 0) {
      // cuDNN refuses an empty array. All offsets are 0, so it reads nothing of a pretended one.
      graph.neighbours = arrays.offsets;
      graph.sources = graph.edges = 1;
    }
    return function(stream, &graph, operands..., nodes, edges, own,
                    typeOf(dtype, /*isIndex=*/false), static_cast<int>(reducer));
  }

  /// Null is how cuDNN tells an absent array, so one that is only empty takes the spare address.
  static void *given(void *address, int64_t width, Topology spare) {
    return width == 0 ? nullptr : address ? address : const_cast<void *>(spare.offsets);
  }

  void *winnersAt(void *address) const { return reducer >= api::kMax ? address : nullptr; }
};

struct Aggregate {
  using Function = api::AggSimpleForward;
  static constexpr CudnnEntry kEntry = {"cudnnGnnAggSimpleForward", "9.26"};
  Topology arrays;
  void *edgeIds, *nodes, *edges, *own, *result, *winners;
  AggregateScalars scalars;

  int run(Function *function, void *stream) const {
    const AggregateScalars &s = scalars;
    return s.call(function, stream, arrays, edgeIds, s.given(nodes, s.nodeWidth, arrays),
                  s.given(edges, s.edgeWidth, arrays), s.given(own, s.ownWidth, arrays), result,
                  s.winnersAt(winners));
  }
};

struct AggregateBackward {
  using Function = api::AggSimpleBackward;
  static constexpr CudnnEntry kEntry = {"cudnnGnnAggSimpleBackward", "9.26"};
  Topology arrays;
  void *edgeIds, *cotangent, *winners, *ofNodes, *ofEdges, *ofOwn;
  AggregateScalars scalars;

  int run(Function *function, void *stream) const {
    const AggregateScalars &s = scalars;
    return s.call(function, stream, arrays, edgeIds, cotangent, s.winnersAt(winners),
                  s.given(ofNodes, s.nodeWidth, arrays), s.given(ofEdges, s.edgeWidth, arrays),
                  s.given(ofOwn, s.ownWidth, arrays));
  }
};

//===------------------------------------------------------------------------------------------===//
// Attention
//===------------------------------------------------------------------------------------------===//

struct AttentionScalars {
  Counts counts;
  int64_t dtype, heads, width, slopeBits, scaled;

  /// The program has filled the results with zeros.
  bool isEmpty() const { return counts.edges == 0; }
};

/// What all calls of attention take, checked and in cuDNN's terms.
struct Setting {
  api::Graph graph;
  int row, type;
  api::Heads heads{};

  Setting(Topology arrays, const AttentionScalars &s)
      : graph(s.counts.describe(arrays)), row(elements(s.heads, s.width)),
        type(typeOf(s.dtype, /*isIndex=*/false)) {
    require(row > 0, "cuDNN's attention needs heads of at least one element");
    elements(std::max(graph.sources, graph.destinations), row);
    elements(graph.edges, 2 * s.heads);
    auto slope = std::bit_cast<float>(static_cast<uint32_t>(s.slopeBits));
    heads = {.activation = slope == 1   ? api::kLinear
                           : slope == 0 ? api::kRelu
                                        : api::kLeakyRelu,
             .slope = slope,
             .count = static_cast<int>(s.heads),
             .concatenated = 1};
  }
};

struct Attention {
  Topology arrays;
  void *sources, *destinations, *extra, *result, *scores, *hidden;
  AttentionScalars scalars;
};

struct AttentionBackward {
  Topology arrays;
  void *sources, *destinations, *extra, *cotangent, *scores, *hidden;
  void *ofSources, *ofDestinations, *ofExtra, *ofScores;
  AttentionScalars scalars;
};

struct Gat : Attention {
  using Function = api::MhaGatForward;
  static constexpr CudnnEntry kEntry = {"cudnnGnnMhaGatForward", "9.28"};

  int run(Function *function, void *stream) const {
    Setting s(arrays, scalars);
    return function(stream, &s.graph, sources, destinations, nullptr, extra, nullptr, result,
                    scores, s.row, 0, &s.heads, s.type);
  }
};

struct GatBackward : AttentionBackward {
  using Function = api::MhaGatBackward;
  static constexpr CudnnEntry kEntry = {"cudnnGnnMhaGatBackward", "9.28"};

  int run(Function *function, void *stream) const {
    Setting s(arrays, scalars);
    return function(stream, &s.graph, cotangent, sources, destinations, nullptr, extra, scores,
                    nullptr, nullptr, ofSources, ofDestinations, nullptr, ofExtra, ofScores,
                    nullptr, nullptr, s.row, 0, &s.heads, s.type, api::kFloat32, api::kFloat32);
  }
};

struct GatV2 : Attention {
  using Function = api::MhaGatV2Forward;
  static constexpr CudnnEntry kEntry = {"cudnnGnnMhaGatV2Forward", "9.28"};

  int run(Function *function, void *stream) const {
    Setting s(arrays, scalars);
    elements(s.graph.edges, s.row);
    return function(stream, &s.graph, sources, destinations, nullptr, extra, nullptr, result,
                    scores, hidden, s.row, &s.heads, s.type);
  }
};

struct GatV2Backward : AttentionBackward {
  using Function = api::MhaGatV2Backward;
  static constexpr CudnnEntry kEntry = {"cudnnGnnMhaGatV2Backward", "9.28"};

  int run(Function *function, void *stream) const {
    Setting s(arrays, scalars);
    elements(s.graph.edges, s.row);
    return function(stream, &s.graph, cotangent, sources, destinations, nullptr, extra, scores,
                    hidden, nullptr, nullptr, ofSources, ofDestinations, nullptr, ofExtra, ofScores,
                    nullptr, nullptr, s.row, &s.heads, s.type, api::kFloat32);
  }
};

struct Dot : Attention {
  using Function = api::MhaSimpleForward;
  static constexpr CudnnEntry kEntry = {"cudnnGnnMhaSimpleForward", "9.29"};

  int run(Function *function, void *stream) const {
    Setting s(arrays, scalars);
    return function(stream, &s.graph, sources, destinations, extra, nullptr, nullptr, nullptr,
                    nullptr, result, scores, s.row, scalars.scaled != 0, &s.heads, s.type);
  }
};

struct DotBackward : AttentionBackward {
  using Function = api::MhaSimpleBackward;
  static constexpr CudnnEntry kEntry = {"cudnnGnnMhaSimpleBackward", "9.29"};

  int run(Function *function, void *stream) const {
    Setting s(arrays, scalars);
    return function(stream, &s.graph, cotangent, sources, destinations, extra, nullptr, nullptr,
                    scores, nullptr, nullptr, ofSources, ofDestinations, ofExtra, nullptr, nullptr,
                    ofScores, nullptr, nullptr, s.row, scalars.scaled != 0, &s.heads, s.type,
                    api::kFloat32);
  }
};

//===------------------------------------------------------------------------------------------===//
// The table
//===------------------------------------------------------------------------------------------===//

template <typename Call>
void enqueue(std::span<const uint64_t> words, int device, void *stream) {
  auto *function = reinterpret_cast<typename Call::Function *>(findInCudnn(Call::kEntry, device));
  Call call{};
  require(words.size_bytes() == sizeof call, Call::kEntry.symbol, " got ", words.size(),
          " operands");
  std::memcpy(&call, words.data(), sizeof call);
  if (!call.scalars.isEmpty())
    checkCudnn(Call::kEntry, call.run(function, stream));
}

template <typename Call>
constexpr Routine routine(std::string_view name) {
  constexpr size_t kScalars = sizeof(Call::scalars) / sizeof(uint64_t);
  return {.name = name,
          .buffers = sizeof(Call) / sizeof(uint64_t) - kScalars,
          .scalars = kScalars,
          .enqueue = enqueue<Call>,
          .prepare = [](int device) { findInCudnn(Call::kEntry, device); }};
}

constexpr std::array kRoutines = {routine<Aggregate>("cudnn.agg_simple"),
                                  routine<AggregateBackward>("cudnn.agg_simple_backward"),
                                  routine<Gat>("cudnn.gat"),
                                  routine<GatBackward>("cudnn.gat_backward"),
                                  routine<GatV2>("cudnn.gat_v2"),
                                  routine<GatV2Backward>("cudnn.gat_v2_backward"),
                                  routine<Dot>("cudnn.dot"),
                                  routine<DotBackward>("cudnn.dot_backward")};

} // namespace

std::span<const Routine> cudnnRoutines() { return kRoutines; }

} // namespace gnnc::runtime::cuda
