"""Building C with the machine's compiler, and caching what was built."""
