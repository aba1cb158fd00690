#ifndef GNNC_DIALECT_GPUGRAPH_TRANSFORMS_PASSES_TD
#define GNNC_DIALECT_GPUGRAPH_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

class GPUGraph_Pass<string name, string op = "::mlir::func::FuncOp"> : Pass<name, op> {
  let dependentDialects = ["::mlir::gpugraph::GPUGraphDialect"];
}

def FlattenPass : GPUGraph_Pass<"gpugraph-flatten", "::mlir::ModuleOp"> {
  let summary = "Inline every child, and erase the graphs";
  let description = [{
    A join before a child's steps takes over its `after`, and one behind them its token. In a
    concurrent program, the steps of a graph that is not concurrent are chained.

    It refuses recursion, children and loops that nest more than 16 deep, and a program that would
    have more than 65,536 steps or 2^22 ops and operands. It then changes nothing.
  }];
}

def ShareKernelsPass : GPUGraph_Pass<"gpugraph-share-kernels", "::mlir::ModuleOp"> {
  let summary = "Keep one of equal kernels";
  let description = [{
    The layers of a deep model are then compiled once. Kernels from different locations stay apart,
    so that a profile still tells them by name.
  }];
}

def InferDependenciesPass : GPUGraph_Pass<"gpugraph-infer-dependencies"> {
  let summary = "Make a program concurrent, with the edges that keep its meaning";
  let description = [{
    A step follows each earlier one that touches the same memory, unless both only read it. Two
    views of one buffer are apart if their rules prove so for all sizes. A loop touches all that its
    steps touch in any round.

    Host calls and events act on what the program cannot see. So a record follows all earlier steps,
    a wait precedes all later ones, a host call does both, and they keep their order among
    themselves. A loop that holds one is ordered like a host call.

    Edges that were written stay. A program that is concurrent already is left alone.
  }];
}

def PlanArenaPass : GPUGraph_Pass<"gpugraph-plan-arena"> {
  let summary = "Place all temporaries in one arena";
  let description = [{
    Temporaries share a slot, which is as large as the largest of them, only if every use of one
    happens before every use of the next. Sizes are known only at run time, so rules compute the
    offsets.

    In a concurrent program, a temporary whose best slot is still in use by unordered steps either
    gets other memory, or waits for those steps by a new edge. It gets other memory while the total
    spent so stays within `spare-bytes` for temporaries of a bounded size, and within an eighth of
    the largest temporary for those that grow with the same sizes. Bounded ones below 1 MiB and the
    others each have such a total, as does each loop. The default buys a second scratch buffer for
    matrix products, and some for partial sums.
  }];
  let options = [
    Option<"spareBytes", "spare-bytes", "int64_t", "int64_t{48} << 20",
           "What to spend on overlap; 0 spends nothing on any temporary">
  ];
}

def PruneEdgesPass : GPUGraph_Pass<"gpugraph-prune-edges"> {
  let summary = "Remove the edges that other edges imply";
  let description = [{ This is the transitive reduction of each block's DAG. }];
}

#endif
