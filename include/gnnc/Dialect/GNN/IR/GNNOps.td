// Constraints are numbered (C1), and the verifiers and their tests use the same numbers.

#ifndef GNNC_DIALECT_GNN_IR_GNNOPS_TD
#define GNNC_DIALECT_GNN_IR_GNNOPS_TD

include "gnnc/Dialect/GNN/IR/GNNBase.td"
include "gnnc/Dialect/GNN/IR/GNNInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class GNN_Op<string mnemonic, list<Trait> traits = []>
    : Op<GNN_Dialect, mnemonic, !listconcat([Pure], traits)>;

class GNN_UnfusedOp<string mnemonic, list<Trait> traits = []>
    : GNN_Op<mnemonic, !listconcat([DeclareOpInterfaceMethods<GNN_TiedAxesOpInterface>], traits)> {
  let hasVerifier = 1;
}

def GNN_Position : ConfinedAttr<I64Attr, [IntNonNegative]>;
def GNN_Axis : DefaultValuedAttr<GNN_Position, "0">;
def GNN_Float : AnyTypeOf<[F32, F64]>;
def GNN_Number : AnyTypeOf<[F32, F64, I32, I64]>;

//===------------------------------------------------------------------------------------------===//
// Graph ops
//===------------------------------------------------------------------------------------------===//

def GNN_GatherOp : GNN_UnfusedOp<"gather"> {
  let summary = "Give each edge the value at one of its ends";
  let description = [{
    ```mlir
    %messages = gnn.gather src %g, %x : !gnn.graph<i32>, tensor<?x8xf32> -> tensor<?x8xf32>
    ```
    (C1) `axis` counts the nodes at `end` in `input`, and the edges in the result. (C2) The other
    axes and the element type are kept.
  }];
  let arguments = (ins GNN_End:$end, GNN_GraphType:$graph, GNN_Tensor:$input, GNN_Axis:$axis);
  let results = (outs GNN_Tensor:$result);
  let assemblyFormat = [{
    $end $graph `,` $input (`axis` $axis^)? attr-dict
    `:` qualified(type($graph)) `,` type($input) `->` type($result)
  }];
}

def GNN_ReduceOp : GNN_UnfusedOp<"reduce"> {
  let summary = "Combine the values of the edges that meet at each node";
  let description = [{
    ```mlir
    %y = gnn.reduce max dst %g, %messages : !gnn.graph<i32>, tensor<?x8xf32> -> tensor<?x8xf32>
    ```
    A node without edges gets 0. NaN propagates. Under `max` and `min` the lowest CSC position wins
    a tie, and `winners`, if asked for, holds the winning edge's id (-1 without edges). With
    `sharing`, tied edges share the gradient equally, and `winners` holds how many they are. A sum of
    integers wraps round.

    (C1) `axis` counts the edges in `input`, and the nodes at `end` in the result. (C2) The other
    axes and the compute type are kept. (C3) Only `max` and `min` share or have winners, which have
    the result's shape and the graph's index type. (C4) A `mean` is of floats.
  }];
  let arguments = (ins GNN_Reducer:$reducer, GNN_End:$end, GNN_GraphType:$graph,
                       GNN_NumberTensor:$input, GNN_Axis:$axis, UnitAttr:$sharing);
  let results = (outs GNN_NumberTensor:$result, Optional<GNN_IndexTensor>:$winners);
  let assemblyFormat = [{
    $reducer (`sharing` $sharing^)? $end $graph `,` $input (`axis` $axis^)? attr-dict
    `:` qualified(type($graph)) `,` type($input) `->` type($result) (`,` type($winners)^)?
  }];
}

def GNN_EdgeSoftmaxOp : GNN_UnfusedOp<"edge_softmax"> {
  let summary = "Normalise the exponentials of the edges that meet at each node";
  let description = [{
    ```mlir
    %alpha = gnn.edge_softmax dst %g, %scores : !gnn.graph<i32>, tensor<?x4xf32> -> tensor<?x4xf32>
    ```
    A score of minus infinity gives 0, even if its node has no other.

    (C1) `axis` counts the edges. (C2) The shape and the element type are kept.
  }];
  let arguments = (ins GNN_End:$end, GNN_GraphType:$graph, GNN_FloatTensor:$input, GNN_Axis:$axis);
  let results = (outs GNN_FloatTensor:$result);
  let assemblyFormat = [{
    $end $graph `,` $input (`axis` $axis^)? attr-dict
    `:` qualified(type($graph)) `,` type($input) `->` type($result)
  }];
}

