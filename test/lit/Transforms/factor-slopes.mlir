// RUN: gnn-opt %s --gnn-factor-slopes | FileCheck %s

!t = tensor<8xf32>

// CHECK-LABEL: @leaky_relu
// CHECK: ^bb0(%[[X:[^:]+]]: f32, %[[K:[^:]+]]: f32
// CHECK: %[[ONE:.+]] = arith.constant 1.0
// CHECK: %[[SLOPE:.+]] = arith.select %{{.+}}, %[[ONE]], %[[K]]
// CHECK: %[[Y:.+]] = arith.mulf %[[X]], %[[SLOPE]]
// CHECK: gnn.yield %[[Y]]
func.func @leaky_relu(%input: !t, %slope: tensor<f32>) -> !t {
  %y = gnn.map %input, %slope : (!t, tensor<f32>) -> !t {
  ^bb0(%x: f32, %k: f32):
    %zero = arith.constant 0.0 : f32
    %positive = arith.cmpf ogt, %x, %zero : f32
    %scaled = arith.mulf %x, %k : f32
    %result = arith.select %positive, %x, %scaled : f32
    gnn.yield %result : f32
  }
  return %y : !t
}

// CHECK-LABEL: @branches_without_a_common_factor
// CHECK: %[[Y:.+]] = arith.select
// CHECK-NEXT: gnn.yield %[[Y]]
func.func @branches_without_a_common_factor(%mask: tensor<8xi1>, %left: !t, %right: !t) -> !t {
  %y = gnn.map %mask, %left, %right : (tensor<8xi1>, !t, !t) -> !t {
  ^bb0(%chosen: i1, %x: f32, %other: f32):
    %square = arith.mulf %other, %other : f32
    %result = arith.select %chosen, %x, %square : f32
    gnn.yield %result : f32
  }
  return %y : !t
}
