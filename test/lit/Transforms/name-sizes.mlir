// RUN: gnn-opt %s --gnn-name-sizes --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @two_hops_make_the_graph_square
// CHECK-SAME: !gnn.graph<i64, mapped, ["g.src", "g.src", "g.edges"]>
// CHECK-SAME: tensor<?x?xf32, ["batch", "g.src"]>
!g = !gnn.graph<i64, mapped>
!t = tensor<?x?xf32>
func.func @two_hops_make_the_graph_square(%g: !g {gnn.name = "g"}, %x: !t, %w: tensor<?xf32, ["batch"]>) -> !t {
  %out = gnn.gather src %g, %x axis 1 : !g, !t -> !t
  %hop = gnn.reduce sum dst %g, %out axis 1 : !g, !t -> !t
  %again = gnn.gather src %g, %hop axis 1 : !g, !t -> !t
  %spread = gnn.broadcast %w axes [0] : tensor<?xf32, ["batch"]> -> !t
  %y = gnn.map %again, %spread : (!t, !t) -> !t {
  ^bb0(%a: f32, %b: f32):
    gnn.yield %a : f32
  }
  return %y : !t
}

// -----
func.func @mixed(%g: !gnn.graph<i32>, %x: tensor<?xf32>) {
  %messages = gnn.gather src %g, %x : !gnn.graph<i32>, tensor<?xf32> -> tensor<?xf32>
  // expected-error @below {{mixes the nodes and the edges of arg0}}
  %wrong = gnn.reduce sum dst %g, %x : !gnn.graph<i32>, tensor<?xf32> -> tensor<?xf32>
  return
}

// -----
func.func @from_nowhere(%x: tensor<f32>) {
  // expected-error @below {{has a size, ?, that no argument gives}}
  %0 = gnn.broadcast %x axes [] : tensor<f32> -> tensor<?xf32>
  return
}

// -----
func.func @foreign(%x: tensor<4xf32>) {
  // expected-error @below {{a program holds only gnn ops}}
  %0 = arith.addf %x, %x : tensor<4xf32>
  return
}
