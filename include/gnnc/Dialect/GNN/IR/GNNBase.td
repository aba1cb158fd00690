// The gnn dialect, with its types and attributes.

#ifndef GNNC_DIALECT_GNN_IR_GNNBASE_TD
#define GNNC_DIALECT_GNN_IR_GNNBASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def GNN_Dialect : Dialect {
  let name = "gnn";
  let cppNamespace = "::mlir::gnn";
  let summary = "Message passing over graphs";
  let description = [{
    A program is a `func.func` over builtin tensors and graphs, written as if every edge held a
    tensor. Edge data is always in the caller's edge order. Every op gives the same bits on every
    run on one device.

    Dynamic axes may be named by the tensor's encoding, one string for each: `tensor<?x8xf32,
    ["n"]>`. Axes with one name have one size. `--gnn-name-sizes` infers the names that a program
    leaves out.

    `f16` and `bf16` are storage types: they are computed in `f32`, and a value that is never stored
    is never rounded. So are `si8` and `ui8`, which are computed in `i32`.

    A scalar body computes in `f32`, `f64`, `i1`, `i32` and `i64`, with these scalar ops:

    | Dialect | Ops |
    |---|---|
    | `arith`, floats | `addf`, `subf`, `mulf`, `divf`, `remf`, `negf`, `maximumf`, `minimumf`, `maxnumf`, `minnumf`, `cmpf` |
    | `arith`, integers | `addi`, `subi`, `muli`, `divsi`, `remsi`, `maxsi`, `minsi`, `andi`, `ori`, `xori`, `shrui`, `cmpi` |
    | `arith`, others | `constant`, `select`, `extf`, `truncf`, `extsi`, `extui`, `trunci`, `sitofp`, `uitofp`, `fptosi` |
    | `math` | `absf`, `floor`, `ceil`, `roundeven`, `fma`, `sqrt`, `powf`, `exp`, `expm1`, `log`, `log1p`, `log2`, `log10`, `sin`, `cos`, `acos`, `atan2`, `tanh`, `erf`, `ctpop` |
    | `gnn` | `logistic`, `softplus`, `extern`, `singular`, `influence` |

    `divsi` and `remsi` never trap, though the result of a division by zero is unspecified. `fma`
    rounds twice on `x86-64-v2`, which has no such instruction. `truncf` takes no rounding mode.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::math::MathDialect"];
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

class GNN_Enum<string name, string summary, list<I32EnumAttrCase> cases>
    : I32EnumAttr<name, summary, cases> {
  let cppNamespace = "::mlir::gnn";
}

def GNN_End : GNN_Enum<"End", "an end of an edge",
    [I32EnumAttrCase<"Src", 0, "src">, I32EnumAttrCase<"Dst", 1, "dst">]>;

def GNN_Reducer : GNN_Enum<"Reducer", "how messages combine",
    [I32EnumAttrCase<"Sum", 0, "sum">, I32EnumAttrCase<"Mean", 1, "mean">,
     I32EnumAttrCase<"Max", 2, "max">, I32EnumAttrCase<"Min", 3, "min">]>;

def GNN_ExchangeKind : GNN_Enum<"ExchangeKind", "what the caller does with a tensor",
    [I32EnumAttrCase<"Extend", 0, "extend">, I32EnumAttrCase<"Fold", 1, "fold">,
     I32EnumAttrCase<"Sum", 2, "sum">, I32EnumAttrCase<"Stack", 3, "stack">,
     I32EnumAttrCase<"Keep", 4, "keep">]>;

def GNN_Place : GNN_Enum<"Place", "what the walked axis counts for one tensor",
    [I32EnumAttrCase<"Src", 0, "src">, I32EnumAttrCase<"Dst", 1, "dst">,
     I32EnumAttrCase<"Edge", 2, "edge">, I32EnumAttrCase<"Row", 3, "row">,
     I32EnumAttrCase<"All", 4, "all">]>;

def GNN_AccessAttr : AttrDef<GNN_Dialect, "Access"> {
  let mnemonic = "at";
  let summary = "Which element of a tensor a fused kernel touches";
  let description = [{
    `map` takes a point of the kernel's space to an element. `place` says what `d0` stands for:
    the current `edge`, its `src` or its `dst` in a walk of a graph, and the current `row` without a
    graph. A tensor at `all` is the same throughout the walk.
  }];
  let parameters = (ins EnumParameter<GNN_Place>:$place, "::mlir::AffineMap":$map);
  let hasCustomAssemblyFormat = 1;
}
def GNN_AccessArrayAttr : TypedArrayAttrBase<GNN_AccessAttr, "accesses">;

def GNN_ScheduleAttr : AttrDef<GNN_Dialect, "Schedule"> {
  let mnemonic = "schedule";
  let summary = "How a fused kernel's space is shared out among threads";
  let description = [{
    - `vector`: the most adjacent elements in one access.
    - `lanes`: threads that share a row. Between them they hold all of each axis that `gnn.across`
      or `gnn.product` combines, and one slice of the other static axes.
    - `repeats`: the vectors that one thread holds of such a slice.
    - `tile`: portions of a row side by side, where a portion is what one group of lanes holds.
      All rows are walked for one tile before the next, which keeps
      that part of a gathered table in cache.
    - `unroll`: edges whose loads are in flight together.
    - `blocks`: if given, registers are limited so that a GPU's multiprocessor holds this many.
    - `tiled_from`: if given, a graph whose edges read each row fewer times than this has one tile.
  }];
  let parameters = (ins "int64_t":$vector, "int64_t":$repeats, "int64_t":$lanes, "int64_t":$tile,
                        "int64_t":$unroll, DefaultValuedParameter<"int64_t", "0">:$blocks,
                        DefaultValuedParameter<"int64_t", "0">:$tiled_from);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def GNN_GraphType : TypeDef<GNN_Dialect, "CscGraph"> {
  let mnemonic = "graph";
  let summary = "a graph in compressed sparse column form";
  let description = [{
    `!gnn.graph<i32>`, or in full `!gnn.graph<i64, mapped, ["n", "m", "e"]>`. A `mapped` graph's
    edge order differs from its CSC order. The names are those of the source, destination and edge
    counts; a count that is static is a number instead.

    A `lookup`, such as `!gnn.graph<i64, lookup, [100, 1, "e"]>`, is an array of indices seen as a
    graph: edge `k` runs from source `ids[k]` to the only destination. So `gnn.gather src` is
    `table[ids]`, and its gradient is a reduction like any other. It may have far fewer edges than
    sources, so work is never moved from its edges to its nodes.

    Five counts, as in `!gnn.graph<i32, ["n", "n", "edges", "t", "e"]>`, make it a sequence of "t"
    snapshots, which have "edges" edges in all. Only `gnn.scan` takes one. In its body "e" counts
    the edges of one snapshot, and the caller gives for "e" the most that any of them has.
  }];
  let parameters = (ins "::mlir::IntegerType":$indexType, "bool":$mapped, "bool":$lookup,
                        "::mlir::ArrayAttr":$sizeNames);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    bool isSnapshots() const { return getSizeNames() && getSizeNames().size() > kStepAxis; }
    /// The type of one of the snapshots.
    CscGraphType getSnapshot() const;
  }];
}

class GNN_TensorOf<string elementClass, string elements> : Type<
    CPred<"::mlir::gnn::isSupportedTensor($_self) && "
          "::llvm::isa<" # elementClass # ">(::mlir::getElementTypeOrSelf($_self))">,
    "tensor of " # elements # " (at most 8 axes, at most 2^31 elements in the static ones, and a "
    "name for all dynamic ones or none)", "::mlir::RankedTensorType">;
def GNN_Tensor : GNN_TensorOf<"::mlir::Type", "f16, bf16, f32, f64, i1, si8, ui8, i32 or i64">;
def GNN_FloatTensor : GNN_TensorOf<"::mlir::FloatType", "f16, bf16, f32 or f64">;
def GNN_IndexTensor : ConfinedType<GNN_TensorOf<"::mlir::IntegerType", "i32 or i64">,
    [CPred<"::mlir::getElementTypeOrSelf($_self).getIntOrFloatBitWidth() >= 32">],
    "tensor of i32 or i64", "::mlir::RankedTensorType">;
def GNN_NumberTensor : Type<Or<[GNN_FloatTensor.predicate, GNN_IndexTensor.predicate]>,
    GNN_TensorOf<"::mlir::Type", "f16, bf16, f32, f64, i32 or i64">.summary,
    "::mlir::RankedTensorType">;

#endif
