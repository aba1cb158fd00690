#ifndef GNNC_DIALECT_GNN_TRANSFORMS_PASSES_TD
#define GNNC_DIALECT_GNN_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

class GNN_Pass<string name, string op = "::mlir::func::FuncOp"> : Pass<name, op> {
  let dependentDialects = ["::mlir::gnn::GNNDialect"];
}

def OutlinePairsPass : GNN_Pass<"gnn-outline-pairs"> {
  let summary = "Move what is computed from a query and a row into the bodies of its search";
  let description = [{
    Each tensor on the way from `gnn.query` and `gnn.row` to an input of `gnn.search` must be one
    element or one vector, which becomes a scalar or a line. Fetches, slices and views become reads,
    maps are inlined, and a `gnn.collapse` becomes `gnn.along`. What depends on neither stays outside,
    as a further input.
  }];
  let dependentDialects = ["::mlir::gnn::GNNDialect", "::mlir::arith::ArithDialect"];
}

def BoundCheckpointsPass : GNN_Pass<"gnn-bound-checkpoints"> {
  let summary = "Find the inputs and results of the blocks that `gnn.enter_checkpoint` begins";
  let description = [{
    Each float that a block reads from outside gets a `gnn.checkpoint_input`, and those that are read
    after it go through one `gnn.checkpoint`.
  }];
  let options = [
    Option<"onlyLabel", "only-label", "bool", "false",
           "Only note on each op, as gnn.blocks, the blocks around it, so that the program can be cut first">
  ];
}

def StageIndicesPass : GNN_Pass<"gnn-stage-indices", "::mlir::ModuleOp"> {
  let summary = "Move the indices of lookups, and the checks of data, into functions that run first";
  let description = [{
    A result that is marked `gnn.indices_of = k` holds the indices of the lookup that is argument `k`,
    and may depend only on the arguments before that. One that is marked `gnn.check = "message"` is one
    index, which is 0 unless the call must fail. Each becomes a function, unless it is an argument, and
    the artifact's entry then says how to call those. A program that returns nothing else is removed.
    Of several lookups with the same indices and type, the program uses only the first.
  }];
}

def PairLookupsPass : GNN_Pass<"gnn-pair-lookups"> {
  let summary = "Index along the graph that two lookups are the ends of";
  let description = [{
    A graph that is marked `gnn.pairs = array<i64: a, b>` has an edge for each index of the lookups that
    are arguments `a` and `b`, from the row that the first names to the row that the second names. Their
    gathers and reductions go along that graph instead, where they fuse into walks. The artifact's entry
    makes the graph.
  }];
}

def MarkActivityPass : GNN_Pass<"gnn-mark-activity"> {
  let summary = "Note where gradients can flow, and which arguments they depend on";
  let description = [{
    An argument is marked `gnn.reaches_results` if a gradient can flow back to it. A result is marked
    `gnn.varies` if one can flow from it to an argument that is `gnn.differentiable`. An argument is marked
    `gnn.shapes_gradient` unless those gradients are known not to depend on it, as they do not on the input
    of a linear op. A caller need keep no other for a derivative of any order.
  }];
}

def PartitionPass : GNN_Pass<"gnn-partition"> {
  let summary = "Turn a program for a whole graph into the one that each rank runs on its part";
  let description = [{
    A graph that is marked `gnn.far_end = "src"` or `"dst"` is divided among ranks, as are its nodes and edges.
    `gnn.origin` is the position of the partition that it, or a lookup of its edges, is derived from.

    A read from the far end of an edge comes after a `gnn.exchange`, and a sum onto the far end before
    the transposed one. A sum, maximum or minimum over divided axes is completed by another. The numbers of
    nodes and edges become arguments, marked `gnn.ids_of`, so that they are the whole graph's. The new sizes
    are `"part0.wide"`, for the own and boundary nodes of argument 0, and `"part.ranks"`. Whatever
    else would not give one process's result is an error.
  }];
  let dependentDialects = ["::mlir::gnn::GNNDialect", "::mlir::arith::ArithDialect"];
}

def ExposeResultsPass : GNN_Pass<"gnn-expose-results"> {
  let summary = "Hand the caller each result that a gradient reaches from another result";
  let description = [{
    In a function that is marked `gnn.exposes_results`, such a result goes through a `gnn.exchange keep`.
    So the caller's hooks on it see its whole gradient.
  }];
}

