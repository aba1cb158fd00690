// The arrays that a program's arguments and results are passed as.

#ifndef GNNC_CONVERSION_PORTS_H
#define GNNC_CONVERSION_PORTS_H

#include "gnnc/Dialect/GNN/IR/GNN.h"
#include "gnnc/Dialect/GPUGraph/IR/GPUGraph.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::gnn {

gpugraph::PortAttr tensorPort(BlockArgument argument, bool strided);
gpugraph::PortAttr resultPort(unsigned index, RankedTensorType type);

/// What `gnn.signature` keeps of a program in the gnn dialect.
DictionaryAttr signatureOf(func::FuncOp program);

bool hasEntryPerEdge(gpugraph::Part part);

/// One array of a graph argument whose edges are grouped by their `end`. That of a sequence of
/// snapshots joins all of theirs.
gpugraph::PortAttr graphPort(BlockArgument graph, End end, gpugraph::Part part);

} // namespace mlir::gnn

#endif
