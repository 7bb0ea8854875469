"""Each kind of env behind the one interface, `EnvAdapter`. Unity has a package of its own."""