def CutAtExchangesPass : GNN_Pass<"gnn-cut-at-exchanges", "::mlir::ModuleOp"> {
  let summary = "Cut a program into the stages that run between its exchanges";
  let description = [{
    Each exchange goes in the earliest round that can have it, which makes the fewest stages. The program
    is left with only their calls and the exchanges. A stage passes costly values on nodes to later
    ones, which compute all else again, so that no cut stores a tensor on edges.
  }];
}

def NameSizesPass : GNN_Pass<"gnn-name-sizes"> {
  let summary = "Infer which dynamic axes have the same size, and name them";
  let description = [{
    Follows the ties that each op declares. It is an error for a graph's edge axis to meet one of
    its node axes, or for a size not to come from any argument. The other passes need these names.
  }];
}

def ExpandSoftmaxPass : GNN_Pass<"gnn-expand-softmax"> {
  let summary = "Turn a softmax into reductions, and take normalisers out of the sums they weight";
  let description = [{
    `gnn.edge_softmax` becomes a maximum, exponentials and a sum. Then `sum(dst(c) * m)` becomes
    `c * sum(m)` wherever `c` comes from a walk of the same edges, so that both share one walk.
  }];
}

def MoveToNodesPass : GNN_Pass<"gnn-move-to-nodes"> {
  let summary = "Do work once for each node rather than once for each of its edges";
  let description = [{
    A linear map on edges is split over concatenations, factors and masks until its parts read one end
    each. Then what depends on one end alone is computed before the gather, if that has a linear map or
    a costly function in it, or leaves less to gather. Other concatenations on edges move to the nodes.

    A sum or difference of rows may cancel, which rounded products of its terms would not do exactly.
    So it is split only with `fast-float64`, and the products and their sum are then in float64. It
    stays whole if it is float64 already, if tensor cores can multiply it, or if its product is only summed.

    While a gradient is still to come, functions with poles stay on the edges: at a node without
    edges they could turn a gradient of 0 into NaN. So could that node's own values. A moved function
    therefore reads 0 there, and a moved linear map is marked `gnn.blanks`.
  }];
  let options = [
    Option<"fastFloat64", "fast-float64", "bool", "false",
           "The target multiplies float64 at least half as fast as strict float32">,
    Option<"tensorCores", "tensor-cores", "bool", "false", "The target has tensor cores">
  ];
}

def ReorderProductsPass : GNN_Pass<"gnn-reorder-products"> {
  let summary = "Put each linear map on the cheaper side of the sum beside it";
  let description = [{
    A linear map commutes with gathers, sums, means and factors that are the same along a row. One
    on edges moves after its sum. One on nodes moves so that the narrower of its two widths is
    gathered; it moves ahead of a sum only if the sources are the destinations. Either move
    gives it rows of nodes without edges. So it is marked `gnn.blanks` if its weight takes a gradient,
    and after a sum its result is masked where no message arrives.
  }];
}

def OrderTermsPass : GNN_Pass<"gnn-order-terms"> {
  let summary = "Put the contiguous axis last in a product of small matrices";
  let description = [{
    `einsum("nij,njc->nic")` is written as a multiplication over `[n, i, c, j]` and a sum over its last
    axis, which reads the second factor down its columns. This pass makes that `[n, i, j, c]`, for 16 or
    more columns. It runs before differentiation, so that the gradients have that order too.
  }];
}

def MoveProjectionsPass : GNN_Pass<"gnn-move-projections"> {
  let summary = "Keep narrow edge features narrow, by projecting on the nodes instead";
  let description = [{
    With `e = a @ w` on edges, `(dst(q) * e).sum(-1)` is `(dst(q @ w.T) * a).sum(-1)`, and
    `sum(alpha * e)` is `sum(alpha * a) @ w`. On its way `e` may be split into heads, scaled for each
    head, and added to other terms. Each head is multiplied by its own part of `w`.

    A projection moves if all its uses have these forms, and if that saves time by a count of bytes and
    operations. One in float16 stays, since the new products and sums could overflow.
  }];
  let options = [
    Option<"tensorCores", "tensor-cores", "bool", "false", "The target has tensor cores">
  ];
}

