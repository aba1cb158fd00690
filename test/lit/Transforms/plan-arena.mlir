// RUN: gnn-opt %s --gpugraph-plan-arena | FileCheck %s

// The first and third temporaries never live together, so they share a slot as large as the larger.
// CHECK-LABEL: @chain
// CHECK-DAG: %[[START:.+]] = arith.constant 0 : i64
// CHECK-DAG: %[[TOTAL:.+]] = arith.constant 768 : i64
// CHECK: %[[ARENA:.+]] = gpugraph.arena %[[TOTAL]]
// CHECK-NEXT: gpugraph.view %[[ARENA]][%[[START]] for %c100
// CHECK-NEXT: gpugraph.view %[[ARENA]][%[[START]] for %c300
// CHECK-NEXT: gpugraph.view %[[ARENA]][%c512{{.*}} for %c200
// CHECK-NOT: gpugraph.alloc
func.func @chain() {
  %small = arith.constant 100 : i64
  %first = gpugraph.alloc %small
  %medium = arith.constant 200 : i64
  %second = gpugraph.alloc %medium
  gpugraph.launch @step blocks %small threads 32 reads(%first) writes(%second)
  %large = arith.constant 300 : i64
  %third = gpugraph.alloc %large
  gpugraph.launch @step blocks %small threads 32 reads(%second) writes(%third)
  return
}

// A small temporary would hold the slot of a large one for as long as it lives.
// CHECK-LABEL: @unlike_sizes_keep_apart
// CHECK: gpugraph.view %[[ARENA:.+]][%[[FIRST:.+]] for
// CHECK-NOT: gpugraph.view %[[ARENA]][%[[FIRST]] for
// CHECK: return
func.func @unlike_sizes_keep_apart() {
  %edges = gpugraph.size "e"
  %large = gpugraph.alloc %edges
  gpugraph.launch @step blocks %edges threads 32 reads(%large) writes(%large)
  %bytes = arith.constant 100 : i64
  %small = gpugraph.alloc %bytes
  gpugraph.launch @step blocks %edges threads 32 reads(%small) writes(%small)
  return
}

llvm.func @step(!llvm.ptr, !llvm.ptr)
