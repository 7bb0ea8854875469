"""How an agent's methods are run: eagerly, or traced and compiled."""
