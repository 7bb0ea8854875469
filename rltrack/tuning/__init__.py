"""Studies: the coordinator, its workers and the confirmation of a winner."""
