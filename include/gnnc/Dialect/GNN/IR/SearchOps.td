// Nearest-neighbour search, and the ops that only its bodies hold.

#ifndef GNNC_DIALECT_GNN_IR_SEARCHOPS_TD
#define GNNC_DIALECT_GNN_IR_SEARCHOPS_TD

include "gnnc/Dialect/GNN/IR/GNNBase.td"
include "gnnc/Dialect/GNN/IR/GNNInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def GNN_SearchOp : Op<GNN_Dialect, "search", [
    Pure, AttrSizedOperandSegments, IsolatedFromAbove,
    DeclareOpInterfaceMethods<GNN_TiedAxesOpInterface>]> {
  let summary = "Find each query's nearest rows";
  let description = [{
    ```mlir
    %distances, %found = gnn.search among "n" walk(%neighbours, %entries) lists [64]
        ins(%queries, %rows) : (...) -> (tensor<?x10xf32, ["q"]>, tensor<?x10xi64, ["q"]>)
    distance {
    ^bb0(%query: i64, %row: i64, %qs: tensor<?x96xf32, ["q"]>, %xs: tensor<?x96xf32, ["n"]>):
      %q = gnn.read %qs[%query] : tensor<?x96xf32, ["q"]> -> f32
      %x = gnn.read %xs[%row] : tensor<?x96xf32, ["n"]> -> f32
      %product = arith.mulf %q, %x : f32
      %dot = gnn.along sum 96, %product : f32
      %distance = arith.negf %dot : f32
      gnn.yield %distance : f32
    }
    ```
    Each body is a scalar function of a query's number, a row's number and all the inputs. Rows are
    ranked by `distance`, and equal ones by their numbers. A row is never found if its distance is
    NaN, or if `filter` yields false. Places that are left over hold infinity and -1. With `ids`,
    a row is reported as its entry there. No gradient passes through a search.

    An input may instead be computed, by ordinary ops, from `gnn.query` and `gnn.row`. It then has one
    element, which differs from pair to pair, and `--gnn-outline-pairs` moves those ops into the bodies.

    Without `walk` the search is exact. `ranges` limits it, for each query, to the rows from a
    first number to before a second.

    A walk keeps a list of the best `lists[0]` rows that it has met, by `guide` or else by
    `distance`. It first meets its `entries`, which are one vector or a row for each query. In each
    round it meets the `neighbours` of the `width` best rows of the list that it has not expanded
    yet. It ends when there is none, or after `rounds`. Numbers that name no row are skipped. The
    first `rerank` rows of the list that pass the filter are then ranked by `distance`.

    A `careful` walk checks its guide, which should differ from `distance` by a constant for each
    query. Its error is the range of that difference over the rows that were ranked again. If the
    last of them is not further than that, by the guide, behind the last that is wanted, all rows of
    the list that pass are ranked again. If that fails too, the walk is repeated by `distance`.

    If fewer than `quorum` rows of the list pass, the query is tried again with the next of `lists`,
    and after the last by the exact search.

    A query's result depends on no other query, and on no schedule but `lanes`: the GPU threads that
    share one distance, and so order its sums. `team` is "warp", "block" or "auto", and says who
    walks for one query on a GPU.

    (C1) `among` is a name or a number, and all dynamic axes are named. (C2) The results have a row
    for each query, and 1 to 1,024 columns. (C3) `neighbours` and `ids` have a row for each row, and
    `ranges` for each query. (C4) A walk has one to four lists, each from the results' width to
    1,024, a `width` up to 32, and no `ranges`. Only a walk has a guide, and `careful` needs one.
    (C5) The bodies take two i64 and the inputs, and yield an f32, or for `filter` an i1. (C6) They
    hold only scalar ops, `gnn.read` and `gnn.along`. (C7) All lines of one body have one length, and
    it yields no line.
  }];
  let arguments = (ins Optional<GNN_IndexTensor>:$neighbours, Optional<GNN_IndexTensor>:$entries,
                       Optional<GNN_IndexTensor>:$ranges, Optional<GNN_IndexTensor>:$ids,
                       Variadic<GNN_Tensor>:$inputs, AnyAttr:$among,
                       OptionalAttr<DenseI64ArrayAttr>:$lists,
                       DefaultValuedAttr<I64Attr, "1">:$width, OptionalAttr<I64Attr>:$rounds,
                       OptionalAttr<I64Attr>:$rerank, DefaultValuedAttr<I64Attr, "0">:$quorum,
                       OptionalAttr<I64Attr>:$lanes, UnitAttr:$careful,
                       DefaultValuedStrAttr<StrAttr, "auto">:$team);
  let results = (outs GNN_FloatTensor:$distances, GNN_IndexTensor:$found);
  let regions = (region SizedRegion<1>:$distance, MaxSizedRegion<1>:$guide,
                        MaxSizedRegion<1>:$filter);
  let assemblyFormat = [{
    `among` $among (`walk` `(` $neighbours^ `,` $entries `)`)? (`lists` $lists^)?
    (`ranges` `(` $ranges^ `)`)? (`ids` `(` $ids^ `)`)? `ins` `(` $inputs `)` attr-dict
    `:` functional-type(operands, results)
    `distance` $distance (`guide` $guide^)? (`filter` $filter^)?
  }];
  let extraClassDeclaration = [{
    Extent getRowCount() { return Extent::of(getAmong()); }
    Extent getQueryCount() { return shapeOf(getFound())[0]; }
    /// How many rows a query gets.
    int64_t getWanted() { return getFound().getType().getDimSize(1); }
    ArrayRef<int64_t> getListSizes() { return getLists().value_or(ArrayRef<int64_t>()); }
    /// How many rows of a list of this size are ranked again, at most.
    int64_t getReranked(int64_t list);
    /// Whether some query may come to the exact search.
    bool mayScan() { return !getNeighbours() || getQuorum() > 0; }
  }];
  let hasVerifier = 1;
  let hasRegionVerifier = 1;
}

