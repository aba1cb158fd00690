// RUN: gnn-opt %s --split-input-file --verify-diagnostics

func.func @unnamed(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{(C1) needs a name or a number for every size}}
  %d, %i = gnn.search among 5 ins(%x) : (tensor<?x8xf32>) -> (tensor<1x2xf32>, tensor<1x2xi64>)
  distance { gnn.yield }
  return
}

// -----

func.func @too_many() {
  // expected-error @+1 {{(C2) must return f32 distances and rows, both in 1 to 1024 columns}}
  %d, %i = gnn.search among 5 ins() : () -> (tensor<1x2000xf32>, tensor<1x2000xi64>)
  distance { gnn.yield }
  return
}

// -----

func.func @other_rows(%g: tensor<4x2xi32>, %e: tensor<1xi32>) {
  // expected-error @+1 {{(C3) needs 1 to 1024 neighbours for each of 5 rows}}
  %d, %i = gnn.search among 5 walk(%g, %e) lists [4] ins()
      : (tensor<4x2xi32>, tensor<1xi32>) -> (tensor<1x2xf32>, tensor<1x2xi64>)
  distance { gnn.yield }
  return
}

// -----

func.func @short_list(%g: tensor<5x2xi32>, %e: tensor<1xi32>) {
  // expected-error @+1 {{(C4) needs one to four lists of 2 to 1024 rows}}
  %d, %i = gnn.search among 5 walk(%g, %e) lists [1] ins()
      : (tensor<5x2xi32>, tensor<1xi32>) -> (tensor<1x2xf32>, tensor<1x2xi64>)
  distance { gnn.yield }
  return
}

// -----

func.func @nothing_to_check() {
  // expected-error @+1 {{(C4) is careful, but has no guide to check}}
  %d, %i = gnn.search among 5 ins() {careful} : () -> (tensor<1x2xf32>, tensor<1x2xi64>)
  distance { gnn.yield }
  return
}

// -----

func.func @yields_a_row() {
  // expected-error @+1 {{(C5) distance must take ('i64', 'i64') and yield 'f32'}}
  %d, %i = gnn.search among 5 ins() : () -> (tensor<1x2xf32>, tensor<1x2xi64>) distance {
  ^bb0(%query: i64, %row: i64):
    gnn.yield %row : i64
  }
  return
}

// -----

func.func @holds_a_tensor_op(%x: tensor<f32>) {
  %d, %i = gnn.search among 5 ins(%x) : (tensor<f32>) -> (tensor<1x2xf32>, tensor<1x2xi64>) distance {
  ^bb0(%query: i64, %row: i64, %t: tensor<f32>):
    // expected-error @+1 {{(C6) cannot be part of a search}}
    %same = gnn.stop_gradient %t : tensor<f32> -> tensor<f32>
    %value = gnn.read %same[] : tensor<f32> -> f32
    gnn.yield %value : f32
  }
  return
}

// -----

func.func @two_lengths(%x: tensor<5x8xf32>) {
  %d, %i = gnn.search among 5 ins(%x) : (tensor<5x8xf32>) -> (tensor<1x2xf32>, tensor<1x2xi64>) distance {
  ^bb0(%query: i64, %row: i64, %t: tensor<5x8xf32>):
    %line = gnn.read %t[%row] : tensor<5x8xf32> -> f32
    // expected-error @+1 {{(C7) has a line of 9 elements, beside one of 8}}
    %sum = gnn.along sum 9, %line : f32
    gnn.yield %sum : f32
  }
  return
}

// -----

func.func @yields_a_line(%x: tensor<5x8xf32>) {
  // expected-error @+1 {{(C7) distance yields a line}}
  %d, %i = gnn.search among 5 ins(%x) : (tensor<5x8xf32>) -> (tensor<1x2xf32>, tensor<1x2xi64>) distance {
  ^bb0(%query: i64, %row: i64, %t: tensor<5x8xf32>):
    %line = gnn.read %t[%row] : tensor<5x8xf32> -> f32
    gnn.yield %line : f32
  }
  return
}

// -----

func.func @reads_a_matrix(%x: tensor<5x8xf32>) {
  %d, %i = gnn.search among 5 ins(%x) : (tensor<5x8xf32>) -> (tensor<1x2xf32>, tensor<1x2xi64>) distance {
  ^bb0(%query: i64, %row: i64, %t: tensor<5x8xf32>):
    // expected-error @+1 {{(C1) needs an index for each axis}}
    %line = gnn.read %t[] : tensor<5x8xf32> -> f32
    gnn.yield %line : f32
  }
  return
}

// -----

func.func @name_is_code(%x: f32) {
  // expected-error @+1 {{(C1) needs an identifier}}
  %y = gnn.extern "f(0); g"(%x) from "" : (f32) -> f32
  return
}
