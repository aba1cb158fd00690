// RUN: gnn-opt %s | gnn-opt --gnn-to-gpugraph=target=sm_90 | FileCheck %s
// RUN: gnn-compile %s --target=sm_90 --stage=assembly | FileCheck %s --check-prefix=PTX
// RUN: gnn-compile %s --target=sm_80 --stage=assembly | FileCheck %s --check-prefix=AHEAD
// RUN: gnn-compile %s --target=x86-64-v3 --stage=assembly | FileCheck %s --check-prefix=X86

!queries = tensor<?x64xui8, ["q"]>
!rows = tensor<?x64xsi8, ["n"]>
!mask = tensor<?xi1, ["n"]>
!graph = tensor<?x32xi32, ["n"]>

// A query that its filter leaves short goes on to the longer list, and then to the exact search.
// CHECK-LABEL: func.func @largest_products
// CHECK: walk with a list of 32, by a warp
// CHECK: walk with a list of 32, by a block
// CHECK: walk with a list of 256, by a warp
// CHECK: exact search for 10 rows
// CHECK: merge of exact searches

// Bytes are multiplied as they are, and the list stays in registers.
// PTX-NOT: .local
// PTX: dp2a.lo.s32.s32
// PTX-NOT: .local
// X86: vpmaddwd
// A block asks for a new row's neighbours before it needs them.
// AHEAD: prefetch.L2
func.func @largest_products(%queries: !queries, %rows: !rows, %mask: !mask, %graph: !graph,
                            %entries: tensor<64xi32>) -> tensor<?x10xi64, ["q"]> {
  %distances, %found = gnn.search among "n" walk(%graph, %entries) lists [32, 256]
      ins(%queries, %rows, %mask) {quorum = 10}
      : (!graph, tensor<64xi32>, !queries, !rows, !mask)
      -> (tensor<?x10xf32, ["q"]>, tensor<?x10xi64, ["q"]>)
  distance {
  ^bb0(%query: i64, %row: i64, %qs: !queries, %xs: !rows, %allowed: !mask):
    %q = gnn.read %qs[%query] : !queries -> i32
    %x = gnn.read %xs[%row] : !rows -> i32
    %product = arith.muli %q, %x : i32
    %sum = gnn.along sum 64, %product : i32
    %dot = arith.sitofp %sum : i32 to f32
    %distance = arith.negf %dot : f32
    gnn.yield %distance : f32
  } filter {
  ^bb0(%query: i64, %row: i64, %qs: !queries, %xs: !rows, %allowed: !mask):
    %passes = gnn.read %allowed[%row] : !mask -> i1
    gnn.yield %passes : i1
  }
  return %found : tensor<?x10xi64, ["q"]>
}
