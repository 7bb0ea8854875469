"""The user's code and Python objects that a child process needs, and cannot import.

That is the objects from Python, what the script defines, and the envs that it has registered. They
go as pickles, through pipes and Dask's connections, and never to disk.
"""

import io
import pickle
import sys
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs.registration import EnvSpec

from rltrack.config.env_names import extend_import_path, find_spec, folders_of, prepare_for_envs
from rltrack.config.module_edits import Edits, apply_edits, find_edits
from rltrack.config.python_objects import modules_named
from rltrack.config.schema import EnvConfig, RunConfig
from rltrack.config.variables import leaves
from rltrack.core import objects, references
from rltrack.core.objects import can_be_imported
from rltrack.errors import InputError, describe

_SCRIPT = "__main__"


@dataclass(frozen=True, repr=False)
class UserCode:
    needed: bytes
    other_envs: list[bytes]
    """Those that are registered, since a lambda may make any."""
    folders: list[str]
    """Where the user's own modules are."""
    edits: Edits
    copies: dict[str, str] = field(default_factory=lambda: dict(references.COPIES))

    def unpack(self) -> None:
        """Load the code and the objects. Call it in the child process."""
        references.COPIES.update(self.copies)
        extend_import_path(self.folders)
        prepare_for_envs()
        # A package that is imported later registers its envs again.
        warnings.filterwarnings("ignore", ".*Overriding environment")
        for content in self.other_envs:
            with suppress(Exception):  # this machine may lack its package
                _load(content)
        apply_edits(self.edits)
        _load(self.needed)


def pack(config: RunConfig | EnvConfig) -> UserCode:
    """Pickle what a config needs, except its loggers. Raise InputError if that is impossible."""
    env = config.env if isinstance(config, RunConfig) else config
    data = config.model_dump(exclude={"loggers"})
    needed = objects.objects_in(data)
    if missing := [one for one in needed if not objects.is_available(one)]:
        raise objects.missing_objects_error(missing, {})
    held = {reference: objects.KNOWN_OBJECTS[reference] for reference in needed}
    is_from_module = env.id.rpartition(":")[0] not in ("", _SCRIPT)  # which registers it again
    spec = None if is_from_module else find_spec(env.id)

    other_envs, modules = [], set[str]()
    for other in list(gymnasium.registry.values()) if held else ():
        with suppress(Exception):  # pickling someone's objects can raise anything
            other_envs.append(_dump({}, other, {}, modules))
    named = set(modules_named(data, () if isinstance(config, RunConfig) else ("env",)))
    try:
        content = _dump(held, spec, data, met := set[str]())
    except Exception as error:
        raise InputError(
            f"{_first_unpicklable(held) or 'What the script defines'} cannot be sent to another "
            f"process ({describe(error)}). Open files, sockets and locks inside the env or the "
            "component, or move it to a module."
        ) from error
    modules |= met
    if spec and isinstance(spec.entry_point, str):
        named.add(spec.entry_point.partition(":")[0])
    edits = find_edits(named, met)
    own = sorted({name.partition(".")[0] for name in modules} - sys.stdlib_module_names)
    folders = folders_of(name for name in own if not name.startswith(("rltrack", _SCRIPT)))
    return UserCode(content, other_envs, list(dict.fromkeys([*env.import_paths, *folders])), edits)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles code by value if it cannot be imported, and records the modules that it uses."""

    def __init__(self, file: io.BytesIO, modules: set[str]) -> None:
        super().__init__(file)
        self.modules = modules
        self.classes_of_script: dict[str, type] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType | ModuleType):
            name = value.__name__ if isinstance(value, ModuleType) else value.__module__
            if name == _SCRIPT and isinstance(value, type):
                self.classes_of_script[value.__name__] = value
            if name in sys.modules and name not in {*self.modules, _SCRIPT}:
                self.modules.add(name)
                if not can_be_imported(name):
                    cloudpickle.register_pickle_by_value(sys.modules[name])
        return super().reducer_override(value)


def _dump(held: Any, spec: EnvSpec | None, data: Any, modules: set[str]) -> bytes:
    """The script's classes follow under their names, by which a checkpoint knows its records."""
    entry_point = spec.entry_point if spec else None
    if isinstance(entry_point, str):
        modules.add(entry_point.partition(":")[0])
    script = vars(sys.modules[_SCRIPT])
    texts = {text for _, text in leaves([data, entry_point]) if isinstance(text, str)}
    named = {name: value for name, value in script.items() if f"{_SCRIPT}:{name}" in texts}
    stream = io.BytesIO()
    pickler = _Pickler(stream, modules)
    pickler.dump((held, spec, named))
    pickler.dump(pickler.classes_of_script)
    return stream.getvalue()


def _load(content: bytes) -> None:
    unpickler = pickle.Unpickler(io.BytesIO(content))
    held, spec, named = unpickler.load()
    objects.KNOWN_OBJECTS.update(held)
    vars(sys.modules[_SCRIPT]).update(unpickler.load() | named)
    if spec:
        gymnasium.registry[spec.id] = spec


def _first_unpicklable(held: dict[str, objects.KnownObject]) -> str | None:
    for reference, one in held.items():
        try:
            _dump(one, None, {}, set())
        except Exception:
            return f"{reference.rpartition(':')[2]} ({one.origin})"
    return None