class GNN_PairOp<string mnemonic> : Op<GNN_Dialect, mnemonic, [Pure]> {
  let results = (outs 0DTensorOf<[I64]>:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def GNN_QueryOp : GNN_PairOp<"query"> {
  let summary = "The number of the query, in the search whose input is computed from this";
}

def GNN_RowOp : GNN_PairOp<"row"> {
  let summary = "The number of the row, in the search whose input is computed from this";
}

def GNN_FetchOp : Op<GNN_Dialect, "fetch", [Pure]> {
  let summary = "`table[ids]` along one axis, on the way to a search's input";
  let description = [{
    It becomes part of a `gnn.read`, and treats indices as that does.

    (C1) `axis` is an axis of `table`, in whose place the result has the axes of `ids`. The element type is kept.
  }];
  let arguments = (ins GNN_Tensor:$table, RankedTensorOf<[I64]>:$ids,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$axis);
  let results = (outs GNN_Tensor:$result);
  let assemblyFormat = [{
    $table `,` $ids `axis` $axis attr-dict `:` type($table) `,` type($ids) `->` type($result)
  }];
  let hasVerifier = 1;
}

def GNN_ReadOp : Op<GNN_Dialect, "read", [Pure, HasParent<"SearchOp">]> {
  let summary = "An element of one of a search's inputs, or a line of them";
  let description = [{
    With one index fewer than `table` has axes, the result is a *line*: it runs along the last axis,
    as does all that is computed from it. A negative index counts from the end, and one that is out
    of bounds gives 0.

    (C1) There is an index for each axis, or for all but a last one that is static and not empty.
    (C2) The result has the table's compute type.
  }];
  let arguments = (ins GNN_Tensor:$table, Variadic<I64>:$indices);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$table `[` $indices `]` attr-dict `:` type($table) `->` type($result)";
  let extraClassDeclaration = [{
    bool readsLine() { return std::ssize(getIndices()) < getTable().getType().getRank(); }
  }];
  let hasVerifier = 1;
}

def GNN_AlongOp : Op<GNN_Dialect, "along", [Pure, HasParent<"SearchOp">,
                                            AllTypesMatch<["value", "result"]>]> {
  let summary = "Combine the elements of a line";
  let description = [{ (C1) The reducer is not `mean`, and `length` is 1 to 2^31. }];
  let arguments = (ins GNN_Reducer:$reducer, I64Attr:$length,
                       AnyTypeOf<[F32, F64, I32, I64]>:$value);
  let results = (outs AnyTypeOf<[F32, F64, I32, I64]>:$result);
  let assemblyFormat = "$reducer $length `,` $value attr-dict `:` type($value)";
  let hasVerifier = 1;
}

#endif
