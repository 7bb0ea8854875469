"""What every run does beside learning, on the hooks that plugins get. See ../assembly.py."""
