"""Events, conditions, the store and the fold. Nothing here does I/O or reads a clock."""
