"""The names and arguments of the package `deltalake`, version 1.7, on Weir's engine."""
