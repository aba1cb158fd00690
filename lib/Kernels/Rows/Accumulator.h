#ifndef GNNC_LIB_KERNELS_ROWS_ACCUMULATOR_H
#define GNNC_LIB_KERNELS_ROWS_ACCUMULATOR_H

#include "BodyEmitter.h"

namespace mlir::gnn {

/// The running state of all `gnn.accumulate` ops of a kernel: for each of their results in order,
/// its value in each piece. The state of one segment is a message for joining segments, so one rule
/// serves both.
class Accumulator {
public:
  /// The ops that belong to a node, those that are totals over all edges, or both in that order.
  enum class Scope : uint8_t { Node, Totals, Both };

  /// Memory for the states of `slots` segments: one tensor for each accumulated result.
  static SmallVector<Layout> allocateStates(ProgramBuilder &program, AggregateOp op,
                                            const BodyAnalysis &analysis, Scope scope, Index slots);

  Accumulator(KernelBuilder &k, AggregateOp op, const BodyAnalysis &analysis, BodyEmitter &body,
              Scope scope);

  /// How many numbers one thread's state holds.
  int64_t stateElements() const;
  Values initial() const;
  /// What a computed step contributes, laid out as a state.
  Values message(const Edge &edge) const;
  struct Message {
    Values parts;
    Flag valid;
  };
  /// `state` after a batch of messages. `isFirst` holds for a segment's first batch.
  Values absorb(ArrayRef<Value> state, ArrayRef<Message> batch, Flag isFirst) const;

  Values load(ArrayRef<Layout> states, Index slot) const;
  void store(ArrayRef<Layout> states, Index slot, ArrayRef<Value> state) const;
  /// Hands the final state to the body.
  void finish(ArrayRef<Value> state, Flag isEmpty) const;

private:
  /// One `gnn.accumulate`. Its winners, if it has them, follow its `count` values in the state.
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
