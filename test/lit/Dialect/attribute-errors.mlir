// RUN: gnn-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{unknown attribute 'gnn.diferentiable'; did you mean 'gnn.differentiable'?}}
func.func @misspelt(%x: tensor<f32> {gnn.diferentiable}) -> tensor<f32> {
  return %x : tensor<f32>
}

// -----

// expected-error @below {{'gnn.differentiable' belongs on an argument, not on a function}}
func.func @misplaced(%x: tensor<f32>) -> tensor<f32> attributes {gnn.differentiable} {
  return %x : tensor<f32>
}

// -----

// expected-error @below {{'gnn.tf32' takes true, false or no value}}
func.func @not_a_flag(%x: tensor<f32>) -> tensor<f32> attributes {gnn.tf32 = "no"} {
  return %x : tensor<f32>
}

// -----

func.func @on_an_op(%x: tensor<f32>) -> tensor<f32> {
  // expected-error @below {{unknown attribute 'gnn.colour'}}
  %y = gnn.stop_gradient %x {gnn.colour} : tensor<f32> -> tensor<f32>
  return %y : tensor<f32>
}
