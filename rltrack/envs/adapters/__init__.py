"""Each kind of env behind the one interface, `Adapter`. Unity has a package of its own."""