def JoinProductsPass : GNN_Pass<"gnn-join-products"> {
  let summary = "Multiply an input by all its matrices at once";
  let description = [{
    The input is then read once, and so is its gradient written once. Products that a block kernel
    takes in strict float32 stay apart, since it would have to cut the joined matrix again.
  }];
  let options = [
    Option<"sharedBytes", "shared-bytes", "int64_t", "0",
           "The shared memory of a block kernel, or 0 if the target has no such kernels">
  ];
}

def JoinSumsPass : GNN_Pass<"gnn-join-sums"> {
  let summary = "In a scan, turn a sum of products into one product of joined rows";
  let description = [{
    Gates that sum over the same terms then have one input, and `--gnn-join-products` joins them.
  }];
}

def HoistFromScansPass : GNN_Pass<"gnn-hoist-from-scans"> {
  let summary = "Do before a scan the work that depends on none of its carries";
  let description = [{
    What depends only on invariants is done once. What depends on slices too is done for all steps
    together, if the body would have stored it anyway. A product of rows that join state and input is
    first split in two, back through the gathers, sums and maps that treat columns alike. If the input
    is much narrower than the state and the result, only its rows leave, and the product stays whole.

    A scan of no steps never does that work, so its gradient is masked unless there is a step.
  }];
}

def DeferSumsPass : GNN_Pass<"gnn-defer-sums"> {
  let summary = "Take a sum that a scan only accumulates once, after the scan";
  let description = [{
    So a weight's gradient is one product over all steps. The rows are stacked for this only in a
    gradient, whose memory grows with the length anyway, and never on edges.
  }];
}

def CheckpointScansPass : GNN_Pass<"gnn-checkpoint-scans"> {
  let summary = "Nest each scan that has checkpoints in a scan over its runs";
  let description = [{
    A gradient keeps only the carries of that outer scan, and recomputes one run at a time. Without a
    gradient to come, the checkpoints are dropped.
  }];
}

def DropCheckpointsPass : GNN_Pass<"gnn-drop-checkpoints"> {
  let summary = "Remove the ops that bound checkpointed blocks, once they have served";
  let description = [{
    A program without gradients needs none of them. In others, `gnn.checkpoint_input` keeps a
    recomputation from being taken for a common subexpression, so it goes just before fusion.
    `gnn.checkpoint` has the block's results stored, and no kernels merge across it, so it goes after.
  }];
  let options = [
    Option<"inputs", "inputs", "bool", "false", "Remove every `gnn.checkpoint_input`">,
    Option<"results", "results", "bool", "false", "Remove every `gnn.checkpoint`">
  ];
}

def SinkReshapesPass : GNN_Pass<"gnn-sink-reshapes"> {
  let summary = "Move reshapes that join axes past maps and reductions";
  let description = [{
    An index map cannot look through such a reshape, but one of a stored value costs nothing.
  }];
}

def JoinTermsPass : GNN_Pass<"gnn-join-terms"> {
  let summary = "Turn a sum of three or more products on nodes into one product of joined rows";
  let description = [{
    The terms may be added or stacked and summed, as a heterogeneous layer's relations are. Products
    of the same rows share one, by the sum of their weights, except in float16. A sum stays as it is if joining would
    copy more than the running sums that it spares.
  }];
}

def ShortenEarlyPass : GNN_Pass<"gnn-shorten-early"> {
  let summary = "Cut rows off before the products that would compute them";
  let description = [{
    A layer on a sampled mini-batch often keeps only its first rows. If nothing else reads the rest,
    the `gnn.resize` that `shortens` moves up through maps and `gnn.linear`.
  }];
}

def SimplifyScattersPass : GNN_Pass<"gnn-simplify-scatters"> {
  let summary = "Find the plain reductions in code that scatters into zeros";
  let description = [{
    The zeros are dropped, and a sum of ones becomes the degree. `exp(s - max) / sum`, with both
    reductions along the same edges, becomes `gnn.edge_softmax`, which gives 0 and not NaN where all
    of a node's scores are minus infinity.
  }];
}

def FactorSlopesPass : GNN_Pass<"gnn-factor-slopes"> {
  let summary = "Rewrite `c ? x : x * k`, as in a leaky ReLU, to `x * (c ? 1 : k)`";
  let description = [{
    Its derivative is then one product, rather than a sum over both branches.
  }];
}

def PinTiesPass : GNN_Pass<"gnn-pin-ties"> {
  let summary = "Keep the candidates of a maximum or minimum the same wherever they are computed";
  let description = [{
    Tied elements are found by comparing them with the result. So the maps that make them are marked
    `gnn.exact`, which forbids contraction to FMA, and sums, products and 16-bit values among them
    are marked `gnn.stored`. Later passes leave marked ops as they are.
  }];
}

