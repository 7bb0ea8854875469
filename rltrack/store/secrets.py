"""Keeping passwords out of what is logged."""

import re

_IN_AUTHORITY = re.compile(r"(://[^\s:/@]*):[^\s]*@")
_IN_QUERY = re.compile(r"([?&](?:password|pwd|token)=)[^\s&'\"]*", re.IGNORECASE)


def redact(text: str) -> str:
    """The text, with the password of any URL in it replaced by stars."""
    return _IN_QUERY.sub(r"\1***", _IN_AUTHORITY.sub(r"\1:***@", text))
