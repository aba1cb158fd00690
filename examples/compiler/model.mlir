// A layer between two StableHLO ops, which gnnc does not know.
!graph = !gnn.graph<i32>
!rows = tensor<?x2xf32>
func.func @model(%graph: !graph {gnn.name = "graph"}, %x: !rows) -> !rows {
  %roots = "stablehlo.cbrt"(%x) : (!rows) -> !rows
  %messages = gnn.gather src %graph, %roots : !graph, !rows -> !rows
  %sums = gnn.reduce sum dst %graph, %messages : !graph, !rows -> !rows
  %squashed = math.tanh %sums : !rows
  %y = "stablehlo.sign"(%squashed) : (!rows) -> !rows
  return %y : !rows
}
