#ifndef GNNC_RUNTIME_DAG_DAG_H
#define GNNC_RUNTIME_DAG_DAG_H

#include "task/Sink.h"

#include <map>
#include <set>

namespace gnnc::runtime {

struct Node {
  Task task;
  std::string label;
};

/// The template that users edit. It never has a cycle.
class Dag {
public:
  struct Entry : Node {
    std::set<gnnc_node_t> after;
  };

  explicit Dag(int device);

  int device() const { return ordinal; }
  /// In the order of their adding.
  const std::map<gnnc_node_t, Entry> &nodes() const { return entries; }
  const Entry &at(gnnc_node_t id) const;
  /// Its nodes and those of its children.
  size_t weight() const { return totalWeight; }

  gnnc_node_t add(Node node, std::span<const gnnc_node_t> after);
  void set(gnnc_node_t id, Node node);
  void remove(gnnc_node_t id);
  void addEdge(gnnc_node_t before, gnnc_node_t after);
  void removeEdge(gnnc_node_t before, gnnc_node_t after);

private:
  Entry &edit(gnnc_node_t id);
  size_t weightWith(const Task &added, size_t dropped) const;
  bool follows(gnnc_node_t later, gnnc_node_t earlier) const;

  int ordinal;
  std::map<gnnc_node_t, Entry> entries;
  size_t totalWeight = 0;
  /// While every edge leads to a newer node, another such edge cannot close a cycle.
  bool hasBackwardEdges = false;
};

/// A copy of a DAG whose edges are final, with its nodes in an order in which they can run.
class Snapshot {
public:
  explicit Snapshot(Dag source);
  Snapshot(const Snapshot &) = delete;
  Snapshot &operator=(const Snapshot &) = delete;

  const Dag &dag() const { return contents; }
  /// How deeply children and loops nest in it.
  int depth() const { return nesting; }

  /// Whether it pours nothing but joins, however often it is repeated.
  bool isVacant() const;

  /// Whether both have the same kinds in the same order, with the same edges, at every depth.
  bool hasShapeOf(const Snapshot &other) const;

  /// For an executable's own copy. These keep the shape.
  void set(gnnc_node_t id, Node node);
  void takeParameters(const Snapshot &other);

  Sink::Id pour(Sink &sink, Sink::Id start, const std::set<gnnc_node_t> &disabled = {}) const;

private:
  struct Step {
    gnnc_node_t id;
    const Node *node;
    /// Its place in the order of adding.
    uint32_t rank;
    std::vector<uint32_t> after;
  };

  Dag contents;
  std::vector<Step> steps;
  int nesting = 0;
};

/// Pours one task, or all that a child or loop holds.
Sink::Id pour(const Task &task, Sink &sink, std::span<const Sink::Id> after);

} // namespace gnnc::runtime

#endif
