// RUN: gnn-opt %s --gnn-hoist-from-scans | FileCheck %s

!rows = tensor<?x8xf32, ["n"]>
!matrix = tensor<8x8xf32>

// Without steps the product's cotangent is 0, and `u` may be NaN. Only `w` takes a gradient.
// CHECK-LABEL: @length_is_unknown
// CHECK: gnn.resize %{{.+}} : tensor<?xf32, ["t"]> -> tensor<1xf32>
// CHECK: %[[MASKED:.+]] = gnn.map %arg2,
// CHECK: gnn.linear %arg1, %[[MASKED]]
// CHECK: gnn.scan
func.func @length_is_unknown(%h: !rows, %u: !rows, %w: !matrix {gnn.differentiable}, %times: tensor<?xf32, ["t"]>) -> !rows {
  %last = gnn.scan length "t" carries(%h) slices() invariants(%u, %w) : (!rows, !rows, !matrix) -> !rows {
  ^bb0(%state: !rows, %rows: !rows, %weight: !matrix):
    %next = gnn.linear %rows, %weight : !rows, !matrix -> !rows
    gnn.yield %next : !rows
  }
  return %last : !rows
}

// CHECK-LABEL: @there_are_steps
// CHECK-NEXT: gnn.linear %arg1, %arg2
func.func @there_are_steps(%h: !rows, %u: !rows, %w: !matrix {gnn.differentiable}) -> !rows {
  %last = gnn.scan length 3 carries(%h) slices() invariants(%u, %w) : (!rows, !rows, !matrix) -> !rows {
  ^bb0(%state: !rows, %rows: !rows, %weight: !matrix):
    %next = gnn.linear %rows, %weight : !rows, !matrix -> !rows
    gnn.yield %next : !rows
  }
  return %last : !rows
}
