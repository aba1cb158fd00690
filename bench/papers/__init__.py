"""Models that gnnc was not tuned to, written from their papers in plain PyTorch and PyG.

None imports gnnc, and none may be changed to suit it. They leave dropout out, since its masks
differ between compilers and the results could then not be compared.
"""
