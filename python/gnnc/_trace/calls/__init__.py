"""What the operators, methods and library calls of a traced function mean."""
