#ifndef GNNC_DIALECT_GPUGRAPH_IR_GPUGRAPHOPS_TD
#define GNNC_DIALECT_GPUGRAPH_IR_GPUGRAPHOPS_TD

include "gnnc/Dialect/GPUGraph/IR/GPUGraphBase.td"
include "gnnc/Dialect/GPUGraph/IR/GPUGraphInterfaces.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class GPUGraph_Op<string mnemonic, list<Trait> traits = []>
    : Op<GPUGraph_Dialect, mnemonic, traits>;

//--- Rules and buffers ---

def GPUGraph_SizeOp : GPUGraph_Op<"size", [Pure]> {
  let summary = "A named size, which the caller gives";
  let description = [{ It is never negative. Ports name their dynamic axes by the same names. }];
  let arguments = (ins StrAttr:$name);
  let results = (outs I64:$result);
  let assemblyFormat = "$name attr-dict";
}

def GPUGraph_ClusterBlocksOp : GPUGraph_Op<"cluster_blocks", [Pure]> {
  let summary = "The blocks of the largest cluster that the call can launch";
  let description = [{
    A slice of a GPU, such as a green context, may have smaller clusters than its architecture. The
    workspace is sized without a device, so no buffer's size may depend on this.
  }];
  let results = (outs I64:$result);
  let assemblyFormat = "attr-dict";
}

def GPUGraph_MultiprocessorsOp : GPUGraph_Op<"multiprocessors", [Pure]> {
  let summary = "The multiprocessors that the call can use";
  let description = [{ It is at least 1. No buffer's size may depend on it. }];
  let results = (outs I64:$result);
  let assemblyFormat = "attr-dict";
}

def GPUGraph_StrideOp : GPUGraph_Op<"stride", [Pure]> {
  let summary = "The stride, in elements, of one axis of a strided port";
  let description = [{ (C1) `port` is an input port, and has that axis. }];
  let arguments = (ins GPUGraph_BufferType:$port, I64Attr:$axis);
  let results = (outs I64:$result);
  let assemblyFormat = "$port `[` $axis `]` attr-dict";
  let hasVerifier = 1;
}

def GPUGraph_EntryOp : GPUGraph_Op<"entry", [Pure]> {
  let summary = "One number of a table that the caller gives";
  let description = [{
    The call fails unless the table has that entry, and it is from `least` to `most`.

    (C1) `table` is a port whose part is `table`. (C2) The op stands in a loop, since the workspace
    is sized without the table.
  }];
  let arguments = (ins GPUGraph_BufferType:$table, I64:$position, I64:$least, I64:$most);
  let results = (outs I64:$result);
  let assemblyFormat = "$table `[` $position `]` `from` $least `to` $most attr-dict";
  let hasVerifier = 1;
}

def GPUGraph_AllocOp : GPUGraph_Op<"alloc"> {
  let summary = "A temporary, which `--gpugraph-plan-arena` places in the arena";
  let description = [{
    It is aligned to 256 bytes, and its contents are undefined until they are written. One in a loop
    lasts for one round. The workspace is sized before a call, so `bytes` cannot depend on a round,
    a stride or a table.
  }];
  let arguments = (ins I64:$bytes);
  let results = (outs Res<GPUGraph_BufferType, "", [MemAlloc]>:$result);
  let assemblyFormat = "$bytes attr-dict";
}

def GPUGraph_ArenaOp : GPUGraph_Op<"arena"> {
  let summary = "The workspace that the caller lends for one call";
  let description = [{ (C1) It stands directly in a function, which has no other. }];
  let arguments = (ins I64:$bytes);
  let results = (outs Res<GPUGraph_BufferType, "", [MemAlloc]>:$result);
  let assemblyFormat = "$bytes attr-dict";
  let hasVerifier = 1;
}

def GPUGraph_ViewOp : GPUGraph_Op<"view", [Pure]> {
  let summary = "A range of another buffer, in bytes";
  let description = [{
    It must lie within `source`. A call that would reach outside fails instead.

    `columns [begin, end, pitch]` promises that its users touch only the bytes from `begin` up to
    `end` of each `pitch` bytes. Steps that fill different columns of a matrix can then overlap.

    (C1) Views nest at most 16 deep, not counting one of the arena. (C2) 0 <= begin <= end <= pitch.
  }];
  let arguments = (ins GPUGraph_BufferType:$source, I64:$offset, I64:$bytes,
                       OptionalAttr<DenseI64ArrayAttr>:$columns);
  let results = (outs GPUGraph_BufferType:$result);
  let assemblyFormat = "$source `[` $offset `for` $bytes `]` (`columns` $columns^)? attr-dict";
  let hasVerifier = 1;
}

//--- Steps ---

class GPUGraph_Step<string mnemonic, dag operands, list<Trait> traits = []>
    : GPUGraph_Op<mnemonic, !listconcat([GPUGraph_StepOpInterface], traits)> {
  let arguments = !con(operands, (ins Variadic<GPUGraph_TokenType>:$after));
  let results = (outs GPUGraph_TokenType:$token);
  string edges = " (`after` `(` $after^ `)`)? attr-dict ";
}

// A step that passes `reads`, `writes` and `scalars`, in that order, to what it runs.
class GPUGraph_Invocation<string mnemonic, dag callee, string calleeFormat, list<Trait> traits = []>
    : GPUGraph_Step<mnemonic,
                    !con(callee, (ins Variadic<GPUGraph_BufferType>:$reads,
                                      Variadic<GPUGraph_BufferType>:$writes,
                                      Variadic<AnyTypeOf<[I64, F64]>>:$scalars,
                                      OptionalAttr<StrAttr>:$summary)),
                    !listconcat([AttrSizedOperandSegments], traits)> {
  let assemblyFormat = calleeFormat # [{
    `reads` `(` $reads `)` `writes` `(` $writes `)`
    (`scalars` `(` $scalars^ `:` type($scalars) `)`)?
  }] # edges;
  let extraClassDeclaration = [{
    ValueRange getReadBuffers() { return getReads(); }
    ValueRange getWrittenBuffers() { return getWrites(); }
    OperandRange getArguments() {
      size_t count = getReads().size() + getWrites().size() + getScalars().size();
      return getOperands().drop_back(getAfter().size()).take_back(count);
    }
  }];
}