def FuseProductsPass : GNN_Pass<"gnn-fuse-products"> {
  let summary = "Let kernels compute the small linear maps on edges";
  let description = [{
    A matrix of up to 1,024 elements, with a side of at most 4, becomes a map and a sum. With
    `tensor-cores`, one of up to 16,384 elements is marked `gnn.fused` if it has a 16-bit type, or is
    float32 in a `gnn.tf32` program. It may take rows of up to 128 elements, or of up to 32 where
    gradients are taken or the rows come from another matmul on edges. Its result must end only in
    reductions. The others are left for `--gnn-form-blocks`.
  }];
  let options = [
    Option<"tensorCores", "tensor-cores", "bool", "false", "The target has tensor cores">
  ];
}

def StoreSharedPass : GNN_Pass<"gnn-store-shared"> {
  let summary = "Store a map that several kernels would each compute from more bytes";
  let description = [{
    Marks a map as stored if at least three kernels need it, one after another, and reading it moves
    fewer bytes than reading its sources. Edge weights divided by a gathered degree are an example.
    One of its sources must be as large as the map, so a program that stores nothing for an edge
    still does not.
  }];
  let options = [
    Option<"sharedBytes", "shared-bytes", "int64_t", "0",
           "The shared memory of a block kernel, or 0 if none is still to be formed">
  ];
}

def ResolveSingularitiesPass : GNN_Pass<"gnn-resolve-singularities"> {
  let summary = "Remove the marks of singular points that no derivative will reach";
  let description = [{
    A `gnn.singular` goes once fewer derivatives remain to be taken than its order, and a
    `gnn.influence` once fewer than two do. Until then, the square of a root is replaced with the total
    under the root, which has every derivative.
  }];
}

def UnrollSmallAxesPass : GNN_Pass<"gnn-unroll-small-axes"> {
  let summary = "Give a thread one channel, with all its components in registers";
  let description = [{
    This takes the work around a contraction with a table whose `gnn.contents` are known, and around a
    product that widens up to 32 numbers of each edge and ends only in sums. It writes each component
    as scalar ops, without the terms that a table makes 0, so a NaN does not spread through those.

    Reductions, sums over channels, outer sums and stored rows then share `gnn.aggregate` kernels, as
    many as fit a thread's registers. Channels may lie on any axis, and parts of a row may have
    different numbers of them.
  }];
  let options = [
    Option<"target", "target", "std::string", [{"sm_80"}], "The target to schedule for">
  ];
}

def FormBlocksPass : GNN_Pass<"gnn-form-blocks"> {
  let summary = "Group matrix products, and the work around them, into block kernels";
  let description = [{
    Products on the same rows join one `gnn.block` while they share data and their weights, tiles and
    gradients fit a multiprocessor. The block recomputes the maps and gathers that feed it. Of what
    follows its products, it stores the values that take the fewest bytes, and it takes over their
    reductions by destination. A product that would gain nothing, or that is too large, is left to the
    library.

    Sums of products that multiply each row by the matrix of its type or its head become grouped
    products, and so do their gradients. Those, and products in strict float32, are cut into a few
    parts if they are too large, since the library is no match for them.
  }];
  let options = [
    Option<"sharedBytes", "shared-bytes", "int64_t", "101376", "The shared memory of a thread block">
  ];
}

def PadProductsPass : GNN_Pass<"gnn-pad-products"> {
  let summary = "Pad a concatenation with zeros, so that the library's matmul reads aligned rows";
  let description = [{
    Applies to a concatenation of columns, off the edges and outside scans, that only `gnn.linear`
    ops read, and that no block kernel will take. Its rows become a multiple of 16 bytes, and the
    weights get as many zeros. Before differentiation, this also aligns the gradients' matmuls.
  }];
  let options = [
    Option<"sharedBytes", "shared-bytes", "int64_t", "101376", "The shared memory of a thread block">
  ];
}

def SplitHeadsPass : GNN_Pass<"gnn-split-heads"> {
  let summary = "Multiply by the matrix of each head in a product of its own";
  let description = [{
    For a CPU, which has no block kernels. A sum of products such as `einsum("nhk,hkm->nhm")`, or the
    gradient of its matrices, becomes one `gnn.linear` or `gnn.outer_sum` for each head. That is for up
    to 8 heads, or up to 64 if a matrix has 1,024 elements or more.
  }];
}

