"""A command as a list of words, and the placeholders in them. No shell is involved."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

from rltrack.errors import InputError
from rltrack.redaction import STARS, redact_arguments

# JSON, and a shell's or Hydra's ${name}, are left alone. {{name}} stands for {name} itself.
_PLACEHOLDER = re.compile(r"\{\{([^\W\d][\w.-]*)\}\}|(?<!\$)\{([^\W\d][\w.-]*)\}")
_QUOTED = re.compile(r""""(\\.|[^"\\])*"|'[^']*'|\\.""")
_SHELL_OPERATOR = re.compile(r"(?<!\S)(&&?|\|\|?|;|<|\d?>>?(&\d)?|&>)(?!\S)")
_ENV_OPTION = re.compile(r"(--)?(env([-_]?(id|name))?|gym[-_]id|task)", re.IGNORECASE)
_PYTHON = re.compile(r"(python|pypy|py)[\d.]*t?(\.exe)?", re.IGNORECASE)
_EXAMPLE = "python ppo.py --seed {seed}"


def split_command(given: Any) -> list[str]:
    """From a list of words, or from a line that is quoted as for a shell."""
    words = _split(given) if isinstance(given, str) else given
    if not (isinstance(words, list | tuple) and words):
        raise InputError(f"command should be a line such as `{_EXAMPLE}`, or a list of words.")
    words = list(map(_as_word, words))
    if re.match(r"\w+=", words[0]):
        raise InputError("No shell runs the command. Set variables as in `env NAME=VALUE python`.")
    return words


def join_command(words: Sequence[str]) -> str:
    """As it could be typed again. Braces need no quotes here, as they would in a shell."""
    is_plain = re.compile(r"[\w@%+=:,./{}$-]+").fullmatch
    return " ".join(word if is_plain(word) else shlex.quote(word) for word in words)


def placeholders(words: Sequence[str]) -> list[str]:
    """In lower case, as all keys of a config are."""
    names = (match[2] for word in words for match in _PLACEHOLDER.finditer(word))
    return list(dict.fromkeys(name.lower() for name in names if name))


def fill_placeholders(words: Sequence[str], values: Mapping[str, Any]) -> list[str]:
    """A value stays within its word. Only a list that is a whole word becomes several."""

    def text_of(found: re.Match[str]) -> str:
        return _as_argument(values[found[2].lower()]) if found[2] else found[0][1:-1]

    filled: list[str] = []
    for word in words:
        whole = _PLACEHOLDER.fullmatch(word)
        if whole and isinstance(value := values.get(str(whole[2]).lower()), list):
            filled += map(_as_argument, value)
        else:
            expanded = f"{Path.home()}{word[1:]}" if word.startswith("~/") else word
            filled.append(_PLACEHOLDER.sub(text_of, expanded))
    return filled


def secret_words(words: Sequence[str]) -> Iterator[int]:
    """The places of those that follow a secret's name, as in `--api-key X` or `token=X`."""
    named = [word.partition("=")[0] + "=value" * ("=" in word) for word in words]
    for index, redacted in enumerate(redact_arguments(named)):
        if redacted.endswith(STARS) and (index or "=" in redacted):
            yield index


def script_name(words: Sequence[str]) -> str:
    """What users would call it: `ppo.py`, the module after `-m`, or else the program."""
    for before, word in zip(["", *words], words, strict=False):
        if before == "-m" or re.fullmatch(r"[^=]*\.(py|sh|jl)", word):
            return PurePath(word).name
    return PurePath(words[0]).name


def module_place(words: Sequence[str]) -> int | None:
    """That of the module in `python -m module`. A script's own `-m` is something else."""
    for index, word in enumerate(words[:-1]):
        if word == "-m":
            program = next((one for one in reversed(words[:index]) if not one.startswith("-")), "")
            return index + 1 if _PYTHON.fullmatch(PurePath(program).name) else None
    return None


def env_named(words: Sequence[str]) -> str:
    """By a usual option, such as `--env-id CartPole-v1` or `task=Ant`. Empty if there is none."""
    for word, following in zip(words, [*words[1:], ""], strict=True):
        option, _, value = word.partition("=")
        name = value or following * option.startswith("-")
        if _ENV_OPTION.fullmatch(option) and name and "=" not in name:  # not Docker's --env A=1
            return name
    return ""


def _split(line: str) -> list[str]:
    line = re.sub(r"\\\r?\n", " ", line)
    bare = _QUOTED.sub("_", line)
    if operator := _SHELL_OPERATOR.search(bare):
        raise InputError(
            f"No shell runs the command, so `{operator[0]}` would reach the script as an argument. "
            "Quote it if that is meant, or put the line in a shell script and run that."
        )
    if odd := re.search("[“”‘’\xa0]|(?<!\\S)[–—]", bare):
        raise InputError(
            f"The command has {odd[0]!r}, as a word processor types it. Use plain quotes, "
            "hyphens and spaces."
        )
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if os.name == "nt":  # where a backslash belongs to a path
        lexer.escape = ""
    try:
        return list(lexer)
    except ValueError:
        raise InputError("The command has a quote that is not closed.") from None


def _as_word(item: Any) -> str:
    """In a YAML list, an unquoted `{seed}` is read as a mapping."""
    is_placeholder = isinstance(item, dict) and list(item.values()) == [None]
    return f"{{{min(item)}}}" if is_placeholder else _as_argument(item)


def _as_argument(value: Any) -> str:
    """`1e5` has been read as a float, which an option of type int would refuse."""
    if isinstance(value, list | dict):
        return json.dumps(value, separators=(",", ":"))
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e15
    return str(int(value) if is_whole else value)
