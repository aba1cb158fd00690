#include "exec/Topology.h"

#include "base/Error.h"

#include <algorithm>

namespace gnnc::runtime::run {

Topology::Topology(std::shared_ptr<Host> host, gnnc_dtype_t indexType, std::vector<int64_t> counts,
                   bool isTransient)
    : host(std::move(host)), indexType(indexType), counts(std::move(counts)),
      isTransient(isTransient) {}

std::shared_ptr<const Topology::Kept> Topology::find(gnnc_part_t part, Lineage lineage) {
  std::lock_guard lock(changing);
  for (const std::shared_ptr<const Kept> &each : kept)
    if (each->part == part && each->lineage == lineage)
      return each;
  return nullptr;
}

std::shared_ptr<const Topology::Kept> Topology::use(gnnc_part_t part, Lineage lineage) {
  std::shared_ptr<const Kept> found = find(part, lineage);
  if (!found || found->streams.empty())
    return found;
  void *stream = host->stream();
  if (std::ranges::count(found->streams, stream) || host->isCapturing())
    return found;
  host->waitFor(found->streams[0], found->arrays);
  Kept shared = *found;
  shared.streams.push_back(stream);
  return keep(std::move(shared), /*replaces=*/true);
}

std::shared_ptr<const Topology::Kept> Topology::keep(Kept made, bool replaces) {
  // Declared before the lock, since freeing an array calls the host.
  std::shared_ptr<const Kept> fresh = std::make_shared<Kept>(std::move(made)), old;
  std::lock_guard lock(changing);
  auto same = std::ranges::find_if(kept, [&](const std::shared_ptr<const Kept> &each) {
    return each->part == fresh->part && each->lineage == fresh->lineage;
  });
  if (same == kept.end())
    kept.push_back(fresh);
  else if (replaces)
    old = std::exchange(*same, fresh);
  return fresh;
}

void Topology::announce(const Kept &made) const {
  if (observer && made.graph)
    observer->hasDerived(made.lineage);
  else if (observer)
    observer->hasKept(made.part, made.arrays);
}

std::shared_ptr<const Topology::Kept> Topology::add(Kept made) {
  std::shared_ptr<const Kept> fresh = keep(std::move(made), /*replaces=*/false);
  announce(*fresh);
  return fresh;
}

void Topology::replace(Kept made) { announce(*keep(std::move(made), /*replaces=*/true)); }

Topology::Kept Topology::madeNow(gnnc_part_t part, Lineage lineage) {
  Kept made{part, lineage};
  if (host->device != GNNC_DEVICE_CPU && !isTransient)
    made.streams = {host->stream()};
  return made;
}

Array Topology::keptArray(gnnc_part_t part, size_t index,
                          const std::function<std::vector<Array>()> &make) {
  if (std::shared_ptr<const Kept> found = use(part, {}))
    return found->arrays[index];
  Kept made = madeNow(part);
  made.arrays = make();
  if (host->isCapturing() != isTransient)
    return made.arrays[index];
  return add(std::move(made))->arrays[index];
}

GraphRef Topology::derived(Lineage lineage) {
  if (std::shared_ptr<const Kept> found = use(GNNC_PART_DATA, lineage))
    return found->graph;
  Kept made = madeNow(GNNC_PART_DATA, lineage);
  makeGraph(made);
  if (host->isCapturing() != isTransient)
    return made.graph;
  return add(std::move(made))->graph;
}

std::vector<Lineage> Topology::keptGraphs() {
  std::lock_guard lock(changing);
  std::vector<Lineage> lineages;
  for (const std::shared_ptr<const Kept> &each : kept)
    if (each->graph)
      lineages.push_back(each->lineage);
  return lineages;
}

void Topology::copyFrom(Topology &other, const std::function<GraphRef(const GraphRef &)> &copy) {
  {
    std::lock_guard lock(other.changing);
    kept = other.kept;
  }
  for (std::shared_ptr<const Kept> &each : kept)
    if (each->graph) {
      Kept own = *each;
      own.graph = copy(each->graph);
      each = std::make_shared<Kept>(std::move(own));
    }
  cscOrder = other.cscOrder.load();
  pooling = other.pooling.load();
}

bool Topology::isRamp(std::atomic<Fact> &fact, gnnc_part_t which) {
  if (fact == Fact::Unknown) {
    require(!isTransient && !host->isCapturing(),
            "this call has to look at the order of a graph's edges, which cannot be done while it "
            "is captured or traced; call it once with that graph beforehand");
    int64_t next = 0;
    bool counts =
        std::ranges::all_of(host->read(part(which)), [&](int64_t each) { return each == next++; });
    fact = counts ? Fact::True : Fact::False;
  }
  return fact == Fact::True;
}

bool Topology::isInCscOrder() { return !isMapped() || isRamp(cscOrder, GNNC_PART_EDGE_IDS); }

bool Topology::isPooling() { return counts[0] == counts[2] && isRamp(pooling, GNNC_PART_SOURCES); }

} // namespace gnnc::runtime::run
