// Turns the scalar body of a `gnn.aggregate` into one thread's loads, arithmetic and stores.

#ifndef GNNC_LIB_KERNELS_ROWS_BODYEMITTER_H
#define GNNC_LIB_KERNELS_ROWS_BODYEMITTER_H

#include "ThreadMapping.h"

#include "gnnc/Dialect/GNN/IR/BodyAnalysis.h"
#include "gnnc/Kernels/Generators.h"

namespace mlir::gnn {

/// One step of a walk: an edge, or without a graph a row.
struct Edge {
  Index id, neighbour;
  /// False for a step past the end of its segment. Such a step aliases a real one, so that its
  /// addresses are valid, but it must have no effect.
  Flag valid;
  /// What the body has computed for this step.
  DenseMap<Value, Values> values;
};

/// Emits the scalar body of a `gnn.aggregate` for the pieces that one thread holds of one node.
///
/// A value of the body becomes one SSA value for each piece that the thread holds of it (see
/// `Holding`). These are vectors if the value varies along the vectorised axis, and scalars
/// otherwise.
class BodyEmitter {
public:
  BodyEmitter(KernelBuilder &k, AggregateOp op, const BodyAnalysis &analysis,
              const AggregateMemory &memory, const Holding &holding, Index node);

  /// Computes, before the loop, the loop-invariant values that the steps need.
  void prepareWalk();
  /// Issues the loads of one step, except for inputs that `EdgeScalars` has already supplied.
  void load(Edge &edge);
  /// Computes the messages of a batch of loaded steps.
  void compute(MutableArrayRef<Edge> edges);
  /// Stores the steps' own results: those with a row for each edge, or for each row of the space.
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
  /// Broadcasts the pieces `contents` to those of a value that varies along all the axes `to`.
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
  /// Reduces the elements that this thread holds of the operand of `across`, with no shuffles.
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
  /// The values that do not change from step to step.
  DenseMap<Value, Values> fixed;
  /// The positions of the per-edge results that are sums across the lanes, and that nothing else
  /// reads. `storeSums` reduces them together, with fewer shuffles, and each lane stores some of
  /// them.
  SmallVector<unsigned> storedSums;
};

} // namespace mlir::gnn

#endif