def GPUGraph_LaunchOp : GPUGraph_Invocation<"launch",
    (ins SymbolRefAttr:$kernel, I64:$blocks, OptionalAttr<I32Attr>:$threads),
    "$kernel `blocks` $blocks (`threads` $threads^)?",
    [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Run a kernel";
  let description = [{
    A GPU kernel has `threads` in each block. A host kernel has none, and is called once for each
    block, on any thread. Zero blocks run nothing. `summary` says, for people, what the kernel does.

    (C1) `threads` is a multiple of 32, from 32 to 1024.
    (C2) `kernel` is an `llvm.func` that returns nothing.
    (C3) Its parameters are a pointer for each of `reads` and `writes`, then the `scalars`, and for
         a host kernel then the block's number, an `i64`.
  }];
  let builders = [OpBuilder<(ins "SymbolRefAttr":$kernel, "Value":$blocks, "IntegerAttr":$threads,
                                 "ValueRange":$reads, "ValueRange":$writes, "ValueRange":$scalars,
                                 "StringAttr":$summary), [{
    build($_builder, $_state, kernel, blocks, threads, reads, writes, scalars, summary, {});
  }]>];
  let hasVerifier = 1;
}

def GPUGraph_MatmulOp : GPUGraph_Step<"matmul",
    (ins GPUGraph_BufferType:$lhs, GPUGraph_BufferType:$rhs, Optional<GPUGraph_BufferType>:$addend,
         Optional<GPUGraph_BufferType>:$bias, GPUGraph_BufferType:$out, GPUGraph_BufferType:$scratch,
         I64:$rows, I64:$columns, I64:$depth, TypeAttrOf<AnyFloat>:$element, UnitAttr:$transpose_lhs,
         UnitAttr:$transpose_rhs), [AttrSizedOperandSegments]> {
  let summary = "A matrix product by cuBLASLt";
  let description = [{
    `out[rows, columns] = lhs[rows, depth] * rhs[depth, columns]` on contiguous row-major matrices,
    of which either factor may be stored transposed. `scratch` is the library's workspace.

    Before it rounds, the library may add a matrix `addend` and a row `bias`. Its activations are
    not offered, since some of its kernels turn NaN into 0 there.

    (C1) `element` is `f16`, `bf16`, `f32` or `f64`. (C2) There is no `bias` in `f64`.
  }];
  let assemblyFormat = [{
    $lhs (`transposed` $transpose_lhs^)? `,` $rhs (`transposed` $transpose_rhs^)?
    (`plus` $addend^)? (`bias` $bias^)? `into` $out
    `scratch` $scratch `sizes` `(` $rows `,` $columns `,` $depth `)`
  }] # edges # "`:` $element";
  let extraClassDeclaration = [{
    ValueRange getReadBuffers() { return getOperands().take_front(getODSOperandIndexAndLength(4).first); }
    ValueRange getWrittenBuffers() { return getOperands().slice(getReadBuffers().size(), 2); }
  }];
  let hasVerifier = 1;
}

