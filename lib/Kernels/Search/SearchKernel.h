// The parts of a search's kernels that the CPU and the GPU share. The description of `gnn.search`
// explains lists, guides and careful walks.

#ifndef GNNC_LIB_KERNELS_SEARCH_SEARCHKERNEL_H
#define GNNC_LIB_KERNELS_SEARCH_SEARCHKERNEL_H

#include "../Builder/Word.h"
#include "PairEmitter.h"

#include "gnnc/Kernels/Generators.h"

namespace mlir::gnn {

/// A key packs a row of a list into 64 bits, so that keys sort by distance and then by row. From
/// the top: 32 bits that order as the distance does, the 31-bit row number, and a bit that is set
/// once the row has been expanded. Until then the row is *open*. All ones (`kNone`) means no row,
/// both as a key and as a 32-bit row number.
namespace key {
constexpr int64_t kNone = -1;
/// The key of an open row, or `kNone` if the distance is NaN.
Word of(KernelBuilder &k, Value distance, Word row);
inline Word rowOf(Word key) { return key.to(32) >> 1; }
inline Flag isOpen(Word key) { return (key.to(32) & 1).is(0); }
} // namespace key

/// Decides whether a careful walk can trust its guide. A row's error is its exact distance minus
/// its guide's. The guide *separates* the reranked rows if, by the guide, the last of them lies
/// behind the last wanted row by more than the range of the errors. Otherwise the rows are
/// *blurred*.
class GuideCheck {
public:
  explicit GuideCheck(KernelBuilder &k);

  void note(Word guidedKey, Word exactKey, Flag isWanted) const;
  /// Combines the notes of several threads. `largest` must take a word's maximum over all of them.
  void share(function_ref<Word(Word)> largest) const;
  Flag separates() const;

private:
  KernelBuilder &k;
  /// Each is a running maximum of words that order as floats do. `leastError` is a minimum, so its
  /// bits are inverted.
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
  /// Whether the final list of a walk by `measure` still has to be filtered or ranked by the
  /// distance.
  bool reranks(Block &measure) { return &measure != &distance() || !op.getFilter().empty(); }
  bool checks(Block &measure) { return &measure != &distance() && op.getCareful(); }
  PairEmitter emitter(Block &body, LineSchedule schedule, Index query, Index lane = 0) {
    return {*this, body, memory.inputs, schedule, query, lane};
  }
  /// Empty without a filter.
  std::optional<PairEmitter> filterFor(Index query);
  /// Whether `row` exists (is not `key::kNone`) and passes the filter.
  Flag passes(std::optional<PairEmitter> &filter, Word row);

  /// Calls `rank` with the usual number of rows to rerank. If it returns that they are blurred,
  /// calls it again with all `size` rows. `isBlurred` gets the last answer.
  void rankUntilSeparate(int64_t size, Variable isBlurred, function_ref<Flag(Word)> rank);

  int64_t degree() { return shapeOf(op.getNeighbours())[1].size; }
  Index entryCount() { return parameter(host().size(shapeOf(op.getEntries()).back())); }
  /// These return `key::kNone` for a stored number that is out of range.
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
