"""Ports for test servers. The usual one, 5000, may be taken by another test run at any moment."""

import socket


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
