"""The checks of `rltrack plugins check`, for a plugin's own tests."""

from rltrack.testing.suite import check

__all__ = ["check"]
