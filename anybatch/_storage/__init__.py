"""How the columns of a table lie in memory, and selecting rows of them without reading any."""
