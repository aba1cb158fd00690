// RUN: gnn-opt %s --gnn-stage-indices --split-input-file --verify-diagnostics | FileCheck %s

!l = !gnn.graph<i64, lookup, [5, 1, "k"]>
!ids = tensor<?xi64, ["k"]>
!out = tensor<?xf32, ["k"]>

// CHECK-LABEL: func.func @f(
// CHECK-SAME: {gnn.made_by = "f_indices0"}
// CHECK-SAME: {gnn.source = 1 : i64}
// CHECK-SAME: {gnn.made_by = "f_indices1", gnn.row = 1 : i64, gnn.source = 2 : i64}
// CHECK-SAME: -> tensor<?xf32, ["k"]> attributes {gnn.checks = ["f_indices2"], gnn.tf32}
// CHECK-NEXT: gnn.gather
// CHECK-NEXT: return
// CHECK: func.func @f_indices0(%arg0: tensor<5xf32>, %arg1: tensor<?xi64, ["k"]>, %arg2: tensor<2x?xi64, ["k"]>)
// CHECK-SAME: attributes {gnn.runs_first}
// CHECK: arith.addi
// CHECK: func.func @f_indices2(
// CHECK-SAME: attributes {gnn.check = "not all 0", gnn.runs_first}
// CHECK: gnn.collapse max
func.func @f(%table: tensor<5xf32> {gnn.differentiable}, %ids: !ids, %pairs: tensor<2x?xi64, ["k"]>,
             %doubled: !l, %given: !l, %second: !l)
    -> (!out, !ids {gnn.indices_of = 3}, !ids {gnn.indices_of = 4}, !ids {gnn.indices_of = 5},
        tensor<1xi64> {gnn.check = "not all 0"}) attributes {gnn.tf32} {
  %twice = gnn.map %ids : (!ids) -> !ids {
  ^bb0(%a: i64):
    %sum = arith.addi %a, %a : i64
    gnn.yield %sum : i64
  }
  %cut = gnn.slice %pairs axis 0 from 1 : tensor<2x?xi64, ["k"]> -> tensor<1x?xi64, ["k"]>
  %row = gnn.reshape %cut : tensor<1x?xi64, ["k"]> -> !ids
  %faults = gnn.collapse max %cut axes [1] : tensor<1x?xi64, ["k"]> -> tensor<1xi64>
  %y = gnn.gather src %doubled, %table : !l, tensor<5xf32> -> !out
  return %y, %twice, %ids, %row, %faults : !out, !ids, !ids, !ids, tensor<1xi64>
}

// -----
// CHECK-NOT: @only_a_check(
// CHECK: @only_a_check_indices0(
func.func @only_a_check(%x: tensor<1xi32>) -> (tensor<1xi32> {gnn.check = "bad"}) {
  return %x : tensor<1xi32>
}

// -----
// expected-error @below {{the indices of arg0 depend on arg1, which must then be an earlier argument}}
func.func @late(%l: !gnn.graph<i64, lookup, [5, 1, 3]>, %ids: tensor<3xi64>) -> (tensor<3xi64> {gnn.indices_of = 0}) {
  return %ids : tensor<3xi64>
}

// -----
// expected-error @below {{must be the position of a lookup}}
func.func @no_lookup(%ids: tensor<3xi64>) -> (tensor<3xi64> {gnn.indices_of = -1}) {
  return %ids : tensor<3xi64>
}

// -----
// expected-error @below {{the indices of arg1 must be a 'tensor<3xi64>'}}
func.func @other_type(%ids: tensor<3xi32>, %l: !gnn.graph<i64, lookup, [5, 1, 3]>) -> (tensor<3xi32> {gnn.indices_of = 1}) {
  return %ids : tensor<3xi32>
}

// -----
// expected-error @below {{gnn.check must be a message, on a vector of one index}}
func.func @float_check(%x: tensor<1xf32>) -> (tensor<1xf32> {gnn.check = "bad"}) {
  return %x : tensor<1xf32>
}
