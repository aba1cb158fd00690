#ifndef GNNC_RUNTIME_GRAPH_DERIVE_H
#define GNNC_RUNTIME_GRAPH_DERIVE_H

#include "graph/Executor.h"

#include <span>
#include <vector>

namespace gnnc::runtime {

/// Throws unless the graph's index type can hold its counts.
void checkCounts(const gnnc_graph_t &graph);

/// Without memory, and with the usual lengths.
std::vector<gnnc_tensor_t> derivedOutputs(gnnc_derivation_t derivation, const gnnc_graph_t &graph,
                                          int device);

/// Throws if a derivation's status has a fault.
void reportFault(gnnc_derivation_t derivation, const gnnc_graph_t &graph, const int64_t *status);

size_t derivationWorkspace(gnnc_derivation_t derivation, const gnnc_graph_t &graph,
                           std::span<const gnnc_tensor_t> outputs, int device);

/// Throws unless the arrays suit the derivation.
graph::Derivation checkedDerivation(gnnc_derivation_t derivation, const gnnc_graph_t &graph,
                                    std::span<const gnnc_tensor_t> outputs);

/// Returns the bytes of workspace that it needs, or SIZE_MAX if it has run out of them.
size_t runDerivation(const graph::Derivation &derivation, const graph::Request &request,
                     int device);

void derive(gnnc_derivation_t derivation, const gnnc_graph_t &graph,
            std::span<const gnnc_tensor_t> outputs, const gnnc_context_t &context);

} // namespace gnnc::runtime

#endif
