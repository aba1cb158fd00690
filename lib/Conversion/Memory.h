#ifndef GNNC_LIB_CONVERSION_MEMORY_H
#define GNNC_LIB_CONVERSION_MEMORY_H

#include "gnnc/Conversion/Ports.h"
#include "gnnc/Kernels/Buffer.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::gnn {

/// Where each tensor of an outlined function lies: in a port, in a temporary, or within another.
class Memory {
public:
  /// Ports become arguments of `body`: inputs first, in the order of the function's arguments, and
  /// then the results.
  Memory(func::FuncOp function, Block &body, ProgramBuilder &program);

  ArrayRef<gpugraph::PortAttr> getPorts() const { return ports; }

  /// Chooses a place on first asking, and emits its rules at the program's insertion point.
  Layout layoutOf(Value tensor);
  Layout layoutOfGraphPart(Value graph, End end, gpugraph::Part part);
  Index lengthOfGraphPart(Value graph, End end, gpugraph::Part part);
  /// Makes `graph`, which a scan's body takes, the snapshot at `position` of its sequence.
  void chooseSnapshot(Value graph, Index position, Index firstEdge) {
    snapshots[graph] = {position, firstEdge};
  }
  bool isContiguous(Value tensor);
  /// A buffer that begins with `tensor`, which must be contiguous.
  Value bufferOf(Value tensor);
  Index bytesOf(Value tensor);

  bool isPlaced(Value tensor) const { return layouts.contains(tensor); }
  void assign(Value tensor, Layout layout) { layouts[tensor] = std::move(layout); }
  /// Has `tensor`, or what it is a reshape of, written at `destination`, which is contiguous.
  void writeAt(Value tensor, const Layout &destination);

  Layout contiguous(Value buffer, Value tensor);
  Value view(Value buffer, Index offset, Index bytes, DenseI64ArrayAttr columns = nullptr);

private:
  struct Snapshot {
    Index position, firstEdge;
  };

  Value bufferOfPort(gpugraph::PortAttr port);
  Layout layoutOfPort(gpugraph::PortAttr port);
  Layout reshaped(const Layout &layout, Value tensor);
  Layout place(Value tensor);
  std::optional<Layout> placeView(Operation *op);
  std::optional<Layout> placeInConcat(Value tensor);

  func::FuncOp function;
  Block &body;
  ProgramBuilder &program;
  SmallVector<gpugraph::PortAttr> ports;
  DenseMap<Value, Layout> layouts;
  DenseMap<Value, Snapshot> snapshots;
};

/// Checks that `function` has the form that `--gnn-outline-kernels` gives it, and `Memory` needs.
LogicalResult verifyOutlined(func::FuncOp function);

} // namespace mlir::gnn

#endif
