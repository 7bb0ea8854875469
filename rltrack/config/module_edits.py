"""What a script has changed in the modules that it imports, as in `maze.FEE = 5`.

Another process imports them anew, and would miss that. The script's text tells which variables it
sets. The rest stay that process's own: they may be a path on its machine, or an env's cursor.
"""

import ast
import importlib
import inspect
import os
import pickle
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, TypeAlias

import cloudpickle

from rltrack.config.source_files import is_installed, own_files
from rltrack.core.objects import can_be_imported

Edits: TypeAlias = dict[tuple[str, str, str], bytes]
"""Pickled values, by their module, their class if any, and their name."""

_NOT_SCRIPTS = (sysconfig.get_path("scripts"), f"{Path(__file__).parents[1]}{os.sep}")
_applied: Edits = {}


def find_edits(named: Collection[str], others: Collection[str]) -> Edits:
    """Search the `named` modules, and the user's own among `others` and their imports."""
    edits = dict(_applied)  # a worker passes them on to the process that films
    if not (scripts := _scripts()):
        return edits
    files = {str(one.path) for one in own_files(more=[*named, *others]).values()}
    names = {name for file, text in scripts if file not in files for name in _names_set(text)}
    for module_name, module in list(sys.modules.items()) if names else ():
        variables = vars(module) if type(module) is ModuleType else {}
        is_used = module_name in named or variables.get("__file__") in files
        if is_used and not module_name.startswith("rltrack") and can_be_imported(module_name):
            for kind, name, value in _variables(variables, names):
                with suppress(Exception):  # a lock or a connection stays each process's own
                    edits[module_name, kind, name] = cloudpickle.dumps(value)
    return edits


def apply_edits(edits: Edits) -> None:
    for (module, kind, name), content in edits.items():
        if _applied.get((module, kind, name)) != content:  # or it would disturb a running job
            owner = importlib.import_module(module)
            setattr(getattr(owner, kind) if kind else owner, name, pickle.loads(content))
            _applied[module, kind, name] = content


def _scripts() -> list[tuple[str, str]]:
    """The files and texts of the user's code that has called rltrack, or of a notebook's cells."""
    main = vars(sys.modules["__main__"])
    files, frame = {main.get("__file__") or ""}, inspect.currentframe()
    while frame := frame and frame.f_back:
        files.add(frame.f_code.co_filename)
    callers = (one for one in files if not one.startswith(_NOT_SCRIPTS))
    own = (Path(one).absolute() for one in callers if not is_installed(one))
    scripts = [(str(one), one.read_text("utf-8", "replace")) for one in own if one.is_file()]
    if "-c" in sys.orig_argv[:-1] and sys.argv[:1] == ["-c"]:
        scripts.append(("", sys.orig_argv[sys.orig_argv.index("-c") + 1]))
    return scripts + [("", cell) for cell in main.get("_ih", ())]


@lru_cache(1000)
def _names_set(text: str) -> frozenset[str]:
    """Those in what it assigns to, and in calls made for their effect, as `maze.set_fee(5)`."""
    targets: list[ast.AST] = []
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
                targets.append(node)
            elif isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
                is_setattr = ast.unparse(call.func).endswith("setattr")
                targets += call.args[:2] if is_setattr else [call.func]
    words = (
        getattr(node, field, None)
        for target in targets
        for node in ast.walk(target)
        for field in ("id", "attr", "value")
    )
    return frozenset(word for word in words if isinstance(word, str))


def _variables(module: dict[str, Any], names: Iterable[str]) -> Iterator[tuple[str, str, Any]]:
    """The module's and its classes' that have these names, or are used by a setter that has."""
    owners = {"": module} | {
        name: dict(vars(one))
        for name, one in module.items()
        if isinstance(one, type) and one.__module__ == module["__name__"]
    }
    wanted = set(names)
    for kind, variables in owners.items():
        for name in variables.keys() & set(names):
            setter = getattr(variables[name], "__func__", None) if kind else variables[name]
            if isinstance(setter, FunctionType) and setter.__module__ == module["__name__"]:
                wanted.update(setter.__code__.co_names)
    wanted = {one for one in wanted if not one.startswith("__")}  # such as a class's __dict__
    for kind, variables in owners.items():
        for name in sorted(variables.keys() & wanted):
            value = variables[name]
            is_code = inspect.isroutine(value) or isinstance(value, type | property)
            home = getattr(getattr(value, "fget", value), "__module__", None)
            if not isinstance(value, ModuleType) and not (is_code and home == module["__name__"]):
                yield kind, name, value
