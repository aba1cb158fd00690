// RUN: gnn-opt %s --gnn-to-gpugraph | FileCheck %s
// RUN: gnn-compile %s --target=sm_90 -o %t && grep -qa cudnn.agg_simple_backward %t
// RUN: not gnn-compile %s --target=cpu -o %t 2>&1 | FileCheck %s --check-prefix=CPU
// CPU: cudnn-calls.mlir:[[@LINE+15]]:{{.+}} cuDNN runs only on a GPU, but the target is

// CHECK-LABEL: @layer_forward
// CHECK-NOT: gpugraph.launch
// CHECK: gpugraph.call "cudnn.agg_simple" reads
// CHECK-NOT: gpugraph.launch

// cuDNN adds to the gradient, so that is cleared first.
// CHECK-LABEL: @layer_backward
// CHECK: gpugraph.fill %[[GRADIENT:[a-z0-9]+]] count
// CHECK: gpugraph.call "cudnn.agg_simple_backward" reads({{.+}}) writes(%[[GRADIENT]],
// CHECK-NOT: gpugraph.launch
func.func @layer(%g: !gnn.graph<i32>, %x: tensor<?x8xf32> {gnn.differentiable}) -> tensor<?x8xf32>
    attributes {gnn.backend = "cudnn"} {
  %sources = gnn.gather src %g, %x : !gnn.graph<i32>, tensor<?x8xf32> -> tensor<?x8xf32>
  %y = gnn.reduce sum dst %g, %sources : !gnn.graph<i32>, tensor<?x8xf32> -> tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

// CHECK-LABEL: @all_three_gradients_are_cleared
// CHECK-COUNT-3: gpugraph.fill
// CHECK: gpugraph.call
!rows = tensor<?x2xf32>
func.func @all_three_gradients_are_cleared(%g: !gnn.graph<i32>, %dy: tensor<?x6xf32>) -> (!rows, !rows, !rows) {
  %d:3 = gnn.cudnn_aggregate_backward sum %g, %dy : !gnn.graph<i32>, tensor<?x6xf32> -> nodes(!rows) edges(!rows) own(!rows)
  return %d#0, %d#1, %d#2 : !rows, !rows, !rows
}
