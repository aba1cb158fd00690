// RUN: gnn-opt %s --gnn-outline-pairs --split-input-file --verify-diagnostics | FileCheck %s

!rows = tensor<?x4xf32, ["n"]>
!line = tensor<4xf32>
!distances = tensor<?x2xf32, ["n"]>
!found = tensor<?x2xi64, ["n"]>

// CHECK-LABEL: @scaled_products
// CHECK-NEXT: %[[TOTALS:.+]] = gnn.collapse sum %arg0 axes [0]
// CHECK-NEXT: gnn.search among "n" ins(%arg0, %[[TOTALS]])
// CHECK-NEXT: ^bb0(%[[Q:.+]]: i64, %[[R:.+]]: i64, %[[ROWS:.+]]: tensor<?x4xf32, ["n"]>, %[[SCALES:.+]]: tensor<4xf32>):
// CHECK-NEXT: %[[X:.+]] = gnn.read %[[ROWS]][%[[R]]]
// CHECK-NEXT: %[[S:.+]] = gnn.read %[[SCALES]][]
// CHECK-NEXT: %[[ONE:.+]] = arith.constant 1 : i64
// CHECK-NEXT: %[[Y:.+]] = gnn.read %[[ROWS]][%[[Q]], %[[ONE]]]
// CHECK-NEXT: %[[P:.+]] = arith.mulf %[[X]], %[[S]]
// CHECK-NEXT: %[[T:.+]] = arith.mulf %[[P]], %[[Y]]
// CHECK-NEXT: %[[D:.+]] = gnn.along sum 4, %[[T]]
// CHECK-NEXT: gnn.yield %[[D]]
func.func @scaled_products(%rows: !rows) -> !found {
  %query = gnn.query : tensor<i64>
  %row = gnn.row : tensor<i64>
  %x = gnn.fetch %rows, %row axis 0 : !rows, tensor<i64> -> !line
  %y = gnn.fetch %rows, %query axis 0 : !rows, tensor<i64> -> !line
  %second = gnn.slice %y axis 0 from 1 : !line -> tensor<1xf32>
  %totals = gnn.collapse sum %rows axes [0] : !rows -> !line
  %terms = gnn.map %x, %totals, %second : (!line, !line, tensor<1xf32>) -> !line {
  ^bb0(%a: f32, %b: f32, %c: f32):
    %scaled = arith.mulf %a, %b : f32
    %term = arith.mulf %scaled, %c : f32
    gnn.yield %term : f32
  }
  %d = gnn.collapse sum %terms axes [0] : !line -> tensor<f32>
  %distances, %found = gnn.search among "n" ins(%d) : (tensor<f32>) -> (!distances, !found)
  distance {
  ^bb0(%q: i64, %r: i64, %given: tensor<f32>):
    %value = gnn.read %given[] : tensor<f32> -> f32
    gnn.yield %value : f32
  }
  return %found : !found
}

// -----
!rows = tensor<?x4xf32, ["n"]>
!line = tensor<4xf32>
!distances = tensor<?x2xf32, ["n"]>
!found = tensor<?x2xi64, ["n"]>
func.func @product(%rows: !rows, %w: tensor<4x4xf32>) -> !found {
  %row = gnn.row : tensor<i64>
  %x = gnn.fetch %rows, %row axis 0 : !rows, tensor<i64> -> !line
  // expected-error @below {{a metric uses linear; it may look arrays up}}
  %y = gnn.linear %x, %w : !line, tensor<4x4xf32> -> !line
  %d = gnn.collapse sum %y axes [0] : !line -> tensor<f32>
  %distances, %found = gnn.search among "n" ins(%d) : (tensor<f32>) -> (!distances, !found)
  distance {
  ^bb0(%q: i64, %r: i64, %given: tensor<f32>):
    %value = gnn.read %given[] : tensor<f32> -> f32
    gnn.yield %value : f32
  }
  return %found : !found
}

// -----
!rows = tensor<?x4xf32, ["n"]>
!line = tensor<4xf32>
!distances = tensor<?x2xf32, ["n"]>
!found = tensor<?x2xi64, ["n"]>
func.func @column(%rows: !rows, %table: tensor<4x?xf32, ["n"]>) -> !found {
  %row = gnn.row : tensor<i64>
  // expected-error @below {{a metric reads a column of an array, rather than a row}}
  %x = gnn.fetch %table, %row axis 1 : tensor<4x?xf32, ["n"]>, tensor<i64> -> !line
  %d = gnn.collapse sum %x axes [0] : !line -> tensor<f32>
  %distances, %found = gnn.search among "n" ins(%d) : (tensor<f32>) -> (!distances, !found)
  distance {
  ^bb0(%q: i64, %r: i64, %given: tensor<f32>):
    %value = gnn.read %given[] : tensor<f32> -> f32
    gnn.yield %value : f32
  }
  return %found : !found
}

// -----
!rows = tensor<?x4xf32, ["n"]>
!line = tensor<4xf32>
!distances = tensor<?x2xf32, ["n"]>
!found = tensor<?x2xi64, ["n"]>
func.func @matrix(%table: tensor<?x2x2xf32, ["n"]>) -> !found {
  %row = gnn.row : tensor<i64>
  // expected-error @below {{a metric computes a matrix for one row}}
  %x = gnn.fetch %table, %row axis 0 : tensor<?x2x2xf32, ["n"]>, tensor<i64> -> tensor<2x2xf32>
  %d = gnn.collapse sum %x axes [0, 1] : tensor<2x2xf32> -> tensor<f32>
  %distances, %found = gnn.search among "n" ins(%d) : (tensor<f32>) -> (!distances, !found)
  distance {
  ^bb0(%q: i64, %r: i64, %given: tensor<f32>):
    %value = gnn.read %given[] : tensor<f32> -> f32
    gnn.yield %value : f32
  }
  return %found : !found
}

// -----
func.func @no_search() -> tensor<i64> {
  %row = gnn.row : tensor<i64>
  // expected-error @below {{which only the inputs of a search may}}
  return %row : tensor<i64>
}

// -----
func.func @fetch(%table: tensor<3x4xf32>, %id: tensor<i64>) {
  // expected-error @below {{(C1) must return 'tensor<4xf32>'}}
  %x = gnn.fetch %table, %id axis 0 : tensor<3x4xf32>, tensor<i64> -> tensor<3xf32>
  return
}
