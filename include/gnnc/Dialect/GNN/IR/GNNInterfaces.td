#ifndef GNNC_DIALECT_GNN_IR_GNNINTERFACES_TD
#define GNNC_DIALECT_GNN_IR_GNNINTERFACES_TD

include "mlir/IR/OpBase.td"

def GNN_TiedAxesOpInterface : OpInterface<"TiedAxesOpInterface"> {
  let cppNamespace = "::mlir::gnn";
  let description = [{
    An unfused op, which says which axes of its operands and results have equal sizes. The
    verifiers check these ties, and `--gnn-name-sizes` infers names along them.
  }];
  let methods = [
    InterfaceMethod<"Calls `tie` for each pair of axes of one size.", "void", "tieAxes",
                    (ins "::mlir::gnn::TieFn":$tie)>
  ];
}

#endif
