"""Compiles MLIR text, and runs the result on arrays, through the native extension."""
