// RUN: gnn-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{index type must be i32 or i64}}
func.func private @graph_index(!gnn.graph<i16>)

// -----
// expected-error @below {{a graph has three sizes or size names}}
func.func private @graph_sizes(!gnn.graph<i32, lookup, [100, "e"]>)

// -----
func.func @gather_c1(%g: !gnn.graph<i32>, %x: tensor<5x8xf32>) {
  // expected-error @below {{(size 5) to match the graph's source count}}
  %0 = gnn.gather src %g, %x : !gnn.graph<i32>, tensor<5x8xf32> -> tensor<?x8xf32>
  return
}

// -----
func.func @gather_c1_axis(%g: !gnn.graph<i32>, %x: tensor<?xf32>) {
  // expected-error @below {{(C1) axis 1 is not an axis}}
  %0 = gnn.gather src %g, %x axis 1 : !gnn.graph<i32>, tensor<?xf32> -> tensor<?xf32>
  return
}

// -----
func.func @gather_c2(%g: !gnn.graph<i32>, %x: tensor<?xf32>) {
  // expected-error @below {{(C2) must keep the element type}}
  %0 = gnn.gather dst %g, %x : !gnn.graph<i32>, tensor<?xf32> -> tensor<?xf16>
  return
}

// -----
!g = !gnn.graph<i32, ["n", "n", "e"]>
func.func @reduce_c1(%g: !g, %x: tensor<?xf32, ["n"]>) {
  // expected-error @below {{(size "n") to match the graph's edge count (size "e")}}
  %0 = gnn.reduce sum dst %g, %x : !g, tensor<?xf32, ["n"]> -> tensor<?xf32>
  return
}

// -----
func.func @reduce_c2(%g: !gnn.graph<i32>, %x: tensor<?xf32>) {
  // expected-error @below {{(C2) must keep the compute type}}
  %0 = gnn.reduce sum dst %g, %x : !gnn.graph<i32>, tensor<?xf32> -> tensor<?xf64>
  return
}

// -----
func.func @reduce_c3(%g: !gnn.graph<i32>, %x: tensor<?xf32>) {
  // expected-error @below {{(C3) only max and min have winners}}
  %0:2 = gnn.reduce sum dst %g, %x : !gnn.graph<i32>, tensor<?xf32> -> tensor<?xf32>, tensor<?xi32>
  return
}

// -----
func.func @reduce_c3_sharing(%g: !gnn.graph<i32>, %x: tensor<?xf32>) {
  // expected-error @below {{(C3) only max and min have winners, or share}}
  %0 = gnn.reduce mean sharing dst %g, %x : !gnn.graph<i32>, tensor<?xf32> -> tensor<?xf32>
  return
}

// -----
func.func @reduce_c4(%g: !gnn.graph<i32>, %x: tensor<?xi64>) {
  // expected-error @below {{(C4) cannot take a mean of integers}}
  %0 = gnn.reduce mean dst %g, %x : !gnn.graph<i32>, tensor<?xi64> -> tensor<?xi64>
  return
}

// -----

func.func @edge_softmax_c1(%g: !gnn.graph<i32>, %x: tensor<?x4xf32>) {
  // expected-error @below {{(size 4) to match the graph's edge count}}
  %0 = gnn.edge_softmax dst %g, %x axis 1 : !gnn.graph<i32>, tensor<?x4xf32> -> tensor<?x4xf32>
  return
}

// -----
func.func @edge_softmax_c2(%g: !gnn.graph<i32>, %x: tensor<?xf16>) {
  // expected-error @below {{(C2) needs}}
  %0 = gnn.edge_softmax dst %g, %x : !gnn.graph<i32>, tensor<?xf16> -> tensor<?xf32>
  return
}

// -----
func.func @degree_c1(%g: !gnn.graph<i32>) {
  // expected-error @below {{(C1) must give a vector of 'i32'}}
  %0 = gnn.degree dst %g : !gnn.graph<i32> -> tensor<?xi64>
  return
}

// -----
func.func @iota_c1() {
  // expected-error @below {{(C1) must give a vector of i32 or i64}}
  %0 = gnn.iota : tensor<2x2xi64>
  return
}

// -----
func.func @iota_c1_mask() {
  // expected-error @below {{(C1) must give a vector of i32 or i64}}
  %0 = gnn.iota : tensor<2x2xi32>
  return
}

// -----
func.func @map_c1(%x: tensor<3xf32>) {
  // expected-error @below {{(size 3) to match axis 1 of tensor<?x4xf32> (size 4)}}
  %0 = gnn.map %x : (tensor<3xf32>) -> tensor<?x4xf32> {
  ^bb0(%a: f32):
    gnn.yield %a : f32
  }
  return
}

// -----
func.func @map_c2(%x: tensor<3xf16>) {
  // expected-error @below {{(C2) body must take ('f32')}}
  %0 = gnn.map %x : (tensor<3xf16>) -> tensor<3xf16> {
  ^bb0(%a: f16):
    gnn.yield %a : f16
  }
  return
}

// -----
func.func @map_c3(%x: tensor<3xi32>) {
  %0 = gnn.map %x : (tensor<3xi32>) -> tensor<3xi32> {
  ^bb0(%a: i32):
    // expected-error @below {{(C3) is not supported in a scalar body}}
    %b = arith.divui %a, %a : i32
    gnn.yield %b : i32
  }
  return
}

// -----
func.func @broadcast_c1(%x: tensor<3x3xf32>) {
  // expected-error @below {{(C1) must name a different result axis}}
  %0 = gnn.broadcast %x axes [1, 1] : tensor<3x3xf32> -> tensor<3x3xf32>
  return
}

