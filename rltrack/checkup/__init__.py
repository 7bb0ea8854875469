"""`rltrack doctor`: what this machine has, and proof that training works on it."""
