"""Python prefers the compiled extension of this name, and comes here only if there is none.

The file also shows import-linter, which reads only source, that the module exists.
"""

raise ImportError("gnnc's extension was not built for this Python; build it with ./dev build")
