"""Whether this machine is the one that will do the work."""

from contextvars import ContextVar

FOR_A_CLUSTER = ContextVar("for_a_cluster", default=False)
"""Whether configs are being checked for other machines, whose GPUs and memory are not known."""
