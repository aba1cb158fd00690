"""Stand-ins for arrays and graphs, which write what is done with them as MLIR."""