def ExpandGradientsPass : GNN_Pass<"gnn-expand-gradients"> {
  let summary = "Replace each `gnn.gradient` with the ops that compute it";
}

def DifferentiatePass : GNN_Pass<"gnn-differentiate", "::mlir::ModuleOp"> {
  let summary = "Reverse-mode differentiation of unfused programs";
  let description = [{
    Replaces each `@f` that has `gnn.differentiable` arguments with two functions.
    `@f_forward` takes the same arguments, and returns the results followed by residuals.
    `@f_backward` takes the arguments, everything that `@f_forward` returned, and a cotangent for
    each floating-point result. It returns a gradient for each differentiable argument.

    Values on edges are recomputed. `max` and `min` save their winners. The cotangent of a result
    marked `gnn.no_cotangent` is not read, and the mark does not change `@f_forward`. Nor does
    `gnn.no_gradient` on an argument, whose gradient `@f_backward` then leaves out. With that mark
    only `@f_backward` remains.

    Where all the sums of one of backward's walks are linear in cotangents of the node that they go
    to, forward takes those sums without the cotangents, and backward needs no such walk. A sum over
    rows whose terms are scaled by another such sum is split, so that one kernel can take both.
  }];
  let options = [
    Option<"residuals", "residuals", "bool", "true",
           "Save costly values. Without this, backward recomputes everything, at full precision">,
    Option<"sharedBytes", "shared-bytes", "int64_t", "0",
           "The shared memory of a block kernel, or 0 if the target has no such kernels">
  ];
}

def ExpandPass : GNN_Pass<"gnn-expand"> {
  let summary = "Rewrite ops into the forms that kernels implement";
  let description = [{
    A power with a small constant exponent becomes square roots and products.
    A mean becomes a sum divided by the degree. A sum over several axes becomes a sum over its
    trailing static axes and then one for each other axis, and a very long row is summed in pieces. A sum over edges goes through the
    destination nodes, so that its messages are never stored. A weight in a scan is stored in the
    layout that is faster to multiply by. An outer sum of many rows of integers becomes a map and a sum.
  }];
  let options = [
    Option<"transposes", "transposes", "bool", "false",
           "Store transposed weights, for targets that generate their own matrix products">
  ];
}

def OutlineKernelsPass : GNN_Pass<"gnn-outline-kernels"> {
  let summary = "Give each value that must be stored a kernel that computes it";
  let description = [{
    Results, reductions, gathered tables and the operands of dense products are stored. Each becomes
    a `gnn.aggregate` into which the maps, gathers and views that feed it are inlined, as are sums
    and fused products on edges. A gather that its reader cannot walk stays, and is read in place
    through the graph's edge list; so do iotas, resizes, and reshapes of stored values.
  }];
}

def MergeKernelsPass : GNN_Pass<"gnn-merge-kernels"> {
  let summary = "Merge kernels that can share one walk";
  let description = [{
    Two kernels merge when one reads what the other writes, or both read the same rows, and one walk
    can serve both. A result that only the other kernel read is no longer stored. Sums that are
    weighted by a softmax join the walk that finds its maximum.
  }];
}

def SchedulePass : GNN_Pass<"gnn-schedule"> {
  let summary = "Choose a schedule for each kernel that has none";
  let description = [{
    A cost model chooses, but for what the options ask of the walks of graphs. Each of those takes
    one value for all walks, or a list with one for each walk of a function, in which 0 leaves the
    choice to the model. A CPU follows only `repeats`.
  }];
  let options = [
    Option<"target", "target", "std::string", "\"sm_80\"", "The target: sm_NN, cpu or simt">,
    ListOption<"tile", "tile", "int64_t", "The portions of a row that are walked together">,
    ListOption<"lanes", "lanes", "int64_t", "The threads that share a portion">,
    ListOption<"unroll", "unroll", "int64_t", "The edges that a thread has in flight">,
    ListOption<"repeats", "repeats", "int64_t", "The vectors that a thread holds">,
    ListOption<"blocks", "blocks", "int64_t", "The blocks whose registers must fit a multiprocessor">,
    Option<"scans", "scans", "std::string", "\"auto\"",
           "How a GPU runs scans: auto, loop, block or cluster">
  ];
}

#endif
