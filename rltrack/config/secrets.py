"""Replacing secrets and variables' values by references, before a config is stored or shown."""

import hashlib
import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import PrivateAttr

from rltrack.config.validation import validate
from rltrack.config.variables import (
    Secrets,
    fill,
    has_reference,
    is_choice,
    is_pinned,
    is_secret,
    is_secret_variable,
    leaves,
    map_leaves,
    read_json_or_text,
    read_variable,
    remember_secrets,
)
from rltrack.config.yaml_io import KeyPath
from rltrack.core.options import Options
from rltrack.redaction import (
    REFERENCE,
    STARS,
    remember_variable,
    secrets_in_urls,
    without_passwords,
)

_SHAPES_RESULTS = ("agent", "buffer", "noise", "callbacks", "env", "eval", "demos", "params")


class StandIn(NamedTuple):
    path: KeyPath
    text: str
    value: Any


@dataclass(repr=False)
class References:
    """The references that are stored in place of a config's values. Equality ignores them."""

    stand_ins: list[StandIn] = field(default_factory=list, compare=False)
    secrets: dict[str, Any] = field(default_factory=dict, compare=False)
    """The value of each `${secret:KEY}`."""
    variables: dict[str, str] = field(default_factory=dict, compare=False)
    """The value of each `${env:NAME}` that could be a secret."""
    declared: list[KeyPath] = field(default_factory=list, compare=False)
    """The options that are secret whatever their names."""

    def note(self, value: Any, written: Any, path: KeyPath, kept: Secrets) -> None:
        """Record the references for `value`, which was validated from `written` and `kept`."""
        texts = {place: one for place, one in leaves(written, path) if has_reference(one)}
        for place, text in texts.items():
            for _, source, name in REFERENCE.findall(text):
                if source.lower() == "secret" and name in kept:
                    self.secrets[name] = kept[name]
                elif (
                    source.lower() == "env"
                    and not is_pinned(place)
                    and (found := read_variable(name)) is not None
                ):
                    self.variables[name] = found

        def visit(inner: Any, place: KeyPath) -> None:
            # A pinned list may have been rearranged, as seeds are, so its items stay values.
            has_parts = isinstance(inner, dict) or (
                isinstance(inner, list) and not is_pinned(place)
            )
            if has_parts and place not in texts:
                for key, one in inner.items() if isinstance(inner, dict) else enumerate(inner):
                    visit(one, (*place, str(key)))
            elif not is_choice(place, inner):
                text = texts.get(place, inner)
                text = text if is_pinned(place) else self.conceal(text, place)
                if has_reference(text):
                    self.stand_ins.append(StandIn(place, text, inner))

        visit(value, path)

    def conceal(self, value: Any, path: KeyPath) -> Any:
        """Replace each literal secret by a reference, and add the secret to `secrets`."""
        return map_leaves(self._conceal, value, path)

    def put_into(self, data: Any, path: KeyPath = (), *, pinned: bool = True) -> Any:
        """Write the references into `data`, which is at `path`. Pinned ones only with `pinned`."""
        for place, text, value in self.stand_ins:
            if place[: len(path)] == path:
                *above, last = place[len(path) :]
                branch = reduce(lambda tree, key: tree[_index(tree, key)], above, data)
                # A pinned value may have been replaced since, as `seeds` is for each seed.
                if not is_pinned(place) or (pinned and branch[_index(branch, last)] == value):
                    branch[_index(branch, last)] = text
        return data

    def pinned(self) -> dict[str, Any]:
        """The values that a run keeps, by key. A name is resolved by now, and a path absolute."""
        return {".".join(path): value for path, _, value in self.stand_ins if is_pinned(path)}

    def fingerprints(self) -> dict[str, str]:
        """Return checksums of the non-secret variables that affect results, to tell runs apart."""
        shaping, secret = set(), set()
        for place, text, value in self.stand_ins:
            in_urls = [str(value)[part] for _, part in secrets_in_urls(str(value))]
            for name in self.variables.keys() & {name for *_, name in REFERENCE.findall(text)}:
                if place[0] in _SHAPES_RESULTS and not is_pinned(place):
                    shaping.add(name)
                is_named = is_secret_variable(name, place)
                if is_named or _is_under(place, self.declared) or self.variables[name] in in_urls:
                    secret.add(name)
        return {name: variable_checksum(self.variables[name]) for name in sorted(shaping - secret)}

    def remember(self) -> None:
        """Redact the secrets from this process's messages from now on."""
        for name, value in self.variables.items():
            remember_variable(name, value)
        for place, _, value in self.stand_ins:
            remember_secrets(value, place, is_declared=_is_under(place, self.declared))
        remember_secrets(self.secrets, (), is_declared=True)

    def _conceal(self, path: KeyPath, value: Any) -> Any:
        key = ".".join(path)
        is_declared = _is_under(path, self.declared) and value not in (None, "")
        if (is_declared or is_secret(path, value)) and not has_reference(value):
            return self._keep(key, value)
        if isinstance(value, str):
            for name, part in reversed(list(secrets_in_urls(value))):
                if value[part] != STARS:
                    reference = self._keep(f"{key}.{name}", value[part])
                    value = f"{value[: part.start]}{reference}{value[part.stop :]}"
        return value

    def _keep(self, key: str, value: Any) -> str:
        name = stem = re.sub(r"[^\w.-]", "_", key)
        count = 1
        while self.secrets.setdefault(name, value) != value:
            count += 1
            name = f"{stem}-{count}"
        return f"${{secret:{name}}}"


