#ifndef GNNC_LIB_KERNELS_ROWS_BODYEMITTER_H
#define GNNC_LIB_KERNELS_ROWS_BODYEMITTER_H

#include "ThreadMapping.h"

#include "gnnc/Dialect/GNN/IR/BodyAnalysis.h"
#include "gnnc/Kernels/Generators.h"

namespace mlir::gnn {

/// One step of a walk: an edge, or without a graph a row.
struct Edge {
  Index id, neighbour;
  /// A step past the end of its segment repeats one that exists, and must have no effect.
  Flag valid;
  /// What the body has computed for this step.
  DenseMap<Value, Values> values;
};

/// Emits the scalar body of a `gnn.aggregate` for the pieces that one thread holds of one node.
///
/// A value of the body becomes one SSA value for each piece of its span. Those are vectors if the
/// value varies along the pieces' own axis, and scalars otherwise.
class BodyEmitter {
public:
  BodyEmitter(KernelBuilder &k, AggregateOp op, const BodyAnalysis &analysis,
              const AggregateMemory &memory, const Holding &holding, Index node);

  /// Computes, ahead of the walk, what all its steps share.
  void prepareWalk();
  /// Issues the loads of one step, for the inputs that it does not have yet.
  void load(Edge &edge);
  /// Computes the messages of a batch of loaded steps.
  void compute(MutableArrayRef<Edge> edges);
  /// Stores the results that those steps have.
  void store(ArrayRef<Edge> edges);
  void prefetch(Index neighbour);

  /// Gives an accumulated value its final contents.
  void define(Value accumulated, Values contents) { fixed[accumulated] = std::move(contents); }
  /// Computes and stores the node's results.
  void finish();
  /// Stores the sums over all edges.
  void finishTotals();

  const Values &lookup(Value value, const Edge *edge) const;
  /// The types of the SSA values that `value` becomes.
  SmallVector<Type> typesOf(Value value) const;
  /// The `contents` of a value, as those of one that varies along all of `to`.
  Values spread(ArrayRef<Value> contents, AxisSet to) const;
  /// Loads or stores a body's value through `map`, at position `walked` of the first axis.
  Values loadBits(const Buffer &buffer, AffineMap map, Index walked) const;
  void store(const Layout &layout, AffineMap map, Index walked, ArrayRef<Value> contents,
             Flag valid) const;

private:
  Buffer input(unsigned index) const;
  Index positionAt(Place place, const Edge *edge) const;
  void evaluateFixed(function_ref<bool(Value)> isNeeded);
  Values evaluate(Operation &inner, const Edge *edge);
  /// What this thread alone contributes to `across`.
  Value combineOwn(AcrossOp across, const Edge *edge);
  bool isStoredSum(Value value) const;
  void storeSums(const Edge &edge);
  void multiply(ProductOp product, MutableArrayRef<Edge> edges);
  void storeResults(function_ref<bool(Place)> isAt, const Edge *edge);

  KernelBuilder &k;
  AggregateOp op;
  const BodyAnalysis &analysis;
  const AggregateMemory &memory;
  const Holding &holding;
  Index node;
  DenseMap<Value, Values> fixed;
  /// The results for each edge that are sums over the lanes, and that nothing else reads. Each
  /// lane finishes and stores some of them.
  SmallVector<unsigned> storedSums;
};

} // namespace mlir::gnn

#endif
