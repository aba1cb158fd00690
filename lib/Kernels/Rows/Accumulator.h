// The reduction state that a thread of a `gnn.aggregate` kernel carries through its loop.

#ifndef GNNC_LIB_KERNELS_ROWS_ACCUMULATOR_H
#define GNNC_LIB_KERNELS_ROWS_ACCUMULATOR_H

#include "BodyEmitter.h"

namespace mlir::gnn {

/// Emits the running state of all `gnn.accumulate` ops of a kernel. A state is a flat list, with
/// one SSA value for each piece of each of the ops' results.
///
/// A *message* is what one step contributes, and has the same layout. So a segment's partial state
/// can serve as a message, and a join uses the same `absorb` as a walk.
class Accumulator {
public:
  /// Which ops the state covers: reductions over one node's edges, totals over all edges, or both
  /// in that order.
  enum class Scope : uint8_t { Node, Totals, Both };

  /// Memory for the states of `slots` segments: one tensor for each accumulated result.
  static SmallVector<Layout> allocateStates(ProgramBuilder &program, AggregateOp op,
                                            const BodyAnalysis &analysis, Scope scope, Index slots);

  Accumulator(KernelBuilder &k, AggregateOp op, const BodyAnalysis &analysis, BodyEmitter &body,
              Scope scope);

  /// How many numbers one thread's state holds.
  int64_t stateElements() const;
  Values initial() const;
  /// The message of a step whose values `BodyEmitter` has computed.
  Values message(const Edge &edge) const;
  struct Message {
    Values parts;
    Flag valid;
  };
  /// Returns `state` with the messages of `batch` reduced into it, in order. `isFirst` holds for a
  /// segment's first batch.
  Values absorb(ArrayRef<Value> state, ArrayRef<Message> batch, Flag isFirst) const;

  Values load(ArrayRef<Layout> states, Index slot) const;
  void store(ArrayRef<Layout> states, Index slot, ArrayRef<Value> state) const;
  /// Defines the ops' results in the body. A maximum or minimum of no edges becomes 0.
  void finish(ArrayRef<Value> state, Flag isEmpty) const;

private:
  /// One `gnn.accumulate`, whose values are `count` elements of the state from `begin` on. If the
  /// op also gives winners (edge ids, or counts of ties), those are the next `count` elements.
  struct Entry {
    AccumulateOp op;
    size_t begin, count;
    bool isTotal;
  };

  Value beats(Reducer reducer, Value challenger, Value holder) const;
  void absorb(Entry entry, MutableArrayRef<Value> state, const Message &message,
              Flag isFirst) const;
  void absorbUnder(Entry peak, ArrayRef<Value> before, MutableArrayRef<Value> state,
                   ArrayRef<Message> batch) const;
  void forEachResult(function_ref<void(Value result, size_t begin, size_t count)> visit) const;

  KernelBuilder &k;
  unsigned rank;
  const BodyAnalysis &analysis;
  BodyEmitter &body;
  SmallVector<Entry> entries;
};

} // namespace mlir::gnn

#endif