class Storable(Options):
    """A config whose fields hold real values. Store and print only `as_data` or `as_params`."""

    _path: ClassVar[KeyPath] = ()
    _references: References = PrivateAttr(default_factory=References)

    @classmethod
    def from_stored(
        cls, data: Any, kept: Secrets, params: Mapping[str, Any], unused: Collection[str] = ()
    ) -> Self:
        """Rebuild a config from `as_data`, given its run's secrets, and its params or `pinned`.

        The fields in `unused` stay as they are stored, so that nobody is asked for their secrets.
        """

        def value_of(place: KeyPath, leaf: Any) -> Any:
            if place[len(cls._path)] in unused:
                return leaf
            key = ".".join(place)
            is_settled = has_reference(leaf) and is_pinned(place) and key in params
            return params[key] if is_settled else fill(leaf, place, kept)

        values = map_leaves(value_of, data, cls._path)
        return validate(cls, values, [], cls._path).written_as(data, kept)

    @property
    def references(self) -> References:
        return self._references

    def written_as(self, written: Any, kept: Secrets) -> Self:
        """A copy that is stored with the references in `written`, and with none of its secrets."""
        references = References(declared=list(self._declared_secrets()))
        references.note(self.model_dump(mode="json"), written, self._path, kept)
        return self.with_references(references)

    def with_references(self, references: References) -> Self:
        copy = self.model_copy()
        copy._references = references
        references.remember()
        return copy

    def as_data(self) -> dict[str, Any]:
        return self._references.put_into(self.model_dump(mode="json"), self._path)

    def as_params(self) -> dict[str, Any]:
        """Return the config as params, with pinned values in place of their references."""
        return self._references.put_into(self.model_dump(mode="json"), self._path, pinned=False)

    def _declared_secrets(self) -> Iterable[KeyPath]:
        return ()


def variable_checksum(text: str) -> str:
    if len(text) < 8 and isinstance(number := read_json_or_text(text), int | float):
        text = str(number)  # 2.50 is 2.5
    return f"#{hashlib.sha256(os.fsencode(without_passwords(text))).hexdigest()[:4]}"


def _index(tree: Any, key: str) -> Any:
    return int(key) if isinstance(tree, list) else key


def _is_under(path: KeyPath, roots: Collection[KeyPath]) -> bool:
    return any(path[: len(root)] == root for root in roots)
