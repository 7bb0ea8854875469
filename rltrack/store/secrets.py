"""Keeping passwords out of what is logged."""

import re

# SQLAlchemy takes a user's name that holds an @, and a password that holds a space.
_IN_AUTHORITY = re.compile(r"(://[^\s:/]*):(?:\S*|[^\n/@]*)@")
_IN_QUERY = re.compile(r"([?&](?:password|pwd|token)=)[^\s&'\"]*", re.IGNORECASE)


def redact(text: str) -> str:
    """The text, with the password of any URL in it replaced by stars."""
    return _IN_QUERY.sub(r"\1***", _IN_AUTHORITY.sub(r"\1:***@", text))
