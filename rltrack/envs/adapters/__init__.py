"""Each kind of env behind the one interface, `World`. Unity has a package of its own."""
