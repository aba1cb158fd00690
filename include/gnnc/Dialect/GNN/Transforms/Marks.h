// The attributes by which a program asks for work outside its kernels, and the passes answer.

#ifndef GNNC_DIALECT_GNN_TRANSFORMS_MARKS_H
#define GNNC_DIALECT_GNN_TRANSFORMS_MARKS_H

#include "llvm/ADT/StringRef.h"

namespace mlir::gnn {

using llvm::StringLiteral;

/// On results, for `--gnn-stage-indices`.
constexpr StringLiteral kIndicesOfAttr = "gnn.indices_of";
constexpr StringLiteral kCheckAttr = "gnn.check";

/// What that pass leaves on a lookup: the position of the argument that holds its indices, or else
/// the name of the function that computes them. If that function only takes one row of an argument,
/// the lookup has both, and the number of the row.
constexpr StringLiteral kSourceArgumentAttr = "gnn.source";
constexpr StringLiteral kMadeByAttr = "gnn.made_by";
constexpr StringLiteral kSourceRowAttr = "gnn.row";
/// On the program: the names of the functions that check its data.
constexpr StringLiteral kChecksAttr = "gnn.checks";
/// On each function that the pass makes. That of a check also has `kCheckAttr`.
constexpr StringLiteral kRunsFirstAttr = "gnn.runs_first";

/// On a graph, for `--gnn-pair-lookups`: the positions of the lookups that list its two ends.
constexpr StringLiteral kPairsAttr = "gnn.pairs";

/// What `--gnn-mark-activity` leaves on arguments, and the last on results.
constexpr StringLiteral kReachesResultsAttr = "gnn.reaches_results";
constexpr StringLiteral kShapesGradientAttr = "gnn.shapes_gradient";
constexpr StringLiteral kVariesAttr = "gnn.varies";

/// On arguments, for `--gnn-partition`. The last is on a count of a partition's nodes or edges.
constexpr StringLiteral kFarEndAttr = "gnn.far_end";
constexpr StringLiteral kOriginAttr = "gnn.origin";
constexpr StringLiteral kCountAttr = "gnn.count";
/// On its program: the names of sizes that count a partition's edges, besides those in its graphs.
constexpr StringLiteral kDividedAttr = "gnn.divided";
/// On an argument that the pass adds: the position of the graph whose nodes it numbers, or whose
/// edges, if it has the second.
constexpr StringLiteral kIdsOfAttr = "gnn.ids_of";
constexpr StringLiteral kOfEdgesAttr = "gnn.of_edges";

/// On a program, for `--gnn-expose-results`.
constexpr StringLiteral kExposesResultsAttr = "gnn.exposes_results";

/// On a gpugraph program: the `type` and `arg_attrs` that its function had in the gnn dialect.
/// Ports tell neither of unused arguments nor of a graph's counts, and an artifact's entry needs
/// both.
constexpr StringLiteral kSignatureAttr = "gnn.signature";

/// On a declaration that a host's code calls: the program whose entry it stands for.
constexpr StringLiteral kEntryAttr = "gnn.entry";

/// On an op: the checkpointed blocks around it in its body, from the outermost in.
constexpr StringLiteral kBlocksAttr = "gnn.blocks";

} // namespace mlir::gnn

#endif