// -----
func.func @reshape_c1(%x: tensor<2x?x4xf32>) {
  // expected-error @below {{(C1) must keep the dynamic axes, and the number of elements around them}}
  %0 = gnn.reshape %x : tensor<2x?x4xf32> -> tensor<?x8xf32>
  return
}

// -----
func.func @reshape_c2(%x: tensor<8xf32>) {
  // expected-error @below {{(C2) must keep the element type}}
  %0 = gnn.reshape %x : tensor<8xf32> -> tensor<2x4xf16>
  return
}

// -----
func.func @collapse_c1(%x: tensor<3x3xf32>) {
  // expected-error @below {{(C1) axes must increase}}
  %0 = gnn.collapse sum %x axes [1, 0] : tensor<3x3xf32> -> tensor<f32>
  return
}

// -----
func.func @collapse_c2(%x: tensor<3x3xf32>) {
  // expected-error @below {{(C2) must keep the other axes and the compute type}}
  %0 = gnn.collapse max %x axes [1] : tensor<3x3xf32> -> tensor<3xf64>
  return
}

// -----
func.func @collapse_c3(%x: tensor<3xf32>) {
  // expected-error @below {{(C3) cannot take a mean}}
  %0 = gnn.collapse mean %x axes [0] : tensor<3xf32> -> tensor<f32>
  return
}

// -----
func.func @regroup_c1(%x: tensor<3x4xf32>) {
  // expected-error @below {{(C1) must keep the number of elements}}
  %0 = gnn.regroup %x : tensor<3x4xf32> -> tensor<13xf32>
  return
}

// -----
func.func @regroup_c2(%x: tensor<?x4xf32>) {
  // expected-error @below {{(C2) must keep the element type}}
  %0 = gnn.regroup %x : tensor<?x4xf32> -> tensor<?xf64>
  return
}

// -----
func.func @resize_c1(%x: tensor<3xf32>) {
  // expected-error @below {{(C1) axis 1 is not an axis}}
  %0 = gnn.resize %x axis 1 : tensor<3xf32> -> tensor<?xf32>
  return
}

// -----
func.func @resize_c2(%x: tensor<3x4xf32>) {
  // expected-error @below {{(size 4) to match axis 1 of tensor<?x5xf32> (size 5)}}
  %0 = gnn.resize %x axis 0 : tensor<3x4xf32> -> tensor<?x5xf32>
  return
}

// -----
func.func @slice_c1(%x: tensor<8xf32>) {
  // expected-error @below {{(C1) the run must lie inside a static axis}}
  %0 = gnn.slice %x axis 0 from 5 : tensor<8xf32> -> tensor<4xf32>
  return
}

// -----
func.func @concat_c1(%x: tensor<8xf32>) {
  // expected-error @below {{(C1) the inputs add up to 16}}
  %0 = gnn.concat %x, %x axis 0 : (tensor<8xf32>, tensor<8xf32>) -> tensor<15xf32>
  return
}

// -----
func.func @linear_c1(%x: tensor<?x8xf32>, %w: tensor<8x?xf32>) {
  // expected-error @below {{(C1) needs a static matrix}}
  %0 = gnn.linear %x, %w : tensor<?x8xf32>, tensor<8x?xf32> -> tensor<?x?xf32>
  return
}

// -----
func.func @outer_sum_c2(%x: tensor<?x8xf32>, %y: tensor<?x8xf16>) {
  // expected-error @below {{(C2) all element types must agree}}
  %0 = gnn.outer_sum %x, %y : tensor<?x8xf32>, tensor<?x8xf16> -> tensor<8x8xf32>
  return
}

// -----
func.func @stop_gradient_c1(%x: tensor<3xf32>) {
  // expected-error @below {{(C1) needs}}
  %0 = gnn.stop_gradient %x : tensor<3xf32> -> tensor<3xf16>
  return
}

// -----
func.func @variable_c1(%x: tensor<3xf32>) {
  // expected-error @below {{(C1) needs}}
  %0 = gnn.variable 0, %x : tensor<3xf32> -> tensor<1x3xf32>
  return
}

// -----
func.func @checkpoint_input_c1(%x: tensor<3xf32>) {
  // expected-error @below {{(C1) needs}}
  %0 = gnn.checkpoint_input 0, %x : tensor<3xf32> -> tensor<1x3xf32>
  return
}

// -----
func.func @checkpoint_c1(%x: tensor<3xf32>) {
  // expected-error @below {{(C1) needs an input, and a result for each}}
  %0 = gnn.checkpoint 0 (%x, %x) : (tensor<3xf32>, tensor<3xf32>) -> tensor<3xf32>
  return
}

// -----
func.func @gradient_c1(%x: tensor<f32>) {
  // expected-error @below {{(C1) needs a seed for each output}}
  %0 = gnn.gradient of(%x) seeds() wrt(%x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return
}

// -----
func.func @gradient_c1_result(%x: tensor<f32>) {
  // expected-error @below {{to have one shape and element type}}
  %0 = gnn.gradient of(%x) seeds(%x) wrt(%x) : (tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f64>
  return
}

// -----
func.func @gradient_c2(%x: tensor<f32>) {
  %y = gnn.stop_gradient %x : tensor<f32> -> tensor<f32>
  // expected-error @below {{(C2) varies only arguments and the results of gnn.variable}}
  %0 = gnn.gradient of(%y) seeds(%x) wrt(%y) : (tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
  return
}

// -----
func.func @too_wide(%x: tensor<4294967296x4294967296xf32>) {
  // expected-error @below {{at most 2^31 elements in the static ones}}
  %0 = gnn.collapse sum %x axes [0, 1] : tensor<4294967296x4294967296xf32> -> tensor<f32>
  return
}
