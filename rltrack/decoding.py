"""Turning the bytes of a user's file into text."""

from codecs import BOM_UTF16_BE, BOM_UTF16_LE


def decode(content: bytes, errors: str = "strict") -> str:
    """A file is UTF-8, unless its byte-order mark says UTF-16. Nothing is guessed."""
    is_utf_16 = content.startswith((BOM_UTF16_LE, BOM_UTF16_BE))
    return content.decode("utf-16" if is_utf_16 else "utf-8-sig", errors)
