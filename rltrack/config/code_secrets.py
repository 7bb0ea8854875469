"""Starring the secrets in source code and in a diff, and as little else as can be."""

import re

from rltrack.redaction import STARS, is_secret_name, secrets_in_urls, star_known

_VALUE = r"(?P<value>[^\s'\"{}<>\\]{6,})"
_QUOTE = r"""\\?['"]"""  # a notebook's are escaped
_QUOTED = re.compile(
    rf"""\b(?P<key>[\w-]+)({_QUOTE})?\]?\s*(:\s*str\s*)?[:=]\s*[rb]?{_QUOTE}{_VALUE}{_QUOTE}"""
)
_DEFAULT = re.compile(rf"""(getenv|get|setdefault)\(['"](?P<key>\w+)['"],\s*['"]{_VALUE}['"]""")
_BARE = re.compile(rf"^[-+ ]\s*(export |- )?(?P<key>[\w.-]+)\s*[:=]\s*{_VALUE}", re.MULTILINE)
_HUNK_HEADING = re.compile(r"^(@@ [^@]* @@).*", re.MULTILINE)  # git quotes an earlier line there
_TOKEN = re.compile(
    r"\b(sk-|gh[opsu]_|github_pat_|glpat-|hf_(?=[A-Za-z]{30})|xox[abp]-)[\w-]{20,}|\bAKIA[0-9A-Z]{16}\b"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----.*?-----END [A-Z ]*PRIVATE KEY-----",
    re.DOTALL,
)


def star_code(text: str) -> str:
    """Those of the config, passwords in URLs, well-known tokens, and text under a secret's name."""
    text = _TOKEN.sub(STARS, star_known(text))
    for _, place in reversed(list(secrets_in_urls(text))):
        if not re.search(r"""[{}'"\s]|%s""", text[place]):  # or the code fills it in
            text = f"{text[: place.start]}{STARS}{text[place.stop :]}"
    return _DEFAULT.sub(_star_value, _QUOTED.sub(_star_value, text))


def star_diff(text: str) -> str:
    """In files other than Python's, a value needs no quotes."""
    files = re.split(r"(?m)^(?=diff --git )", star_code(_HUNK_HEADING.sub(r"\1", text)))
    return "".join(
        file if file.partition("\n")[0].endswith(".py") else _BARE.sub(_star_value, file)
        for file in files
    )


def _star_value(match: re.Match[str]) -> str:
    if not is_secret_name(match["key"]):
        return match[0]
    start, end = (index - match.start() for index in match.span("value"))
    return f"{match[0][:start]}{STARS}{match[0][end:]}"
