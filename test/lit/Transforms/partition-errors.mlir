// RUN: gnn-opt %s --gnn-stage-indices --gnn-partition --split-input-file --verify-diagnostics

!g = !gnn.graph<i32, ["n", "n", "e"]>
func.func @cut(%g: !g {gnn.far_end = "src"}, %x: tensor<?xf32, ["n"]>) -> tensor<3xf32> {
  // expected-error @below {{would see only this rank's}}
  %first = gnn.resize %x axis 0 : tensor<?xf32, ["n"]> -> tensor<3xf32>
  return %first : tensor<3xf32>
}

// -----
!g = !gnn.graph<i32, ["n", "n", "e"]>
func.func @far_maximum(%g: !g {gnn.far_end = "dst"}, %m: tensor<?xf32, ["e"]>) -> tensor<?xf32, ["n"]> {
  // expected-error @below {{it has only sum}}
  %y = gnn.reduce max dst %g, %m : !g, tensor<?xf32, ["e"]> -> tensor<?xf32, ["n"]>
  return %y : tensor<?xf32, ["n"]>
}

// -----
!g = !gnn.graph<i32, ["n", "n", "e"]>
!ids = tensor<?xi32, ["n"]>
func.func @indices(%g: !g {gnn.far_end = "src"}, %l: !gnn.graph<i32, lookup, [9, 1, "n"]>) -> (!ids {gnn.indices_of = 1}) {
  // expected-error @below {{compute them in an earlier call}}
  %degrees = gnn.degree dst %g : !g -> !ids
  return %degrees : !ids
}

// -----
// expected-error @below {{must have "src" or "dst" as its far end}}
func.func @bad_end(%g: !gnn.graph<i32, ["n", "n", "e"]> {gnn.far_end = 3}) {
  return
}

// -----
// expected-error @below {{must be one graph, that is a partition or is derived from an earlier one}}
func.func @bad_origin(%g: !gnn.graph<i32, ["n", "n", "e"]> {gnn.far_end = "src", gnn.origin = 7}) {
  return
}

// -----
func.func @uncut(%x: tensor<f32>) -> tensor<f32> {
  // expected-error @below {{cannot be compiled; --gnn-cut-at-exchanges}}
  %y = gnn.exchange sum %x : tensor<f32> -> tensor<f32>
  return %y : tensor<f32>
}

// -----
func.func @stack_without_an_axis(%x: tensor<f32>) {
  // expected-error @below {{(C1) must give 1 axes of the input's elements}}
  %y = gnn.exchange stack %x : tensor<f32> -> tensor<f32>
  return
}
