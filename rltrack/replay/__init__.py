"""The storage that replay buffers are built on."""
