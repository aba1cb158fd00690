// Prints the loader's kernels. The build runs it, and does not install it.

#include "gnnc/Kernels/PlaceTiles.h"

#include <iostream>

int main() { return (std::cout << mlir::gnn::printTileKernels()).flush().good() ? 0 : 1; }