def GPUGraph_CallOp : GPUGraph_Invocation<"call", (ins StrAttr:$routine), "$routine"> {
  let summary = "Run a library routine that the runtime knows by name";
  let description = [{
    The runtime checks the name and the number of operands when it loads the program.
  }];
  let builders = [OpBuilder<(ins "StringRef":$routine, "ValueRange":$reads, "ValueRange":$writes,
                                 "ValueRange":$scalars, "StringAttr":$summary), [{
    build($_builder, $_state, routine, reads, writes, scalars, summary, {});
  }]>];
}

def GPUGraph_CopyOp : GPUGraph_Step<"copy",
    (ins GPUGraph_BufferType:$source, GPUGraph_BufferType:$destination, I64:$bytes)> {
  let summary = "Copy the first `bytes` of one buffer to another, which they must not overlap";
  let assemblyFormat = "$source `to` $destination `bytes` $bytes" # edges;
  let builders = [OpBuilder<(ins "Value":$source, "Value":$destination, "Value":$bytes), [{
    build($_builder, $_state, source, destination, bytes, {});
  }]>];
  let extraClassDeclaration = [{
    ValueRange getReadBuffers() { return getOperands().slice(0, 1); }
    ValueRange getWrittenBuffers() { return getOperands().slice(1, 1); }
  }];
}

def GPUGraph_FillOp : GPUGraph_Step<"fill",
    (ins GPUGraph_BufferType:$destination, I64:$count, TypedAttrInterface:$value)> {
  let summary = "Set the first `count` elements of a buffer to one value";
  let description = [{
    The buffer must be aligned for its elements.

    (C1) `value` is an integer or a float of 8, 16 or 32 bits.
  }];
  let assemblyFormat = "$destination `count` $count" # edges # "`with` $value";
  let builders = [OpBuilder<(ins "Value":$destination, "Value":$count, "TypedAttr":$value), [{
    build($_builder, $_state, destination, count, value, {});
  }]>];
  let extraClassDeclaration = [{
    ValueRange getWrittenBuffers() { return getOperands().slice(0, 1); }
    APInt getBits();
  }];
  let hasVerifier = 1;
}

