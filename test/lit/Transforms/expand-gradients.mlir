// RUN: gnn-opt %s --gnn-expand-gradients --canonicalize \
// RUN:   | FileCheck %s --implicit-check-not=gnn.gradient --implicit-check-not=gnn.variable

!g = !gnn.graph<i32, ["n", "m", "e"]>
!sources = tensor<?xf32, ["n"]>
!edges = tensor<?xf32, ["e"]>
!t = tensor<8xf32>

// CHECK-LABEL: @gather_becomes_a_sum
// CHECK: %[[DX:.+]] = gnn.reduce sum src %{{.+}}, %arg2
// CHECK: return %[[DX]]
func.func @gather_becomes_a_sum(%g: !g, %x: !sources, %seed: !edges) -> !sources {
  %y = gnn.gather src %g, %x : !g, !sources -> !edges
  %dx = gnn.gradient of(%y) seeds(%seed) wrt(%x) : (!edges, !edges, !sources) -> !sources
  return %dx : !sources
}

// CHECK-LABEL: @second_derivative
// CHECK-NOT: math.cos
// CHECK: math.sin
// CHECK: arith.negf
// CHECK-NOT: math.cos
// CHECK: return
func.func @second_derivative(%x: !t, %seed: !t) -> !t {
  %y = gnn.map %x : (!t) -> !t {
  ^bb0(%a: f32):
    %sine = math.sin %a : f32
    gnn.yield %sine : f32
  }
  %first = gnn.gradient of(%y) seeds(%seed) wrt(%x) : (!t, !t, !t) -> !t
  %second = gnn.gradient of(%first) seeds(%seed) wrt(%x) : (!t, !t, !t) -> !t
  return %second : !t
}

// CHECK-LABEL: @variables_of_one_input_are_apart
// CHECK: %[[ZEROS:.+]] = gnn.map :
// CHECK-NEXT: arith.constant 0.0
// CHECK: return %arg1, %[[ZEROS]]
func.func @variables_of_one_input_are_apart(%x: !t, %seed: !t) -> (!t, !t) {
  %used = gnn.variable 0, %x : !t -> !t
  %unused = gnn.variable 1, %x : !t -> !t
  %both:2 = gnn.gradient of(%used) seeds(%seed) wrt(%used, %unused) : (!t, !t, !t, !t) -> (!t, !t)
  return %both#0, %both#1 : !t, !t
}

// CHECK-LABEL: @nothing_passes_a_stop
// CHECK: %[[ZEROS:.+]] = gnn.map :
// CHECK-NEXT: arith.constant 0.0
// CHECK: return %[[ZEROS]]
func.func @nothing_passes_a_stop(%x: !t, %seed: !t) -> !t {
  %y = gnn.stop_gradient %x : !t -> !t
  %dx = gnn.gradient of(%y) seeds(%seed) wrt(%x) : (!t, !t, !t) -> !t
  return %dx : !t
}
