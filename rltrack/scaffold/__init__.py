"""Starting a plugin: a package, written from templates."""
