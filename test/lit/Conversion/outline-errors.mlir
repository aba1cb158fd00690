// RUN: gnn-opt %s --allow-unregistered-dialect --gnn-outline --split-input-file --verify-diagnostics

!v = tensor<4xf32>
func.func @a_gradient_would_miss_the_hosts_op(%x: !v) -> !v {
  %y = math.cbrt %x : !v
  // expected-error @below {{cannot outline the parts of a function with gnn.gradient}}
  %d = gnn.gradient of(%y) seeds(%x) wrt(%x) : (!v, !v, !v) -> !v
  return %d : !v
}

// -----

!v = tensor<4xf32>
// expected-error @below {{with a differentiable argument}}
func.func @differentiable(%x: !v {gnn.differentiable}) -> !v {
  %y = math.cbrt %x : !v
  return %y : !v
}

// -----

!v = tensor<4xf32>
func.func @in_a_scan(%x: !v) -> !v {
  // expected-error @below {{cannot be outlined}}
  %last = gnn.scan length 3 carries(%x) slices() invariants() : (!v) -> !v {
  ^bb0(%h: !v):
    // expected-note @below {{it holds this op}}
    %next = math.cbrt %h : !v
    gnn.yield %next : !v
  }
  return %last : !v
}

// -----

!v = tensor<?xf32>
func.func @unreachable(%x: !v {gnn.name = "x"}) -> !v {
  return %x : !v
^never:
  // expected-error @below {{with an unreachable block}}
  return %x : !v
}

// -----

!v = tensor<?xf32>
func.func @cycle(%x: !v {gnn.name = "x"}) -> !v {
  %c0 = arith.constant 0 : index
  "other.graph"() ({
    // expected-error @below {{with a value that is used before it is made}}
    %empty = tensor.empty(%n) : !v
    %n = tensor.dim %empty, %c0 : !v
    "other.end"() : () -> ()
  }, {}) : () -> ()
  return %x : !v
}

// -----

!v = tensor<4xf32>
func.func @a_call_would_not_find_its_part(%x: !v) -> !v {
  "other.scope"() ({
    // expected-error @below {{inside an op that may be a symbol table}}
    %y = gnn.stop_gradient %x : !v -> !v
    "other.end"(%y) : (!v) -> ()
  }) : () -> ()
  return %x : !v
}
