// Emits a search's keys, the check of its guide, and the accesses to its operands and results.

#include "SearchKernel.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::gnn {

constexpr int64_t kSignBit = INT32_MIN;

Word key::of(KernelBuilder &k, Value distance, Word row) {
  Builder &b = k.ops();
  Word bits(b, arith::BitcastOp::create(b, b.getI32Type(), distance));
  // Map floats to unsigned integers in the same order. Negative numbers count down from 2^31, so
  // that -0 equals 0.
  Word magnitude = bits & INT32_MAX, positive = bits | kSignBit;
  Word ordered = (bits.like(kSignBit) - magnitude).unless(bits < kSignBit, positive);
  Flag isNumber(b, arith::CmpFOp::create(b, arith::CmpFPredicate::ORD, distance, distance));
  Word low = (row << 1).to(64);
  return (ordered.to(64) << 32 | low).onlyIf(isNumber);
}

static Word orderOf(Word key) { return (key >> 32).to(32); }

static Value distanceOf(KernelBuilder &k, Word ordered) {
  Builder &b = k.ops();
  Word negative = (ordered.like(kSignBit) - ordered) | kSignBit;
  Word bits = (ordered ^ kSignBit).unless(ordered < kSignBit, negative);
  return arith::BitcastOp::create(b, b.getF32Type(), bits.value());
}

static Value difference(KernelBuilder &k, Word ordered, Word orderedLess) {
  Value minuend = distanceOf(k, ordered);
  return arith::SubFOp::create(k.ops(), minuend, distanceOf(k, orderedLess));
}

GuideCheck::GuideCheck(KernelBuilder &k)
    : k(k), leastError(k, 32, 0), mostError(k, 32, 0), lastWanted(k, 32, 0), last(k, 32, 0) {}

void GuideCheck::note(Word guidedKey, Word exactKey, Flag isWanted) const {
  Word guided = orderOf(guidedKey), exact = orderOf(exactKey);
  auto raise = [](const Variable &most, Word word) {
    Word old = *most;
    most.set(old.unless(old < word, word));
  };
  // A NaN error becomes the largest word, so it stays the maximum and the check fails.
  Value apart = difference(k, exact, guided);
  Word error = orderOf(key::of(k, apart, guided.like(0)));
  raise(leastError, error ^ -1);
  raise(mostError, error);
  raise(lastWanted, guided.like(0).unless(isWanted, guided));
  raise(last, guided);
}

void GuideCheck::share(function_ref<Word(Word)> largest) const {
  for (const Variable &each : {leastError, mostError, lastWanted, last})
    each.set(largest(*each));
}

Flag GuideCheck::separates() const {
  Word least = *leastError ^ -1, wanted = *lastWanted;
  Value error = difference(k, *mostError, least), margin = difference(k, *last, wanted);
  return {k.ops(), arith::CmpFOp::create(k.ops(), arith::CmpFPredicate::OGT, margin, error)};
}

SearchKernel::SearchKernel(ProgramBuilder &program, StringRef kind, SearchOp op,
                           const SearchMemory &memory)
    : KernelBuilder(program, kind, program.target().hasGpuKernels()), op(op), memory(memory) {}

Index SearchKernel::rows() { return min(parameter(host().size(op.getRowCount())), kMaxSearchRows); }

std::optional<PairEmitter> SearchKernel::filterFor(Index query) {
  if (op.getFilter().empty())
    return std::nullopt;
  Block &body = op.getFilter().front();
  return emitter(body, LineSchedule::choose(body, host().target(), /*lanes=*/1), query);
}

Flag SearchKernel::passes(std::optional<PairEmitter> &filter, Word row) {
  Flag exists = row.isNot(key::kNone);
  if (!filter)
    return exists;
  return {ops(), choose(exists, [&]() -> Values { return {filter->evaluate(row.index())}; })[0]};
}

void SearchKernel::rankUntilSeparate(int64_t size, Variable isBlurred,
                                     function_ref<Flag(Word)> rank) {
  Variable limit(*this, 32, op.getReranked(size));
  loopWhile([&] { return (*limit).isNot(0); },
            [&] {
              Word now = *limit, none = now.like(0);
              Flag blurs = rank(now);
              isBlurred.set(none.unless(blurs, 1));
              limit.set(none.unless(blurs & (now < size), size));
            });
}

Buffer SearchKernel::bufferOf(const Layout &layout, bool writable) {
  return {*this, layout, ops().getMultiDimIdentityMap(layout.strides.size()), writable};
}

Value SearchKernel::load(const Layout &layout, ArrayRef<Index> point, bool isWritten) {
  return bufferOf(layout, isWritten).load({SmallVector<Index>(point)});
}

void SearchKernel::store(const Layout &layout, ArrayRef<Index> point, Value element) {
  bufferOf(layout, /*writable=*/true).store(element, {SmallVector<Index>(point)});
}

Word SearchKernel::asRow(Value integer) {
  Word given(ops(), integer), count(ops(), rows(), integer.getType().getIntOrFloatBitWidth());
  Flag exists = given < count;
  return given.to(32).onlyIf(exists);
}

Word SearchKernel::entry(Index query, Index position) {
  std::array point = {query, position};
  return asRow(load(memory.entries, ArrayRef(point).take_back(memory.entries.strides.size())));
}

Word SearchKernel::neighbour(Word row, Index position) {
  return asRow(load(memory.neighbours, {row.index(), position}));
}

void SearchKernel::prefetchNeighbours(Word row) {
  constexpr int64_t kMostNeighbours = 128;
  bufferOf(memory.neighbours, /*writable=*/false)
      .prefetch({{row.index(), 0}, std::min(degree(), kMostNeighbours)});
}

std::pair<Index, Index> SearchKernel::rangeOf(Index query) {
  Index count = rows();
  if (!op.getRanges())
    return {0, count};
  auto bound = [&](int64_t column) {
    return min(max(toIndex(load(memory.ranges, {query, column})), 0), count);
  };
  return {bound(0), bound(1)};
}

void SearchKernel::storeResult(Index query, Index place, Word key) {
  Flag exists = key.isNot(key::kNone);
  Value none = fromIndex(-1, memory.found.element);
  auto found = [&]() -> Values {
    Index row = key::rowOf(key).index();
    return {fromIndex(op.getIds() ? toIndex(load(memory.ids, row)) : row, none.getType())};
  };
  store(memory.found, {query, place}, choose(exists, found, none)[0]);
  Value worst = identity(Reducer::Min, ops().getF32Type());
  store(memory.distances, {query, place}, exists.select(distanceOf(*this, orderOf(key)), worst));
}

void emitSearch(ProgramBuilder &program, SearchOp op, const SearchMemory &memory) {
  (program.target().hasGpuKernels() ? emitGpuSearch : emitHostSearch)(program, op, memory);
}

} // namespace mlir::gnn
