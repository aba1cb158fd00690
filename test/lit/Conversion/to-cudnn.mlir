// RUN: gnn-opt %s --gnn-name-sizes --gnn-to-cudnn --verify-diagnostics | gnn-opt | FileCheck %s

!graph = !gnn.graph<i32>
!rows = tensor<?x8xf32>
!heads = tensor<?x2x4xf32>
!scores = tensor<?x2xf32>

// CHECK-LABEL: @one_call_writes_three_blocks
// CHECK-NEXT: %[[Y:[^,]+]], %{{.+}} = gnn.cudnn_aggregate max %arg0 nodes(%arg1 {{.+}} edges(%arg2 {{.+}} own(%arg3 {{.+}} tensor<?x16xi32
// cuDNN passes over NaN, so a walk of gnnc's own finds where the result is that.
// CHECK-COUNT-2: gnn.reduce max dst
// CHECK: %[[EXACT:.+]] = gnn.stop_gradient
// CHECK: %[[RESTORED:.+]] = gnn.map{{.*}}%[[EXACT]], %[[Y]]
// CHECK: arith.cmpf ueq
// CHECK: return %[[RESTORED]]
func.func @one_call_writes_three_blocks(%g: !graph, %x: !rows, %e: !rows, %c: !rows) -> tensor<?x24xf32> {
  %sources = gnn.gather src %g, %x : !graph, !rows -> !rows
  // expected-remark @below {{lowered to cuDNN's max aggregation}}
  %ofNodes = gnn.reduce max dst %g, %sources : !graph, !rows -> !rows
  // expected-remark @below {{lowered to cuDNN's max aggregation}}
  %ofEdges = gnn.reduce max dst %g, %e : !graph, !rows -> !rows
  %y = gnn.concat %ofNodes, %ofEdges, %c axis 1 : (!rows, !rows, !rows) -> tensor<?x24xf32>
  return %y : tensor<?x24xf32>
}

// CHECK-LABEL: @two_reducers_need_two_calls
// CHECK: %[[MEAN:.+]] = gnn.cudnn_aggregate mean %arg0 edges(%arg2
// CHECK: gnn.cudnn_aggregate sum %arg0 nodes(%arg1 {{[^)]+}}) own(%[[MEAN]]
func.func @two_reducers_need_two_calls(%g: !graph, %x: !rows, %e: !rows) -> tensor<?x16xf32> {
  %sources = gnn.gather src %g, %x : !graph, !rows -> !rows
  // expected-remark @below {{sum aggregation}}
  %ofNodes = gnn.reduce sum dst %g, %sources : !graph, !rows -> !rows
  // expected-remark @below {{mean aggregation}}
  %ofEdges = gnn.reduce mean dst %g, %e : !graph, !rows -> !rows
  %y = gnn.concat %ofNodes, %ofEdges axis 1 : (!rows, !rows) -> tensor<?x16xf32>
  return %y : tensor<?x16xf32>
}

// CHECK-LABEL: @what_stays
// CHECK-NOT: gnn.cudnn
func.func @what_stays(%g: !graph, %x: !rows, %e: !rows, %wide: tensor<?xf64>, %batch: tensor<3x?xf32>)
    -> (!rows, !rows, !rows, tensor<?xf64>, tensor<3x?xf32>) {
  %own = gnn.gather dst %g, %x : !graph, !rows -> !rows
  // expected-remark @below {{not lowered to cuDNN: the messages are computed}}
  %computed = gnn.reduce sum dst %g, %own : !graph, !rows -> !rows
  // expected-remark @below {{only at the destinations}}
  %outward = gnn.reduce sum src %g, %e : !graph, !rows -> !rows
  // expected-remark @below {{neither shares a gradient}}
  %shared = gnn.reduce max sharing dst %g, %e : !graph, !rows -> !rows
  // expected-remark @below {{no float64}}
  %precise = gnn.reduce sum dst %g, %wide : !graph, tensor<?xf64> -> tensor<?xf64>
  // expected-remark @below {{no batch}}
  %each = gnn.reduce sum dst %g, %batch axis 1 : !graph, tensor<3x?xf32> -> tensor<3x?xf32>
  return %computed, %outward, %shared, %precise, %each : !rows, !rows, !rows, tensor<?xf64>, tensor<3x?xf32>
}

// CHECK-LABEL: @dot_product
// CHECK-NEXT: %[[Y:[^,]+]], %{{.+}} = gnn.cudnn_attention dot scaled %arg0, %arg2, %arg1, %arg3
// CHECK-NEXT: return %[[Y]]
func.func @dot_product(%g: !graph, %q: !heads, %k: !heads, %v: !heads) -> !heads {
  %queries = gnn.gather dst %g, %q : !graph, !heads -> !heads
  %keys = gnn.gather src %g, %k : !graph, !heads -> !heads
  %values = gnn.gather src %g, %v : !graph, !heads -> !heads
  %products = gnn.map %queries, %keys : (!heads, !heads) -> !heads {
  ^bb0(%a: f32, %b: f32):
    %product = arith.mulf %a, %b : f32
    gnn.yield %product : f32
  }
  %dots = gnn.collapse sum %products axes [2] : !heads -> !scores
  %scores = gnn.map %dots : (!scores) -> !scores {
  ^bb0(%dot: f32):
    %root = arith.constant 2.0 : f32
    %score = arith.divf %dot, %root : f32
    gnn.yield %score : f32
  }
  %alpha = gnn.edge_softmax dst %g, %scores : !graph, !scores -> !scores
  %weights = gnn.reshape %alpha : !scores -> tensor<?x2x1xf32>
  %messages = gnn.map %values, %weights : (!heads, tensor<?x2x1xf32>) -> !heads {
  ^bb0(%a: f32, %b: f32):
    %product = arith.mulf %a, %b : f32
    gnn.yield %product : f32
  }
  // expected-remark @below {{lowered to cuDNN's dot attention}}
  %y = gnn.reduce sum dst %g, %messages : !graph, !heads -> !heads
  return %y : !heads
}
