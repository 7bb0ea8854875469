"""All the code that knows a third-party service."""
