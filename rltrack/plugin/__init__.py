"""What a plugin is: the hooks, their discovery and the four base classes."""
