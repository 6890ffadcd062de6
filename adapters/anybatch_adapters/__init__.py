"""One module per framework. Each imports its framework, so import only those you need."""
