"""Arrays of any library: their devices, their sizes, and what gnnc needs of the library."""
