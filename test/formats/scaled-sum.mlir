// The source of artifact-v1.gnnc: each destination's sum of its sources, times a number.
func.func @scaled_sum(%g: !gnn.graph<i32>, %x: tensor<?x2xf32>, %scale: tensor<f64> {gnn.by_value})
    -> tensor<?x2xf32> {
  %messages = gnn.gather src %g, %x : !gnn.graph<i32>, tensor<?x2xf32> -> tensor<?x2xf32>
  %total = gnn.reduce sum dst %g, %messages : !gnn.graph<i32>, tensor<?x2xf32> -> tensor<?x2xf32>
  %y = gnn.map %total, %scale : (tensor<?x2xf32>, tensor<f64>) -> tensor<?x2xf32> {
  ^bb0(%a: f32, %b: f64):
    %factor = arith.truncf %b : f64 to f32
    %product = arith.mulf %a, %factor : f32
    gnn.yield %product : f32
  }
  return %y : tensor<?x2xf32>
}