def GPUGraph_LoadOp : GPUGraph_Step<"load",
    (ins StrAttr:$name, GPUGraph_BufferType:$destination, I64:$first_row, I64:$rows,
         TypeAttrOf<AnyStaticShapeTensor>:$row)> {
  let summary = "Read rows of the stored array that the caller has bound to `name`";
  let description = [{
    ```mlir
    gpugraph.load "features"[%first for %rows] into %batch : tensor<128xf16>
    ```
    The rows are checked, converted to the type of `row`, and written contiguously. The call fails
    if the array lacks them, or if they are damaged. On a GPU the host reads them, and they are
    uploaded and decoded, while earlier steps still run. So a program with a load is launched step by
    step, and cannot be captured.

    (C1) `row` has at most 7 axes, and elements that a port may have.
  }];
  let assemblyFormat = "$name `` `[` $first_row `for` $rows `]` `into` $destination" # edges # "`:` $row";
  let extraClassDeclaration = [{
    ValueRange getWrittenBuffers() { return getOperands().slice(0, 1); }
  }];
  let hasVerifier = 1;
}

def GPUGraph_HostCallOp : GPUGraph_Invocation<"host_call", (ins StrAttr:$name), "$name"> {
  let summary = "Call the function that the caller has bound to `name`";
  let description = [{
    It gets one 8-byte word for each operand. On a GPU, the addresses are the device's.
  }];
}

def GPUGraph_RecordOp : GPUGraph_Step<"record", (ins StrAttr:$event)> {
  let summary = "Record the event that the caller has bound to this name";
  let assemblyFormat = "$event" # edges;
}

def GPUGraph_WaitOp : GPUGraph_Step<"wait", (ins StrAttr:$event)> {
  let summary = "Wait for the latest record of the event that the caller has bound to this name";
  let assemblyFormat = "$event" # edges;
}

def GPUGraph_JoinOp : GPUGraph_Step<"join", (ins)> {
  let summary = "Do nothing, and so give one token for several";
  let assemblyFormat = edges;
}

def GPUGraph_LoopOp : GPUGraph_Step<"loop", (ins I64:$count), [SingleBlock, NoTerminator]> {
  let summary = "Run steps `count` times";
  let description = [{
    ```mlir
    gpugraph.loop %round to %count after(%token) { ... }
    ```
    Each round begins when the last has ended. `%round` counts from 0 and is a rule, so sizes,
    scalars, views and the counts of inner loops may depend on it.

    (C1) The body has one argument, an `i64`.
    (C2) Loops nest at most 16 deep.
  }];
  let regions = (region SizedRegion<1>:$region);
  let skipDefaultBuilders = 1;
  let builders = [OpBuilder<(ins "Value":$count)>];
  let extraClassDeclaration = [{
    BlockArgument getRound() { return getBody()->getArgument(0); }
  }];
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
}

//--- Children ---

def GPUGraph_GraphOp : GPUGraph_Op<"graph",
    [HasParent<"ModuleOp">, IsolatedFromAbove, NoTerminator, SingleBlock, Symbol]> {
  let summary = "Steps that `gpugraph.child` runs";
  let description = [{
    ```mlir
    gpugraph.graph @name reads(%x) writes(%y) scalars(%n: i64) { ... }
    ```
    Its body is like a program's, and may have temporaries and children of its own.

    (C1) Its arguments are `num_reads` buffers that it only reads, then buffers that it may write,
         and then scalars of type `i64` or `f64`.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, ConfinedAttr<I32Attr, [IntNonNegative]>:$num_reads);
  let regions = (region SizedRegion<1>:$region);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
}

def GPUGraph_ChildOp : GPUGraph_Invocation<"child", (ins FlatSymbolRefAttr:$graph), "$graph",
                                           [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Run a graph once, in place";
  let description = [{
    All of the graph's steps follow the steps in `after`, and the token stands for all of them.
    `--gpugraph-flatten` inlines it, and refuses a graph that leads back to itself.

    (C1) `graph` is a `gpugraph.graph` with the same `reads`, `writes` and `scalars`.
  }];
}

#endif