def GNN_DegreeOp : GNN_UnfusedOp<"degree"> {
  let summary = "Count the edges that meet at each node";
  let description = [{ (C1) The result has one index for each node at `end`. }];
  let arguments = (ins GNN_End:$end, GNN_GraphType:$graph);
  let results = (outs GNN_IndexTensor:$result);
  let assemblyFormat = "$end $graph attr-dict `:` qualified(type($graph)) `->` type($result)";
}

//===------------------------------------------------------------------------------------------===//
// Dense ops
//===------------------------------------------------------------------------------------------===//

def GNN_IotaOp : GNN_UnfusedOp<"iota"> {
  let summary = "Count from 0";
  let description = [{
    `gnn.iota : tensor<?xi64, ["e"]>`. (C1) The result is a vector of indices. A dynamic size needs
    a name, or a use that gives it one.
  }];
  let results = (outs GNN_IndexTensor:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def GNN_MapOp : GNN_UnfusedOp<"map", [IsolatedFromAbove, SingleBlock]> {
  let summary = "Apply a scalar function to each element";
  let description = [{
    ```mlir
    %y = gnn.map %x, %bias : (tensor<?x8xf32>, tensor<8xf32>) -> tensor<?x8xf32> {
    ^bb0(%a: f32, %b: f32):
      %sum = arith.addf %a, %b : f32
      gnn.yield %sum : f32
    }
    ```
    (C1) Each input broadcasts to the result as in NumPy; a dynamic axis never stretches. (C2) The
    body takes and yields compute types. (C3) It holds only the scalar ops that the dialect lists.
  }];
  let arguments = (ins Variadic<GNN_Tensor>:$inputs);
  let results = (outs GNN_Tensor:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$inputs attr-dict `:` functional-type($inputs, $result) $region";
  let hasRegionVerifier = 1;
  let hasCanonicalizeMethod = 1;
}

def GNN_BroadcastOp : GNN_UnfusedOp<"broadcast"> {
  let summary = "Insert, stretch and reorder axes";
  let description = [{
    Axis `i` of the input becomes axis `axes[i]` of the result, so `[1, 0]` transposes a matrix.

    (C1) `axes` names a different result axis for each input axis. (C2) Each input axis has size 1
    or the size of its result axis, and the element type is kept.
  }];
  let arguments = (ins GNN_Tensor:$input, DenseI64ArrayAttr:$axes);
  let results = (outs GNN_Tensor:$result);
  let assemblyFormat = "$input `axes` $axes attr-dict `:` type($input) `->` type($result)";
  let hasFolder = 1;
}

def GNN_ReshapeOp : GNN_UnfusedOp<"reshape"> {
  let summary = "Regroup static axes, keeping the elements' row-major order";
  let description = [{
    `gnn.reshape %x : tensor<?x128xf32> -> tensor<?x4x32xf32>`.

    (C1) The dynamic axes are kept, and the static ones before, between and after them hold as many
    elements as they did. (C2) The element type is kept.
  }];
  let arguments = (ins GNN_Tensor:$input);
  let results = (outs GNN_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
  let hasFolder = 1;
}

def GNN_RegroupOp : GNN_UnfusedOp<"regroup"> {
  let summary = "Merge or split dynamic axes, keeping the elements' row-major order";
  let description = [{
    `gnn.regroup %x : tensor<?x8xf32, ["m"]> -> tensor<?x256x8xf32, ["b"]>`. Unlike `gnn.reshape`, it
    is never fused: its input is stored, and the result is that memory. The program promises that both
    have equally many elements. If the result has more, the call may fail, and those are unspecified.

    (C1) Static shapes have equally many elements. (C2) The element type is kept.
  }];
  let arguments = (ins GNN_Tensor:$input);
  let results = (outs GNN_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
  let hasFolder = 1;
}

def GNN_CollapseOp : GNN_UnfusedOp<"collapse"> {
  let summary = "Take the sum, maximum or minimum over axes, in a fixed order";
  let description = [{
    `gnn.collapse sum %x axes [1] : tensor<?x8xf32> -> tensor<?xf32>`. No elements give 0, NaN
    propagates, tied elements share the gradient equally, and a sum of integers wraps round.

    (C1) `axes` increase. (C2) The result has the other axes and the same compute type. (C3) The
    reducer is not `mean`.
  }];
  let arguments = (ins GNN_Reducer:$reducer, GNN_NumberTensor:$input, DenseI64ArrayAttr:$axes);
  let results = (outs GNN_NumberTensor:$result);
  let assemblyFormat = "$reducer $input `axes` $axes attr-dict `:` type($input) `->` type($result)";
  let hasFolder = 1;
}

def GNN_ResizeOp : GNN_UnfusedOp<"resize"> {
  let summary = "Cut one axis short, or extend it with zeros";
  let description = [{
    `gnn.resize %x axis 0 : tensor<?x8xf32, ["n"]> -> tensor<?x8xf32, ["m"]>`. Either size may be
    static or dynamic. `shortens` promises that the result is no longer than the input; if it is,
    the call may fail, and any further rows are unspecified.

    (C1) `axis` is an axis of the input. (C2) The other axes and the element type are kept.
  }];
  let arguments = (ins GNN_Tensor:$input, GNN_Position:$axis, UnitAttr:$shortens);
  let results = (outs GNN_Tensor:$result);
  let assemblyFormat = [{
    $input `axis` $axis (`shortens` $shortens^)? attr-dict `:` type($input) `->` type($result)
  }];
  let hasFolder = 1;
}

def GNN_SliceOp : GNN_UnfusedOp<"slice"> {
  let summary = "Keep a run of one static axis";
  let description = [{
    (C1) `axis` is static, and the run that begins at `start` lies inside it. (C2) The other axes
    and the element type are kept.
  }];
  let arguments = (ins GNN_Tensor:$input, GNN_Position:$axis, GNN_Position:$start);
  let results = (outs GNN_Tensor:$result);
  let assemblyFormat = [{
    $input `axis` $axis `from` $start attr-dict `:` type($input) `->` type($result)
  }];
  let hasFolder = 1;
}

def GNN_ConcatOp : GNN_UnfusedOp<"concat"> {
  let summary = "Join tensors along one static axis";
  let description = [{
    (C1) `axis` is static, and the inputs' sizes along it add up to the result's. (C2) The other
    axes and the element type are the same throughout.
  }];
  let arguments = (ins Variadic<GNN_Tensor>:$inputs, GNN_Position:$axis);
  let results = (outs GNN_Tensor:$result);
  let assemblyFormat = "$inputs `axis` $axis attr-dict `:` functional-type($inputs, $result)";
  let hasFolder = 1;
}

def GNN_LinearOp : GNN_UnfusedOp<"linear"> {
  let summary = "Multiply the last axis by a matrix";
  let description = [{
    `result[..., m]` is the sum over `k` of `input[..., k] * weight[k, m]`, or of
    `input[..., k] * weight[m, k]` if `transposed`.

    In a `gnn.block` the product may be *grouped*: `weight` then has a further, first axis, and so a
    matrix for each position along the input's last axis but one.

    (C1) `weight` is a static matrix, unless the product is grouped. (C2) The leading axes are kept,
    and all element types agree.
  }];
  let arguments = (ins GNN_NumberTensor:$input, GNN_NumberTensor:$weight, UnitAttr:$transposed);
  let results = (outs GNN_NumberTensor:$result);
  let assemblyFormat = [{
    $input `,` $weight (`transposed` $transposed^)? attr-dict
    `:` type($input) `,` type($weight) `->` type($result)
  }];
  let hasCanonicalizeMethod = 1;
}

def GNN_OuterSumOp : GNN_UnfusedOp<"outer_sum"> {
  let summary = "Sum the outer products of matching rows";
  let description = [{
    `result[k, m]` is the sum over the leading axes of `lhs[..., k] * rhs[..., m]`: the gradient of
    `gnn.linear` with respect to its weight. A grouped one, which only a `gnn.block` may hold, keeps
    the last of the leading axes.

    (C1) The result is a static matrix, unless the product is grouped. (C2) The leading axes match,
    and all element types agree.
  }];
  let arguments = (ins GNN_NumberTensor:$lhs, GNN_NumberTensor:$rhs);
  let results = (outs GNN_NumberTensor:$result);
  let assemblyFormat = "$lhs `,` $rhs attr-dict `:` type($lhs) `,` type($rhs) `->` type($result)";
}

//===------------------------------------------------------------------------------------------===//
// Recurrence
//===------------------------------------------------------------------------------------------===//

def GNN_ScanOp : GNN_UnfusedOp<"scan", [AttrSizedOperandSegments, IsolatedFromAbove, SingleBlock]> {
  let summary = "Repeat a step over time";
  let description = [{
    ```mlir
    %last, %sums = gnn.scan length "t" carries(%zero) slices(%xs) invariants()
        : (tensor<8xf32>, tensor<?x8xf32, ["t"]>) -> (tensor<8xf32>, tensor<?x8xf32, ["t"]>) {
    ^bb0(%total: tensor<8xf32>, %x: tensor<8xf32>):
      %next = gnn.map %total, %x ...
      gnn.yield %next, %next : tensor<8xf32>, tensor<8xf32>
    }
    ```
    The body is like a program's. It takes the carries, one entry of each slice, and the invariants,
    which may be graphs. It yields the next carries, and then values that are stacked along a new
    axis 0. With `reverse` the last entry goes first. No steps give the initial carries.

    `checkpoints` asks that a gradient keep only so many states. `--gnn-checkpoint-scans` then nests
    the scan in one with `runs "r"`, which has a round for each checkpoint. Such a round takes and
    yields a run of at most `ceil(length / checkpoints)` entries, along an axis 0 of size "r". What
    it yields without that axis is stacked for each checkpoint, and may be sliced so.

    A slice may be a sequence of snapshots, of which the body takes one graph. Tensors whose axis 0
    counts the edges of all those snapshots are packed: they are sliced and stacked along that axis,
    by each snapshot's edges.

    (C1) `length` and `checkpoints` are names of sizes, or numbers. (C2) All dynamic axes of operands
    and results are named. (C3) The body's arguments match the operands. (C4) What it yields matches
    the carries and the results, of which there is at least one. (C5) Scans nest at most 8 deep.
    (C6) Sequences of snapshots that share one count of edges share the other, and must then have
    equally many edges at each step. Their scan has no checkpoints.
  }];
  let arguments = (ins Variadic<GNN_Tensor>:$carries,
                       Variadic<AnyTypeOf<[GNN_Tensor, GNN_GraphType]>>:$slices,
                       Variadic<AnyTypeOf<[GNN_Tensor, GNN_GraphType]>>:$invariants,
                       AnyAttr:$length, UnitAttr:$reverse, OptionalAttr<AnyAttr>:$checkpoints,
                       OptionalAttr<StrAttr>:$run);
  let results = (outs Variadic<GNN_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    (`reverse` $reverse^)? `length` $length (`checkpoints` $checkpoints^)? (`runs` $run^)?
    `carries` `(` $carries `)` `slices` `(` $slices `)` `invariants` `(` $invariants `)` attr-dict
    `:` functional-type(operands, results) $region
  }];
  // Gives a body that has the carries, and no terminator yet.
  let builders = [OpBuilder<(ins "ValueRange":$carries, "Attribute":$length, "bool":$reverse)>];
  let extraClassDeclaration = [{
    /// The body's arguments, and the operand that each comes from.
    Block::BlockArgListType getCurrent() {
      return getBody()->getArguments().take_front(getCarries().size());
    }
    Block::BlockArgListType getSliceArguments() {
      return getBody()->getArguments().slice(getCarries().size(), getSlices().size());
    }
    Block::BlockArgListType getInvariantArguments() {
      return getBody()->getArguments().take_back(getInvariants().size());
    }
    bool isCarry(BlockArgument argument) { return argument.getArgNumber() < getCarries().size(); }
    bool isInvariant(BlockArgument argument) {
      return argument.getArgNumber() >= getCarries().size() + getSlices().size();
    }
    bool isSlice(BlockArgument argument) { return !isCarry(argument) && !isInvariant(argument); }
    Value getOuter(BlockArgument argument) { return getOperand(argument.getArgNumber()); }

    /// What the body yields, and the results that hold the stacked values.
    OperandRange getYielded() { return getBody()->back().getOperands(); }
    OperandRange getNext() { return getYielded().take_front(getCarries().size()); }
    OperandRange getStacked() { return getYielded().drop_front(getCarries().size()); }
    ResultRange getStacks() { return getResults().drop_front(getCarries().size()); }

    /// How often the body runs.
    Extent getRounds();
    /// The slices that are sequences of snapshots.
    SmallVector<Value> getSnapshots();
    /// The one of them whose edges axis 0 of `whole` counts, or null if `whole` is not packed.
    Value getPacking(Type whole);
    /// The sizes that differ from round to round.
    SmallVector<Extent> getVaryingSizes();
    /// Null if `whole` cannot be sliced.
    Type getSliceType(Type whole);
    RankedTensorType getStackType(Type part);

    BlockArgument addSlice(Value whole);
    BlockArgument addInvariant(Value value);
    void dropUnusedInputs();
    /// Moves the body into a new op before this one, which has a result for all that it now yields.
    ScanOp withYieldedResults(OpBuilder &b);
  }];
  let hasRegionVerifier = 1;
  let hasCanonicalizer = 1;
}

//===------------------------------------------------------------------------------------------===//
// Differentiation
//===------------------------------------------------------------------------------------------===//

def GNN_StopGradientOp : GNN_UnfusedOp<"stop_gradient"> {
  let summary = "The input, as a constant to every derivative";
  let description = [{ (C1) The shape and the element type are kept. }];
  let arguments = (ins GNN_FloatTensor:$input);
  let results = (outs GNN_FloatTensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
}

def GNN_VariableOp : GNN_UnfusedOp<"variable"> {
  let summary = "The input, as something that `gnn.gradient` can vary";
  let description = [{
    No pass looks through it until gradients are expanded. `id` keeps two variables of one input
    apart. (C1) The shape and the element type are kept.
  }];
  let arguments = (ins I64Attr:$id, GNN_FloatTensor:$input);
  let results = (outs GNN_FloatTensor:$result);
  let assemblyFormat = "$id `,` $input attr-dict `:` type($input) `->` type($result)";
}

def GNN_GradientOp : GNN_UnfusedOp<"gradient", [AttrSizedOperandSegments]> {
  let summary = "A vector-Jacobian product inside a program";
  let description = [{
    ```mlir
    %dx = gnn.gradient of(%y) seeds(%dy) wrt(%x) : (tensor<f32>, tensor<f32>, tensor<8xf32>)
        -> tensor<8xf32>
    ```
    Each result is the gradient, with respect to one of `variables`, of the sum of all `outputs`
    weighted by their `seeds`. Results may be differentiated again, to any order.

    (C1) Each output has a seed of its shape and element type, and each variable such a result.
    (C2) A variable is an argument of the program, or a `gnn.variable`.
  }];
  let arguments = (ins Variadic<GNN_FloatTensor>:$outputs, Variadic<GNN_FloatTensor>:$seeds,
                       Variadic<GNN_FloatTensor>:$variables);
  let results = (outs Variadic<GNN_FloatTensor>:$gradients);
  let assemblyFormat = [{
    `of` `(` $outputs `)` `seeds` `(` $seeds `)` `wrt` `(` $variables `)` attr-dict
    `:` functional-type(operands, results)
  }];
}

def GNN_CheckpointInputOp : GNN_UnfusedOp<"checkpoint_input"> {
  let summary = "The input, as the block that ends at `gnn.checkpoint` of the same `id` reads it";
  let description = [{ (C1) The shape and the element type are kept. }];
  let arguments = (ins I64Attr:$id, GNN_FloatTensor:$input);
  let results = (outs GNN_FloatTensor:$result);
  let assemblyFormat = "$id `,` $input attr-dict `:` type($input) `->` type($result)";
}

def GNN_CheckpointOp : GNN_UnfusedOp<"checkpoint"> {
  let summary = "The inputs, as the results of a block that a gradient computes again";
  let description = [{
    ```mlir
    %in = gnn.checkpoint_input 0, %x : tensor<?x8xf32> -> tensor<?x8xf32>
    %out = gnn.linear %in, %w : tensor<?x8xf32>, tensor<8x8xf32> -> tensor<?x8xf32>
    %y = gnn.checkpoint 0 (%out) : (tensor<?x8xf32>) -> tensor<?x8xf32>
    ```
    The block is the ops that lead here from a `gnn.checkpoint_input` of the same `id`. A gradient
    keeps none of their values. No rewrite moves work across either op, so what the rewrites make of
    a block is still between them.

    (C1) Each input has a result of its shape and element type.
  }];
  let arguments = (ins I64Attr:$id, Variadic<GNN_FloatTensor>:$inputs);
  let results = (outs Variadic<GNN_FloatTensor>:$results);
  let assemblyFormat = "$id ` ` `(` $inputs `)` attr-dict `:` functional-type($inputs, $results)";
  let hasCanonicalizeMethod = 1;
}

def GNN_EnterCheckpointOp : Op<GNN_Dialect, "enter_checkpoint"> {
  let summary = "Begin a block that a gradient computes again";
  let description = [{
    The block is the ops from here to the matching `gnn.leave_checkpoint` in the same body. Blocks may
    nest. `--gnn-bound-checkpoints` finds their inputs and results.
  }];
  let assemblyFormat = "attr-dict";
}

def GNN_LeaveCheckpointOp : Op<GNN_Dialect, "leave_checkpoint"> {
  let summary = "End the innermost block that `gnn.enter_checkpoint` began";
  let assemblyFormat = "attr-dict";
}

//===------------------------------------------------------------------------------------------===//
// Programs in stages
//===------------------------------------------------------------------------------------------===//

def GNN_ExchangeOp : GNN_UnfusedOp<"exchange"> {
  let summary = "Hand a tensor to the caller, who gives the result back";
  let description = [{
    ```mlir
    %wide = gnn.exchange extend %x axis 0 part 0 : tensor<?xf32, ["n"]> -> tensor<?xf32, ["w0"]>
    ```
    No kernel does this, so `--gnn-cut-at-exchanges` must cut the program here. `part` is the position
    of a partition among the program's arguments.

    | Kind | The result is |
    |---|---|
    | `extend` | the rows of a rank's own nodes, and then those of its boundary |
    | `fold` | the transpose of that: each own node's row, plus those that other ranks have for it |
    | `sum` | the sum of all ranks' inputs |
    | `stack` | all ranks' inputs, along a new first axis |
    | `keep` | the input, as a value that the caller's own derivatives pass through |

    (C1) The element type is kept, and so are the axes, but for the `axis` of `extend` and `fold` and the
    new one of `stack`.
  }];
  let arguments = (ins GNN_ExchangeKind:$kind, GNN_Tensor:$input, GNN_Axis:$axis, GNN_Axis:$part);
  let results = (outs GNN_Tensor:$result);
  let assemblyFormat = [{
    $kind $input (`axis` $axis^)? (`part` $part^)? attr-dict `:` type($input) `->` type($result)
  }];
}

//===------------------------------------------------------------------------------------------===//
// Scalar ops that arith and math lack
//===------------------------------------------------------------------------------------------===//

class GNN_ScalarOp<string mnemonic> : GNN_Op<mnemonic, [SameOperandsAndResultType]> {
  let arguments = (ins GNN_Float:$operand);
  let results = (outs GNN_Float:$result);
  let assemblyFormat = "$operand attr-dict `:` type($result)";
}

def GNN_LogisticOp : GNN_ScalarOp<"logistic"> {
  let summary = "`1 / (1 + exp(-x))`, whose derivative is finite everywhere";
}

def GNN_SoftplusOp : GNN_ScalarOp<"softplus"> {
  let summary = "`log(1 + exp(x))`, without overflow";
}

def GNN_SingularOp : GNN_ScalarOp<"singular"> {
  let summary = "0, whose derivatives are 0 below `order` and NaN from there on";
  let description = [{
    It marks a point where a formula has no derivative of that order, as a norm has no second one at
    0. A cotangent of 0 stays 0. `--gnn-resolve-singularities` removes it.
  }];
  let arguments = (ins GNN_Float:$operand, ConfinedAttr<I64Attr, [IntPositive]>:$order);
  let assemblyFormat = "$operand `order` $order attr-dict `:` type($result)";
}

def GNN_InfluenceOp : GNN_ScalarOp<"influence"> {
  let summary = "0, whose operand learns from a gradient where it can affect the outputs";
  let description = [{
    If the operand is an input of the `gnn.map`, its cotangent is 0 where a mask hides the result
    from the outputs, and positive elsewhere, even where their derivative happens to be 0. So a
    `gnn.singular` behind it gives NaN wherever it could matter. `--gnn-resolve-singularities`
    removes it.
  }];
}

def GNN_ExternOp : GNN_Op<"extern"> {
  let summary = "Call a device function that is written in CUDA C++";
  let description = [{
    ```mlir
    %y = gnn.extern "cube"(%x) from "__device__ float cube(float x) { return x * x * x; }"
        : (f32) -> f32
    ```
    The function must be pure. It is linked into each kernel that calls it, and inlined there, so
    only a GPU runs it. In a search, an operand may be one of the inputs, and is passed as a pointer.
    Outside a search's body it may take `gnn.query`, `gnn.row` and whole tensors, and give a tensor without axes.

    `partials` names the function's derivative by each operand, in the same source, or is "" for one
    that it lacks. Such a derivative is `missing`, which is an error if a kernel needs it.

    (C1) The names are identifiers. (C2) The result and the scalar operands have compute types.
  }];
  let arguments = (ins StrAttr:$callee, Variadic<AnyTypeOf<[GNN_Float, I1, I32, I64, GNN_Tensor]>>:$inputs,
                       StrAttr:$source, OptionalAttr<StrArrayAttr>:$partials, UnitAttr:$missing);
  let results = (outs AnyTypeOf<[GNN_Float, I1, I32, I64, GNN_Tensor]>:$result);
  let assemblyFormat = [{
    $callee `(` $inputs `)` `from` $source (`partials` $partials^)? attr-dict
    `:` functional-type($inputs, $result)
  }];
  let hasVerifier = 1;
}

//===------------------------------------------------------------------------------------------===//
// Fused kernels
//===------------------------------------------------------------------------------------------===//

def GNN_AggregateOp
    : GNN_Op<"aggregate", [AttrSizedOperandSegments, IsolatedFromAbove, SingleBlock]> {
  let summary = "One kernel: a walk of a graph's edges, or of a tensor's rows";
  let description = [{
    The body is a scalar function of one point of `space`, whose first axis is the one walked. With
    a graph, that axis counts edges, and those that share their `end` are walked together. The body
    gets one element of each input, chosen by `reads`, and yields one of each result, placed by
    `writes`.

    ```mlir
    %y = gnn.aggregate by dst %g : !gnn.graph<i32, ["n", "n", "e"]> space ["e", 8]
        reads [#gnn.at<src, (d0, d1) -> (d0, d1)>] writes [#gnn.at<dst, (d0, d1) -> (d0, d1)>]
        ins(%x) : (tensor<?x8xf32, ["n"]>) -> tensor<?x8xf32, ["n"]> {
    ^bb0(%message: f32):
      %total = gnn.accumulate sum %message : f32
      gnn.yield %total : f32
    }
    ```

    (C1) After its first axis, `space` lists named sizes and then static ones. (C2) Every read is in
    bounds, and every write covers its result once. (C3) The body takes and yields compute types,
    and holds only scalar ops and the three ops below. (C4) One walk is enough: nothing that varies
    along the walk depends on an accumulated value. (C5) A yielded value varies only along the axes
    that its result has. (C6) The sets of axes that `gnn.across` and `gnn.product` combine are equal
    or disjoint, and no value varies along two of them. Beside a product, only its matrix varies along
    two static axes. (C7) What a walk of a graph writes at `all` is a *total* over all edges. It is a
    plain sum that nothing else uses, in a kernel without products and outside scans.
  }];
  let arguments = (ins Optional<GNN_GraphType>:$graph, Variadic<GNN_Tensor>:$inputs,
                       OptionalAttr<GNN_End>:$end, ArrayAttr:$space,
                       GNN_AccessArrayAttr:$reads, GNN_AccessArrayAttr:$writes,
                       OptionalAttr<GNN_ScheduleAttr>:$schedule);
  let results = (outs Variadic<GNN_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    (`by` $end^ $graph `:` qualified(type($graph)))? `space` $space `reads` $reads `writes` $writes
    (`schedule` $schedule^)? `ins` `(` $inputs `)` attr-dict
    `:` functional-type($inputs, $results) $region
  }];
  let extraClassDeclaration = [{
    Shape getSpaceShape();
    AccessAttr getRead(unsigned input) { return ::llvm::cast<AccessAttr>(getReads()[input]); }
    AccessAttr getWrite(unsigned result) { return ::llvm::cast<AccessAttr>(getWrites()[result]); }
    ::mlir::OperandRange getYielded() { return getBody()->back().getOperands(); }
    /// The place that stays the same during one walk: `end`, or `all` without a graph.
    Place getFixedPlace();
    /// Whether each walk ends in a result, so that the order and grouping of edges matter.
    bool writesFixedPlace();
    bool readsNeighbours();
    bool readsEdgeIds();
  }];
  let hasVerifier = 1;
  let hasRegionVerifier = 1;
}

def GNN_AccumulateOp : GNN_Op<"accumulate", [HasParent<"AggregateOp">,
                                             AllTypesMatch<["value", "result"]>]> {
  let summary = "Combine a value over the walk";
  let description = [{
    As `gnn.reduce`. In `gnn.accumulate sum %v under %peak`, `%peak` is the maximum of some score
    `s`, and each `v` is weighted by `exp(s - peak)`, or by 0 where `s` is minus infinity. The sum is
    rescaled whenever the maximum grows, so one walk finds both: this is the online softmax.

    (C1) The reducer is not `mean`. (C2) Only `max` and `min` over a graph have a winner, which has
    the graph's index type. (C3) Only a sum is under a peak, which is a maximum of its type.
  }];
  let arguments = (ins GNN_Reducer:$reducer, GNN_Number:$value, Optional<GNN_Float>:$peak,
                       UnitAttr:$sharing);
  let results = (outs GNN_Number:$result, Optional<AnyTypeOf<[I32, I64]>>:$winner);
  let assemblyFormat = [{
    $reducer (`sharing` $sharing^)? $value (`under` $peak^ `:` type($peak))? attr-dict
    `:` type($value) (`,` type($winner)^)?
  }];
  let hasVerifier = 1;
}

def GNN_AcrossOp : GNN_Op<"across", [HasParent<"AggregateOp">,
                                     AllTypesMatch<["value", "result"]>]> {
  let summary = "Combine a value over static axes of the space";
  let description = [{
    (C1) `axes` increase, are static, and hold 1 to 4,096 elements. (C2) The reducer is not `mean`.
  }];
  let arguments = (ins GNN_Reducer:$reducer, GNN_Number:$value, DenseI64ArrayAttr:$axes);
  let results = (outs GNN_Number:$result);
  let assemblyFormat = "$reducer $value `axes` $axes attr-dict `:` type($value)";
  let hasVerifier = 1;
}

def GNN_ProductOp : GNN_Op<"product", [HasParent<"AggregateOp">]> {
  let summary = "Multiply each edge's row by a matrix, on tensor cores";
  let description = [{
    The sum over `axis` of `row * matrix`, with both factors rounded to TF32.

    (C1) `axis` is static and holds 1 to 4,096 elements. (C2) The kernel walks a graph. `matrix` is an
    input at `all` that varies along `axis` and one other static axis, and has no other use.
  }];
  let arguments = (ins F32:$row, F32:$matrix, GNN_Position:$axis);
  let results = (outs F32:$result);
  let assemblyFormat = "$row `,` $matrix `axis` $axis attr-dict";
  let hasVerifier = 1;
}

def GNN_BlockOp : GNN_Op<"block", [IsolatedFromAbove, SingleBlock]> {
  let summary = "One GPU kernel: matrix products on rows, with the work before and after them";
  let description = [{
    The body is a small program of unfused ops. Each row of its results depends only on that row of
    its inputs, so a thread block takes 128 rows at a time through all of it, on tensor cores.
    The other results are sums over all rows, or reductions over each destination's edges. They are
    combined in a fixed order.

    ```mlir
    %y = gnn.block rows "e" ins(%g, %x, %w)
        : (!gnn.graph<i32, ["n", "n", "e"]>, tensor<?x8xbf16, ["n"]>, tensor<8x8xbf16>)
        -> tensor<?x8xbf16, ["e"]> {
    ^bb0(%graph: ..., %table: ..., %weight: ...):
      %rows = gnn.gather src %graph, %table ...
      %product = gnn.linear %rows, %weight ...
      gnn.yield %product : tensor<?x8xbf16, ["e"]>
    }
    ```

    `f32` factors are rounded to TF32. With `split`, each is the sum of two TF32 numbers instead, and
    products are as accurate as in `f32`.

    Grouped products have a matrix for each head, if the rows have the shape `[rows, heads, columns]`.
    Otherwise each row's matrix is gathered by a lookup, and an outer product is summed by that lookup.

    (C1) The body takes the inputs and yields the results. (C2) It has at least one `gnn.linear` or
    `gnn.outer_sum`. All of those are grouped alike, and have one element type: `f16`, `bf16` or
    `f32`. (C3) Its other ops are gathers and slices of inputs, and maps, sums and views that keep
    rows apart. Its slices and concatenations of computed values begin at multiples of 64 bytes of
    that element type. (C4) What combines several rows is only yielded. (C5) Reductions by destination
    share one graph. They take rows of the products' element type, and have no winners.
  }];
  let arguments = (ins Variadic<AnyTypeOf<[GNN_Tensor, GNN_GraphType]>>:$inputs, StrAttr:$rows,
                       UnitAttr:$split);
  let results = (outs Variadic<GNN_Tensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    (`split` $split^)? `rows` $rows `ins` `(` $inputs `)` attr-dict
    `:` functional-type($inputs, $results) $region
  }];
  let extraClassDeclaration = [{
    ::mlir::OperandRange getYielded() { return getBody()->back().getOperands(); }
  }];
  let hasRegionVerifier = 1;
}

def GNN_YieldOp
    : GNN_Op<"yield", [Terminator,
                       ParentOneOf<["MapOp", "AggregateOp", "BlockOp", "ScanOp", "SearchOp"]>]> {
  let summary = "End a body";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

#endif
