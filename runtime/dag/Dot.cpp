#include "dag/Dot.h"

#include "base/Error.h"

#include <algorithm>
#include <bit>
#include <optional>

namespace gnnc::runtime {
namespace {

/// A node as it is drawn.
struct Box {
  gnnc_node_kind_t kind;
  std::string name;
  std::vector<std::string> lines;
  /// Positions among its siblings.
  std::vector<uint32_t> after;
  std::vector<Box> inside;
};

/// The length of the UTF-8 character that `text` begins with, or 0 if it is malformed.
size_t characterBytes(std::string_view text) {
  auto byte = [&](size_t index) { return static_cast<uint8_t>(text[index]); };
  size_t length = std::countl_one(byte(0));
  if (length == 0)
    return 1;
  if (length == 1 || length > std::min<size_t>(4, text.size()))
    return 0;
  uint32_t code = byte(0) & (0x7fU >> length);
  for (size_t index = 1; index < length; ++index) {
    if (byte(index) >> 6 != 2)
      return 0;
    code = code << 6 | (byte(index) & 0x3f);
  }
  bool isInXml =
      code < 0xd800 || (code >= 0xe000 && code < 0xfffe) || (code >= 0x10000 && code < 0x110000);
  return isInXml && code >= std::array{0x80U, 0x800U, 0x10000U}[length - 2] ? length : 0;
}

/// `text` for one of Graphviz's HTML-like labels, as lines that each end in a break. Graphviz reads
/// backslashes even there, and gives up on a very long label.
std::string paragraph(std::string_view text, size_t width) {
  constexpr const char *kBreak = "<br align=\"left\"/>";
  constexpr size_t kMaxCharacters = 400;
  std::string result;
  for (size_t count = 0, column = 0; !text.empty(); ++count, ++column) {
    if (count == kMaxCharacters)
      return result + "..." + kBreak;
    size_t length = characterBytes(text);
    bool isSpace = static_cast<uint8_t>(text[0]) <= ' ';
    size_t word = std::min(text.find(' ', 1), text.size());
    if (column >= 2 * width || (isSpace && column > 0 && column + word > width)) {
      result += kBreak;
      column = 0;
    }
    if (length == 0)
      result += '?';
    else if (isSpace)
      result += column > 0 || count == 0 ? " " : "";
    else if (size_t special = std::string_view("&<>\\").find(text[0]); special != text.npos)
      result += std::array{"&amp;", "&lt;", "&gt;", "\\\\"}[special];
    else
      result += text.substr(0, length);
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result + kBreak;
}

struct Colours {
  const char *fill, *line;
};

Colours coloursOf(gnnc_node_kind_t kind) {
  constexpr Colours kGrey{"#f8fafc", "#64748b"}, kBlue{"#eff6ff", "#2563eb"},
      kGreen{"#ecfdf5", "#059669"}, kAmber{"#fffbeb", "#b45309"}, kRed{"#fef2f2", "#dc2626"},
      kViolet{"#f5f3ff", "#7c3aed"};
  return std::array{kGrey, kBlue, kGreen, kAmber, kAmber, kRed, kViolet, kViolet, kGrey, kGrey}.at(
      kind);
}

/// Its name and kind, and its other lines in small print.
std::string labelOf(const Box &box) {
  constexpr size_t kWidth = 48;
  std::string kind = concat("<font point-size=\"9\" color=\"", coloursOf(box.kind).line, "\">",
                            box.name.empty() ? "" : "   ", nameOf(box.kind), "</font>");
  std::string label = "<<table border=\"0\" cellspacing=\"0\" cellpadding=\"1\"><tr>";
  if (!box.name.empty())
    label += concat("<td align=\"left\"><b>", paragraph(box.name, kWidth), "</b></td>");
  label += concat("<td align=\"", box.name.empty() ? "left" : "right", "\">", kind, "</td></tr>");
  for (const std::string &line : box.lines)
    if (!line.empty())
      label += concat("<tr><td align=\"left\" colspan=\"", box.name.empty() ? 1 : 2,
                      "\"><font point-size=\"9\" color=\"#475569\">", paragraph(line, kWidth),
                      "</font></td></tr>");
  return label + "</table>>";
}

/// It writes a statement on each line, with no name of a node after a label. gnnc.dag relies on
/// that to join several graphs.
class Printer {
public:
  std::string print(std::string_view title, const std::vector<Box> &boxes) {
    text << "digraph {\n  compound=true; pad=0.15; nodesep=0.3; ranksep=0.35;\n"
         << "  fontname=Helvetica; fontsize=11; fontcolor=\"#0f172a\"; labelloc=t; labeljust=l;\n"
         << "  node [shape=box, style=\"rounded,filled\", margin=\"0.1,0.05\", height=0.3, "
            "penwidth=0.8, fontname=Helvetica, fontsize=11, fontcolor=\"#0f172a\"];\n"
         << "  edge [color=\"#94a3b8\", arrowsize=0.7];\n";
    if (!title.empty())
      text << "  label=<<font point-size=\"14\"><b>" << paragraph(title, 80) << "</b></font>>;\n";
    printAll(boxes, "  ");
    text << "}\n";
    return text.str();
  }

private:
  /// Graphviz joins only nodes, so a cluster's edges go to one of its roots and leave from a leaf.
  struct Anchors {
    size_t first, last;
    std::optional<size_t> cluster;
  };

  Anchors printBox(const Box &box, const std::string &indent) {
    size_t number = printed++;
    auto [fill, line] = coloursOf(box.kind);
    if (box.kind < GNNC_NODE_CHILD) {
      text << indent << "n" << number << " [fillcolor=\"" << fill << "\", color=\"" << line
           << "\", label=" << labelOf(box) << "];\n";
      return {number, number, {}};
    }
    std::string inner = indent + "  ";
    text << indent << "subgraph cluster_" << number << " {\n"
         << inner << "style=\"rounded,dashed,filled\"; fillcolor=\"" << fill << "\"; color=\""
         << line << "\"; label=" << labelOf(box) << ";\n";
    Anchors anchors{number, number, {}};
    if (box.inside.empty())
      text << inner << "n" << number << " [shape=point, style=invis];\n";
    else
      anchors = printAll(box.inside, inner);
    text << indent << "}\n";
    return {anchors.first, anchors.last, number};
  }

  Anchors printAll(const std::vector<Box> &boxes, const std::string &indent) {
    std::vector<Anchors> anchors;
    anchors.reserve(boxes.size());
    for (const Box &box : boxes)
      anchors.push_back(printBox(box, indent));
    std::vector<bool> isFollowed(boxes.size());
    for (size_t position = 0; position < boxes.size(); ++position) {
      for (uint32_t earlier : boxes[position].after) {
        isFollowed[earlier] = true;
        printEdge(anchors[earlier], anchors[position], indent);
      }
    }
    Anchors ends{};
    for (size_t early = 0, late = boxes.size(); late-- > 0; ++early) {
      if (boxes[late].after.empty())
        ends.first = anchors[late].first;
      if (!isFollowed[early])
        ends.last = anchors[early].last;
    }
    return ends;
  }

  void printEdge(const Anchors &from, const Anchors &to, const std::string &indent) {
    text << indent << "n" << from.last << " -> n" << to.first;
    if (from.cluster)
      text << " [ltail=cluster_" << *from.cluster << "]";
    if (to.cluster)
      text << " [lhead=cluster_" << *to.cluster << "]";
    // Leaves room for the cluster's border and heading.
    text << (from.cluster || to.cluster ? " [minlen=2];\n" : ";\n");
  }

  std::ostringstream text;
  size_t printed = 0;
};

std::vector<std::string> describe(const Task &task, unsigned flags) {
  using Lines = std::vector<std::string>;
  auto detail = [&](gnnc_dot_flags_t flag, const auto &...parts) {
    return flags & flag ? concat(parts...) : std::string();
  };
  auto sizes = [](const auto &of) { return concat(of[0], " x ", of[1], " x ", of[2]); };
  auto callback = [&](const auto &task) {
    return Lines{detail(GNNC_DOT_HOST, "function ", reinterpret_cast<void *>(task.call), ", data ",
                        task.userData)};
  };
  auto event = [&](const auto &task) {
    return Lines{detail(GNNC_DOT_EVENTS, "event ", task.event.shared.get())};
  };
  return match(
      task,
      [&](const task::Launch &launch) {
        std::string blocks =
            concat(", block ", sizes(launch.block), ", ", launch.sharedBytes, " shared bytes");
        return Lines{detail(GNNC_DOT_LAUNCH_SIZES, "grid ", sizes(launch.grid),
                            launch.kernel->device == GNNC_DEVICE_CPU ? "" : blocks)};
      },
      [&](const task::Copy &copy) {
        return Lines{
            detail(GNNC_DOT_MEMORY, copy.bytes, " bytes from ", copy.from, " to ", copy.to)};
      },
      [&](const task::Fill &fill) {
        return Lines{detail(GNNC_DOT_MEMORY, fill.count, " x ", fill.elementBytes, " bytes at ",
                            fill.to, ", value ", fill.value)};
      },
      [&](const task::Library &task) { return callback(task); },
      [&](const task::Host &task) { return callback(task); },
      [&](const task::Record &task) { return event(task); },
      [&](const task::Wait &task) { return event(task); },
      [](const task::Loop &loop) { return Lines{concat(loop.count, " rounds")}; },
      [](const auto &) { return Lines(); });
}

/// A summary is a name, a colon, a description, and perhaps its place in the source.
Box summarised(gnnc_node_kind_t kind, const std::string &summary) {
  size_t colon = std::min(summary.find(": "), summary.size());
  std::string rest = summary.substr(std::min(colon + 2, summary.size()));
  Box box{kind, summary.substr(0, colon), {rest}};
  if (size_t place = rest.find(", from "); place != std::string::npos)
    box.lines = {rest.substr(0, place), rest.substr(place + 2)};
  return box;
}

Box boxOf(const Node &node, unsigned flags) {
  Box box = summarised(runtime::kindOf(node.task), node.label);
  if (const auto *launch = std::get_if<task::Launch>(&node.task);
      launch && launch->kernel->name != box.name)
    box = {box.kind, launch->kernel->name, {node.label}};
  std::ranges::move(describe(node.task, flags), std::back_inserter(box.lines));
  return box;
}

std::vector<Box> boxesOf(const Dag &dag, unsigned flags) {
  std::map<gnnc_node_t, uint32_t> positions;
  for (const auto &[id, _] : dag.nodes())
    positions.emplace(id, positions.size());
  std::vector<Box> boxes;
  for (const auto &[_, entry] : dag.nodes()) {
    Box &box = boxes.emplace_back(boxOf(entry, flags));
    for (gnnc_node_t before : entry.after)
      box.after.push_back(positions[before]);
    if (const Snapshot *body = bodyOf(entry.task))
      box.inside = boxesOf(body->dag(), flags);
  }
  return boxes;
}

gnnc_node_kind_t kindOf(const format::ActionUnion &action) {
  using enum format::Action;
  switch (action.type) {
  case Launch:
    return GNNC_NODE_KERNEL;
  case Matmul:
  case Call:
  case Load:
    return GNNC_NODE_LIBRARY;
  case Copy:
    return GNNC_NODE_COPY;
  case Fill:
    return GNNC_NODE_FILL;
  case HostCall:
    return GNNC_NODE_HOST;
  case Event:
    return action.AsEvent()->waits ? GNNC_NODE_WAIT : GNNC_NODE_RECORD;
  case Loop:
    return GNNC_NODE_LOOP;
  default:
    return GNNC_NODE_EMPTY;
  }
}

std::vector<Box> boxesOf(const std::vector<std::unique_ptr<format::StepT>> &steps) {
  std::vector<Box> boxes;
  for (const auto &step : steps) {
    Box &box = boxes.emplace_back(summarised(kindOf(step->action), step->summary));
    box.after = step->after;
    if (const format::LoopT *loop = step->action.AsLoop())
      box.inside = boxesOf(loop->steps);
  }
  return boxes;
}

} // namespace

std::string toDot(const Dag &dag, unsigned flags) {
  return Printer().print("", boxesOf(dag, flags));
}

std::string toDot(const format::FunctionT &function) {
  return Printer().print(function.name, boxesOf(function.steps));
}

} // namespace gnnc::runtime
