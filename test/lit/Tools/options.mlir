// RUN: gnn-opt --version | FileCheck %s --check-prefix=VERSION
// RUN: gnn-compile --version | FileCheck %s --check-prefix=VERSION
// RUN: gnn-run --version | FileCheck %s --check-prefix=VERSION
// VERSION: gnnc {{[0-9]+\.[0-9]+\.[0-9]+}}

// RUN: gnn-compile %s -o %t --mlir-print-ir-after-all --mlir-timing 2>&1 | FileCheck %s --check-prefix=WATCH
// WATCH: IR Dump After OutlineKernelsPass
// WATCH: gnn.aggregate
// WATCH: Execution time report
// WATCH: OutlineKernelsPass

// RUN: gnn-opt %s --gnn-to-nvvm=target=sm_90 --mlir-generate-reproducer=%t.mlir -o %t.first
// RUN: gnn-opt %t.mlir --run-reproducer -o %t.second && cmp %t.first %t.second

// A failure's reproducer fails in the same way.
// RUN: not gnn-compile %s --schedule="tile=4 bogus=1" -o %t --mlir-pass-pipeline-crash-reproducer=%t.failing
// RUN: not gnn-opt %t.failing --run-reproducer 2>&1 | FileCheck %s --check-prefix=REPLAY
// REPLAY: cannot use the schedule 'tile=4 bogus=1'

// RUN: gnn-opt %s --gnn-to-llvm | gnn-compile - -o %t && gnn-run %t --describe | FileCheck %s --check-prefix=AGAIN
// AGAIN: layer
// AGAIN: features

// RUN: gnn-opt %s --gnn-to-llvm | sed 's/arg_attrs = \[/&{}, /' | not gnn-compile - -o %t 2>&1 | FileCheck %s --check-prefix=EDITED
// EDITED: has a gnn.signature that describes no program

// RUN: mlir-opt %s --load-dialect-plugin=%plugin --load-pass-plugin=%plugin \
// RUN:   --pass-pipeline='builtin.module(gnn-to-nvvm{target=sm_90})' -o %t.plugin && cmp %t.first %t.plugin

!graph = !gnn.graph<i32>
!rows = tensor<?x8xf32>
func.func @layer(%g: !graph, %x: !rows {gnn.name = "features"}) -> !rows {
  %messages = gnn.gather src %g, %x : !graph, !rows -> !rows
  %y = gnn.reduce max dst %g, %messages : !graph, !rows -> !rows
  %z = math.exp %y : !rows
  return %z : !rows
}
