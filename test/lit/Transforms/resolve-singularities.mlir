// RUN: sed 's/OP/arith.mulf %%n, %%n/' %s | gnn-opt --gnn-resolve-singularities --canonicalize | FileCheck %s --check-prefix=SQUARE
// RUN: sed 's/OP/math.cos %%n/; s/ {gnn.differentiable}//' %s | gnn-opt --gnn-resolve-singularities | FileCheck %s --check-prefix=FIRST
// RUN: sed 's/OP/math.cos %%n/' %s | gnn-opt --gnn-expand-gradients --gnn-resolve-singularities --gnn-differentiate | FileCheck %s --check-prefix=SECOND

!vector = tensor<3xf32>
!number = tensor<f32>

// The square of a norm needs no root, and so has no singular point.
// SQUARE-LABEL: @of_a_norm
// SQUARE-NOT: {{gnn.singular|math.powf}}

// One derivative reaches no mark.
// FIRST-LABEL: @of_a_norm
// FIRST-NOT: {{gnn.singular|gnn.influence}}

// The first derivative lowers the order, and the second gives NaN.
// SECOND-LABEL: @of_a_norm_forward
// SECOND: gnn.singular %{{.+}} order 1
// SECOND-LABEL: @of_a_norm_backward
// SECOND: arith.constant 0x7FC00000
func.func @of_a_norm(%x: !vector {gnn.differentiable}, %seed: !number) -> !vector {
  %squares = gnn.map %x : (!vector) -> !vector {
  ^bb0(%a: f32):
    %square = arith.mulf %a, %a : f32
    gnn.yield %square : f32
  }
  %marks = gnn.map %x : (!vector) -> !vector {
  ^bb0(%a: f32):
    %mark = gnn.singular %a order 2 : f32
    gnn.yield %mark : f32
  }
  %total = gnn.collapse sum %squares axes [0] : !vector -> !number
  %at_zero = gnn.collapse sum %marks axes [0] : !vector -> !number
  %norm = gnn.map %total, %at_zero : (!number, !number) -> !number {
  ^bb0(%s: f32, %mark: f32):
    %zero = arith.constant 0.0 : f32
    %half = arith.constant 0.5 : f32
    %one = arith.constant 1.0 : f32
    %is_zero = arith.cmpf ole, %s, %zero : f32
    %safe = arith.select %is_zero, %one, %s : f32
    %root = math.powf %safe, %half : f32
    %marked = gnn.influence %mark : f32
    %result = arith.select %is_zero, %marked, %root : f32
    gnn.yield %result : f32
  }
  %y = gnn.map %norm : (!number) -> !number {
  ^bb0(%n: f32):
    %result = OP : f32
    gnn.yield %result : f32
  }
  %dx = gnn.gradient of(%y) seeds(%seed) wrt(%x) : (!number, !number, !vector) -> !vector
  return %dx : !vector
}
