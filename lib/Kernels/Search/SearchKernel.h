// What the kernels of a search share, on every target.

#ifndef GNNC_LIB_KERNELS_SEARCH_SEARCHKERNEL_H
#define GNNC_LIB_KERNELS_SEARCH_SEARCHKERNEL_H

#include "../Builder/Word.h"
#include "PairEmitter.h"

#include "gnnc/Kernels/Generators.h"

namespace mlir::gnn {

/// A key is a row in a list: from the top, 32 bits that order as its distance does, its number, and
/// whether it has been expanded. All ones is no row, in a key as in a 32-bit row number.
namespace key {
constexpr int64_t kNone = -1;
/// None for a distance that is NaN.
Word of(KernelBuilder &k, Value distance, Word row);
inline Word rowOf(Word key) { return key.to(32) >> 1; }
inline Flag isOpen(Word key) { return (key.to(32) & 1).is(0); }
} // namespace key

/// Tells from the rows that a careful walk ranks again whether its guide has kept them apart.
class GuideCheck {
public:
  explicit GuideCheck(KernelBuilder &k);

  void note(Word guidedKey, Word exactKey, Flag isWanted) const;
  /// For threads that have each noted some rows. `largest` takes a word's maximum over all of them.
  void share(function_ref<Word(Word)> largest) const;
  Flag separates() const;

private:
  KernelBuilder &k;
  /// All are maxima, of words that order as floats do. `leastError` has its bits inverted for that.
  Variable leastError, mostError, lastWanted, last;
};

/// One kernel's view of a search's operands and results.
class SearchKernel : public KernelBuilder {
public:
  SearchKernel(ProgramBuilder &program, StringRef kind, SearchOp op, const SearchMemory &memory);

  Word number(Index index) { return {ops(), index, 32}; }
  Index queries() { return parameter(host().size(op.getQueryCount())); }
  Index rows();

  Block &distance() { return op.getDistance().front(); }
  /// What a walk ranks by.
  Block &guide() { return op.getGuide().empty() ? distance() : op.getGuide().front(); }
  /// Whether the list that a walk by `measure` ends with is not the result yet.
  bool reranks(Block &measure) { return &measure != &distance() || !op.getFilter().empty(); }
  bool checks(Block &measure) { return &measure != &distance() && op.getCareful(); }
  PairEmitter emitter(Block &body, LineSchedule schedule, Index query, Index lane = 0) {
    return {*this, body, memory.inputs, schedule, query, lane};
  }
  /// Empty without a filter.
  std::optional<PairEmitter> filterFor(Index query);
  /// Whether `row`, which may be none, is one that passes.
  Flag passes(std::optional<PairEmitter> &filter, Word row);

  /// Calls `rank` with the usual number of rows to rank again and, if that finds them blurred, with
  /// all `size`. `isBlurred` gets its last answer.
  void rankUntilSeparate(int64_t size, Variable isBlurred, function_ref<Flag(Word)> rank);

  int64_t degree() { return shapeOf(op.getNeighbours())[1].size; }
  Index entryCount() { return parameter(host().size(shapeOf(op.getEntries()).back())); }
  /// These give none for a number that names no row.
  Word entry(Index query, Index position);
  Word neighbour(Word row, Index position);
  void prefetchNeighbours(Word row);
  /// The first row of an exact search, and the one after its last.
  std::pair<Index, Index> rangeOf(Index query);

  void storeResult(Index query, Index place, Word key);

  Value load(const Layout &layout, ArrayRef<Index> point, bool isWritten = false);
  void store(const Layout &layout, ArrayRef<Index> point, Value element);

  SearchOp op;

private:
  Buffer bufferOf(const Layout &layout, bool writable);
  Word asRow(Value integer);

  const SearchMemory &memory;
};

void emitGpuSearch(ProgramBuilder &program, SearchOp op, const SearchMemory &memory);
void emitHostSearch(ProgramBuilder &program, SearchOp op, const SearchMemory &memory);

} // namespace mlir::gnn

#endif
