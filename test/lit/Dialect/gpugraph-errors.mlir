// RUN: gnn-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{(C1) must be a buffer}}
func.func private @f(f64 {gpugraph.port = #gpugraph.port<name = "x", part = data, index = 0, tensor = tensor<4xf32>, alignment = 4>})

// -----
// expected-error @below {{(C1) must be a buffer}}
func.func private @f(f64 {gpugraph.port = #gpugraph.port<name = "x", part = scalar, index = 0, tensor = tensor<4xf32>, alignment = 4>})

// -----
// expected-error @below {{(C2) needs an alignment}}
func.func private @f(!gpugraph.buffer {gpugraph.port = #gpugraph.port<name = "x", part = data, index = 0, tensor = tensor<4xf32>, alignment = 12>})

// -----
// expected-error @below {{(C3) cannot be strided}}
func.func private @f(!gpugraph.buffer {gpugraph.port = #gpugraph.port<name = "x", part = result, index = 0, tensor = tensor<4xf32>, alignment = 4, strided = true>})

// -----
// expected-error @below {{may have only gpugraph.port}}
func.func private @f(!gpugraph.buffer {gpugraph.port = 1})

// -----
func.func @f(%x: !gpugraph.buffer {gpugraph.port = #gpugraph.port<name = "x", part = data, index = 0, tensor = tensor<4xf32>, alignment = 4>}, %n: i64) {
  // expected-error @below {{(C1) needs an input port that has this axis}}
  gpugraph.stride %x[1]
  return
}

// -----
func.func @f(%x: !gpugraph.buffer, %n: i64) {
  gpugraph.arena %n
  // expected-error @below {{(C1) must stand directly in a function that has no other}}
  gpugraph.arena %n
  return
}

// -----
func.func @f(%v0: !gpugraph.buffer, %n: i64) {
  %v1 = gpugraph.view %v0[%n for %n]
  %v2 = gpugraph.view %v1[%n for %n]
  %v3 = gpugraph.view %v2[%n for %n]
  %v4 = gpugraph.view %v3[%n for %n]
  %v5 = gpugraph.view %v4[%n for %n]
  %v6 = gpugraph.view %v5[%n for %n]
  %v7 = gpugraph.view %v6[%n for %n]
  %v8 = gpugraph.view %v7[%n for %n]
  %v9 = gpugraph.view %v8[%n for %n]
  %v10 = gpugraph.view %v9[%n for %n]
  %v11 = gpugraph.view %v10[%n for %n]
  %v12 = gpugraph.view %v11[%n for %n]
  %v13 = gpugraph.view %v12[%n for %n]
  %v14 = gpugraph.view %v13[%n for %n]
  %v15 = gpugraph.view %v14[%n for %n]
  %v16 = gpugraph.view %v15[%n for %n]
  // expected-error @below {{(C1) is nested in more than 16 views}}
  gpugraph.view %v16[%n for %n]
  return
}

// -----
func.func @f(%x: !gpugraph.buffer, %n: i64) {
  // expected-error @below {{(C2) needs columns [begin, end, pitch]}}
  gpugraph.view %x[%n for %n] columns [16, 64, 48]
  return
}

// -----
// expected-error @below {{(S1) must stand directly in}}
gpugraph.join

// -----
func.func @f(%x: !gpugraph.buffer, %n: i64) {
  %outer = gpugraph.join
  gpugraph.loop %round to %n {
  // expected-error @below {{(S2) can wait only for steps of its own block}}
  gpugraph.join after(%outer)
  }
  return
}

// -----
func.func @f(%x: !gpugraph.buffer, %n: i64) {
  // expected-error @below {{does not dominate this use}}
  %a = gpugraph.join after(%b)
  // expected-note @below {{defined here}}
  %b = gpugraph.join after(%a)
  return
}

// -----
func.func @f(%x: !gpugraph.buffer {gpugraph.port = #gpugraph.port<name = "x", part = data, index = 0, tensor = tensor<4xf32>, alignment = 4>}, %n: i64) {
  %part = gpugraph.view %x[%n for %n]
  // expected-error @below {{(S3) writes the input port "x"}}
  gpugraph.fill %part count %n with 0 : i8
  return
}

// -----
gpugraph.graph @g reads(%x) writes(%y) scalars(%n: i64) {
  // expected-error @below {{(S3) writes a buffer that @g only reads}}
  gpugraph.copy %y to %x bytes %n
}

// -----
llvm.func @k(!llvm.ptr, i64)
func.func @f(%x: !gpugraph.buffer, %n: i64) {
  // expected-error @below {{(C1) needs threads that are a multiple of 32}}
  gpugraph.launch @k blocks %n threads 48 reads(%x) writes() scalars(%n : i64)
  return
}

// -----
func.func @f(%x: !gpugraph.buffer, %n: i64) {
  // expected-error @below {{(C2) needs @f to be an llvm.func}}
  gpugraph.launch @f blocks %n reads(%x) writes()
  return
}

// -----
func.func @f(%x: !gpugraph.buffer, %n: i64) {
  // expected-error @below {{(C2) needs @absent to be an llvm.func}}
  gpugraph.launch @absent blocks %n reads() writes()
  return
}

// -----
llvm.func @k(!llvm.ptr, i64)
func.func @f(%x: !gpugraph.buffer, %n: i64) {
  // expected-error @below {{(C3) passes 3 arguments, counting the block's number, to @k, which has 2}}
  gpugraph.launch @k blocks %n reads(%x) writes() scalars(%n : i64)
  return
}

// -----
llvm.func @k(!llvm.ptr, i64)
func.func @f(%x: !gpugraph.buffer, %n: i64) {
  %half = arith.constant 0.5 : f64
  // expected-error @below {{(C3) passes 'f64' for parameter 1 of @k, which is 'i64'}}
  gpugraph.launch @k blocks %n threads 32 reads(%x) writes() scalars(%half : f64)
  return
}

// -----
llvm.func @k(!llvm.ptr<3>)
func.func @f(%x: !gpugraph.buffer, %n: i64) {
  // expected-error @below {{for parameter 0 of @k, which is '!llvm.ptr<3>'}}
  gpugraph.launch @k blocks %n threads 32 reads(%x) writes()
  return
}

// -----
func.func @f(%x: !gpugraph.buffer, %n: i64) {
  // expected-error @below {{(C1) multiplies only}}
  gpugraph.matmul %x, %x into %x scratch %x sizes(%n, %n, %n) : f80
  return
}

// -----
func.func @f(%x: !gpugraph.buffer, %n: i64) {
  // expected-error @below {{(C1) needs an integer or a float}}
  gpugraph.fill %x count %n with 0.0 : f64
  return
}

// -----
func.func @f(%x: !gpugraph.buffer, %n: i64) {
  // expected-error @below {{(C1) needs an integer or a float}}
  gpugraph.fill %x count %n with "zero"
  return
}

// -----
func.func @f(%x: !gpugraph.buffer, %n: i64) {
  // expected-error @below {{(C1) needs a body with one argument}}
  "gpugraph.loop"(%n) ({ ^bb0: }) : (i64) -> !gpugraph.token
  return
}

// -----
func.func @f(%x: !gpugraph.buffer, %n: i64) {
  gpugraph.loop %r0 to %n { gpugraph.loop %r1 to %n { gpugraph.loop %r2 to %n { gpugraph.loop %r3 to %n {
  gpugraph.loop %r4 to %n { gpugraph.loop %r5 to %n { gpugraph.loop %r6 to %n { gpugraph.loop %r7 to %n {
  gpugraph.loop %r8 to %n { gpugraph.loop %r9 to %n { gpugraph.loop %r10 to %n { gpugraph.loop %r11 to %n {
  gpugraph.loop %r12 to %n { gpugraph.loop %r13 to %n { gpugraph.loop %r14 to %n { gpugraph.loop %r15 to %n {
  // expected-error @below {{(C2) is nested more than 16 deep}}
  gpugraph.loop %last to %n {}
  }}}}}}}}}}}}}}}}
  return
}

// -----
// expected-error @below {{(C1) takes buffers, and then scalars}}
gpugraph.graph @g reads() writes() scalars(%n: i32) {}

// -----
func.func @f(%x: !gpugraph.buffer, %n: i64) {
  // expected-error @below {{(C1) needs @f to be a gpugraph.graph}}
  gpugraph.child @f reads() writes()
  return
}

// -----
// expected-note @below {{the graph is here}}
gpugraph.graph @g reads() writes(%y) {}
func.func @f(%x: !gpugraph.buffer, %n: i64) {
  // expected-error @below {{(C1) must pass the reads, writes and scalars}}
  gpugraph.child @g reads(%x) writes()
  return
}

// -----
// expected-error @below {{(C4) must be a vector of i64}}
func.func private @f(!gpugraph.buffer {gpugraph.port = #gpugraph.port<name = "t", part = table, index = 0, tensor = tensor<4xi32>, alignment = 8>})

// -----
func.func @f(%x: !gpugraph.buffer {gpugraph.port = #gpugraph.port<name = "x", part = data, index = 0, tensor = tensor<4xi64>, alignment = 8>}, %n: i64) {
  gpugraph.loop %round to %n {
    // expected-error @below {{(C1) needs a port whose part is table}}
    %entry = gpugraph.entry %x[%round] from %n to %n
  }
  return
}

// -----
func.func @f(%table: !gpugraph.buffer {gpugraph.port = #gpugraph.port<name = "t", part = table, index = 0, tensor = tensor<4xi64>, alignment = 8>}, %n: i64) {
  // expected-error @below {{(C2) must stand in a loop}}
  %entry = gpugraph.entry %table[%n] from %n to %n
  return
}

// -----
func.func @f(%x: !gpugraph.buffer, %n: i64) {
  // expected-error @below {{(C1) needs a row of at most 7 axes}}
  gpugraph.load "table"[%n for %n] into %x : tensor<4xi16>
  return
}

// -----
func.func @f(%x: !gpugraph.buffer, %n: i64) {
  // expected-error @below {{(C1) needs a row of at most 7 axes}}
  gpugraph.load "table"[%n for %n] into %x : tensor<1x1x1x1x1x1x1x1xf32>
  return
}
