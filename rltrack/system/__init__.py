"""The operating system: child processes, signals, crashes and the C compiler."""
