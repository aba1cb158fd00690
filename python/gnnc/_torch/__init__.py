"""Everything that imports torch. It is imported only once a tensor has been seen."""
