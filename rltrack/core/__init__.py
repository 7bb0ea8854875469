"""What plugins build on: the base classes, the hooks and the plugin manager."""
