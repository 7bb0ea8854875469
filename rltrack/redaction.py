"""Telling what is a secret, and taking secrets out of text that is only to be read.

Nothing that has been redacted is ever read back: configs are stored with references instead.
"""

import json
import re
from collections.abc import Iterator, Sequence
from urllib.parse import quote, quote_plus, unquote

STARS = "***"
REFERENCE = re.compile(r"\$(\$?)\{\s*(env|secret)\s*:\s*([^{}]*?)\s*\}", re.IGNORECASE)
"""With a second dollar sign, it stands for itself."""

_SECRET_NAME = re.compile(
    r"(password|passwd|passphrase|secret|credentials?|authorization|(^|_)(pwd|auth|cookie)"
    r"|(?<![be]os_)(?<!pad_)(?<!unk_)(?<!mask_)token"
    r"|(api|access|account|auth|client|encryption|licen[cs]e|private|secret|signing)_?key)$"
)
# SQLAlchemy takes a user's name that holds an @, and a password that holds a space or a slash.
_LOGIN = re.compile(
    r"""://[^\s:/?#\[]*:(?!\d+[/?#\s,'"])(?P<password>([^\s@]+|[^\n/@]+)(@[^\s/@?#]*)*)@"""
    r"|https?://(?P<token>[\w.~%-]{16,})@"
)
_PARAMETER = re.compile(r"""(?<=[?&;])([\w-]+)=(?=([^\s&'"]+))""")
_SECRET_IF_LONG = re.compile(r"key|sig|.*signature", re.IGNORECASE)
_ASSIGNMENT = re.compile(
    r"""(?<![?&;\w-])([\w-]+)['"]?(?:=|:\s+)(?=((?<==).+|"[^"]*"|'[^']*'|[^,}\]]+))""", re.DOTALL
)
_NO_SECRET = re.compile(r"true|false|null|\d{1,3}|.*\$\{.*", re.IGNORECASE)

_LONG_ENOUGH_TO_HIDE = 8

_known: dict[str, str] = {}
_variables: dict[str, str] = {}


def is_secret_name(name: str) -> bool:
    """True of `api_key`, `authToken` and `DB_PASSWORD`, but not of `max_tokens` or `key`."""
    return bool(_SECRET_NAME.search(re.sub(r"[\W_]+", "_", name).lower()))


def secrets_in_urls(text: str) -> Iterator[tuple[str, slice]]:
    """The name and the place of each password or token, in order. References are no secrets."""
    # As digits, a reference passes for a port or a name, and its own colon misleads nothing.
    plain = REFERENCE.sub(lambda found: "0" * len(found[0]), text)
    places = [(m.span(str(m.lastgroup)), str(m.lastgroup)) for m in _LOGIN.finditer(plain)]
    places += [
        (m.span(2), m[1])
        for m in _PARAMETER.finditer(plain)
        if is_secret_name(m[1]) or (_SECRET_IF_LONG.fullmatch(m[1]) and len(m[2]) >= 16)
    ]
    reached = 0
    for (start, end), name in sorted(places):
        if start >= reached and plain[start:end] == text[start:end]:
            reached = end
            yield name, slice(start, end)


def without_passwords(text: str) -> str:
    """With stars for the secrets in its URLs. The same text always gives the same result."""
    for _, place in reversed(list(secrets_in_urls(text))):
        text = f"{text[: place.start]}{STARS}{text[place.stop :]}"
    return text


def remember(secret: str, stand_in: str = STARS) -> None:
    """From now on, `redact` knows it, also as a traceback, a URL or YAML would spell it."""
    spellings = {secret, repr(secret)[1:-1], json.dumps(secret)[1:-1], secret.replace("'", "''")}
    spellings |= {quote(secret, safe=""), quote_plus(secret), unquote(secret)}
    spellings |= {line for line in secret.splitlines() if len(line) >= 16}
    _known.update(
        {one: stand_in for one in spellings if _known.get(one) != STARS and one.strip("* ")}
    )


def remember_variable(name: str, value: str) -> None:
    """One that a config has read. A short value could be any word or number of a message."""
    if len(value) >= _LONG_ENOUGH_TO_HIDE:
        _variables[name] = value
        remember(value, f"${{env:{name}}}")


def split_at_variables(text: str) -> list[str]:
    """Pieces of `text`, and between each two the name of the variable whose value was there."""
    names = {value: name for name, value in list(_variables.items()) if value in text}
    if not names:
        return [text]
    pieces = re.split(f"({'|'.join(map(re.escape, sorted(names, key=len, reverse=True)))})", text)
    pieces[1::2] = [names[value] for value in pieces[1::2]]
    return pieces


def join_with_variables(pieces: Sequence[str]) -> str | None:
    """Undo `split_at_variables`, with today's values. None if no config has read one of them."""
    if any(name not in _variables for name in pieces[1::2]):
        return None
    return "".join(_variables[one] if index % 2 else one for index, one in enumerate(pieces))


def redact(text: str) -> str:
    """Without the secrets that this process has met, and without any URL's."""
    if found := sorted((one for one in list(_known) if one in text), key=len, reverse=True):
        pattern = "|".join([REFERENCE.pattern, *map(_pattern_of, found)])
        text = re.sub(pattern, lambda match: _known.get(match[0], match[0]), text)
    return without_passwords(text)


def star_known(text: str) -> str:
    """Unlike `redact`, it leaves alone the values of variables that are no secrets."""
    found = [one for one in list(_known) if one in text and _known[one] == STARS]
    patterns = map(_pattern_of, sorted(found, key=len, reverse=True))
    return re.sub("|".join(patterns), STARS, text) if found else text


def holds_secret(text: str) -> bool:
    found = (one for one in list(_known) if one in text and _known[one] == STARS)
    return any(re.search(_pattern_of(one), text) for one in found)


def redact_arguments(arguments: Sequence[str]) -> list[str]:
    """Also without what follows a secret's name: `--api-key X`, `token=X` or `{token: X}`."""
    redacted = []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        is_value = before.startswith("--") and "=" not in before and not argument.startswith("--")
        text = STARS if is_value and is_secret_name(before) else redact(argument)
        for match in reversed(list(_ASSIGNMENT.finditer(text))):  # so that earlier places hold
            if is_secret_name(match[1]) and not _NO_SECRET.fullmatch(match[2]):
                text = f"{text[: match.start(2)]}{STARS}{text[match.end(2) :]}"
        redacted.append(text)
    return redacted


def _pattern_of(secret: str) -> str:
    """One that could be a part of an innocent word or number counts only where it stands alone."""
    if len(secret) < 6 or secret.isalpha():
        return rf"(?<![^\W_])(?<!\d\.){re.escape(secret)}(?![^\W_])(?!\.\d)"
    return re.escape(secret)
