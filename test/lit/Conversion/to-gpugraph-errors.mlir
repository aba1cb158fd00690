// RUN: gnn-opt %s --convert-gnn-to-gpugraph --split-input-file --verify-diagnostics

func.func @unfused(%x: tensor<4xf32>) -> tensor<f32> {
  // expected-error @below {{run --gnn-outline-kernels first}}
  %y = gnn.collapse sum %x axes [0] : tensor<4xf32> -> tensor<f32>
  return %y : tensor<f32>
}

// -----
#row = #gnn.at<row, (d0, d1) -> (d0, d1)>
func.func @more_repeats_than_vectors(%x: tensor<2x6xf32>) -> tensor<2x6xf32> {
  // expected-error @below {{has a schedule that does not suit its space on sm_80}}
  %y = gnn.aggregate space [2, 6] reads [#row] writes [#row]
      schedule <vector = 2, repeats = 4, lanes = 1, tile = 1, unroll = 1>
      ins(%x) : (tensor<2x6xf32>) -> tensor<2x6xf32> {
  ^bb0(%a: f32):
    gnn.yield %a : f32
  }
  return %y : tensor<2x6xf32>
}
