#include "dag/Dag.h"

#include "base/Error.h"

#include <algorithm>
#include <queue>

namespace gnnc::runtime {

static size_t weightOf(const Task &task) {
  const Snapshot *body = bodyOf(task);
  return 1 + (body ? body->dag().weight() : 0);
}

Dag::Dag(int device) : ordinal(device) {
  if (device != GNNC_DEVICE_CPU)
    cuda::capabilityOf(device);
}

const Dag::Entry &Dag::at(gnnc_node_t id) const {
  auto found = entries.find(id);
  require(found != entries.end(), "there is no node ", id, " here");
  return found->second;
}

Dag::Entry &Dag::edit(gnnc_node_t id) { return const_cast<Entry &>(at(id)); }

size_t Dag::weightWith(const Task &added, size_t dropped) const {
  const Snapshot *body = bodyOf(added);
  require(!body || body->depth() < GNNC_MAX_NESTING, "children and loops may nest at most ",
          GNNC_MAX_NESTING, " deep");
  size_t weight = totalWeight - dropped + weightOf(added);
  require(weight <= GNNC_MAX_NODES, "a DAG may have at most ", GNNC_MAX_NODES,
          " nodes, with those of its children");
  return weight;
}

gnnc_node_t Dag::add(Node node, std::span<const gnnc_node_t> after) {
  static std::atomic<gnnc_node_t> lastId = 0;
  for (gnnc_node_t earlier : after)
    at(earlier);
  size_t weight = weightWith(node.task, 0);
  gnnc_node_t id = ++lastId;
  entries.emplace_hint(entries.end(), id, Entry{std::move(node), {after.begin(), after.end()}});
  totalWeight = weight;
  return id;
}

static void requireKind(const Node &current, const Node &replacement) {
  require(kindOf(current.task) == kindOf(replacement.task), "a node cannot change its kind from ",
          nameOf(kindOf(current.task)), " to ", nameOf(kindOf(replacement.task)));
}

void Dag::set(gnnc_node_t id, Node node) {
  Node &current = edit(id);
  requireKind(current, node);
  totalWeight = weightWith(node.task, weightOf(current.task));
  current = std::move(node);
}

void Dag::remove(gnnc_node_t id) {
  totalWeight -= weightOf(at(id).task);
  entries.erase(id);
  for (auto &[_, entry] : entries)
    entry.after.erase(id);
}

bool Dag::follows(gnnc_node_t later, gnnc_node_t earlier) const {
  std::set<gnnc_node_t> seen = {later};
  for (std::vector pending = {later}; !pending.empty();) {
    gnnc_node_t id = pending.back();
    pending.pop_back();
    if (id == earlier)
      return true;
    for (gnnc_node_t before : at(id).after)
      if (seen.insert(before).second)
        pending.push_back(before);
  }
  return false;
}

void Dag::addEdge(gnnc_node_t before, gnnc_node_t after) {
  at(before);
  Entry &entry = edit(after);
  require((before < after && !hasBackwardEdges) || !follows(before, after), "an edge from node ",
          before, " to node ", after, " would close a cycle");
  entry.after.insert(before);
  hasBackwardEdges |= before > after;
}

void Dag::removeEdge(gnnc_node_t before, gnnc_node_t after) {
  require(edit(after).after.erase(before) > 0, "there is no edge from node ", before, " to node ",
          after);
}

Snapshot::Snapshot(Dag source) : contents(std::move(source)) {
  std::vector<Step> ranked;
  for (const auto &[id, entry] : contents.nodes()) {
    ranked.push_back({id, &entry, static_cast<uint32_t>(ranked.size()), {}});
    if (const Snapshot *body = bodyOf(entry.task))
      nesting = std::max(nesting, body->depth() + 1);
  }

  // Of the nodes that are ready, the oldest goes first.
  std::priority_queue<uint32_t, std::vector<uint32_t>, std::greater<>> ready;
  std::vector<std::vector<uint32_t>> successors(ranked.size());
  std::vector<size_t> awaited;
  for (const auto &[id, entry] : contents.nodes()) {
    uint32_t rank = awaited.size();
    for (gnnc_node_t before : entry.after)
      successors[std::ranges::lower_bound(ranked, before, {}, &Step::id)->rank].push_back(rank);
    if (awaited.emplace_back(entry.after.size()) == 0)
      ready.push(rank);
  }
  while (!ready.empty()) {
    uint32_t rank = ready.top();
    ready.pop();
    for (uint32_t next : successors[rank]) {
      ranked[next].after.push_back(steps.size());
      if (--awaited[next] == 0)
        ready.push(next);
    }
    steps.push_back(std::move(ranked[rank]));
  }
}

bool Snapshot::isVacant() const {
  return std::ranges::all_of(steps, [](const Step &step) {
    return match(
        step.node->task, [](const task::Empty &) { return true; },
        [](const task::Child &child) { return child.body->isVacant(); },
        [](const task::Loop &loop) {
          return loop.count == 0 || (!loop.counter && loop.body->isVacant());
        },
        [](const auto &) { return false; });
  });
}

static bool haveOneShape(const Task &a, const Task &b) {
  return kindOf(a) == kindOf(b) && (bodyOf(a) == bodyOf(b) || bodyOf(a)->hasShapeOf(*bodyOf(b)));
}

bool Snapshot::hasShapeOf(const Snapshot &other) const {
  return std::ranges::equal(steps, other.steps, [](const Step &a, const Step &b) {
    return a.rank == b.rank && a.after == b.after && haveOneShape(a.node->task, b.node->task);
  });
}

constexpr const char *kSameShape =
    "must have the same shape: the same kinds of node in the same order, with the same edges";

void Snapshot::set(gnnc_node_t id, Node node) {
  requireKind(contents.at(id), node);
  require(haveOneShape(contents.at(id).task, node.task), "the new child or body ", kSameShape);
  contents.set(id, std::move(node));
}

void Snapshot::takeParameters(const Snapshot &other) {
  require(other.contents.device() == contents.device(), "the new DAG is for another device");
  require(hasShapeOf(other), "the new DAG ", kSameShape);
  for (size_t position = 0; position < steps.size(); ++position)
    contents.set(steps[position].id, *other.steps[position].node);
}

Sink::Id Snapshot::pour(Sink &sink, Sink::Id start, const std::set<gnnc_node_t> &disabled) const {
  return sink.addAll(
      steps.size(), start, [&](size_t position) { return std::span(steps[position].after); },
      [&](size_t position, std::span<const Sink::Id> after) {
        const Task &task = steps[position].node->task;
        return disabled.contains(steps[position].id) ? sink.add(idled(task), after)
                                                     : runtime::pour(task, sink, after);
      });
}

Sink::Id pour(const Task &task, Sink &sink, std::span<const Sink::Id> after) {
  if (const auto *child = std::get_if<task::Child>(&task))
    return child->body->pour(sink, sink.join(after));
  const auto *loop = std::get_if<task::Loop>(&task);
  if (!loop)
    return sink.add(task, after);

  Sink::Id last = sink.join(after);
  if (!loop->counter && loop->body->isVacant())
    return last;
  for (int32_t round = 0; round < loop->count && !sink.hasOverflowed(); ++round) {
    if (loop->counter)
      last = sink.add(task::Fill{loop->counter, 1, static_cast<uint32_t>(round), 4}, {&last, 1});
    last = loop->body->pour(sink, last);
  }
  return last;
}

} // namespace gnnc::runtime
