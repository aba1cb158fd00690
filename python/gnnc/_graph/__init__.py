"""Real graphs, and the arrays that kernels need of them."""
