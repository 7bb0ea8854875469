"""The docstrings of the public names. test_examples.py runs those that train."""

import ast
import builtins
import inspect
import re
import runpy
from functools import reduce

import pytest

import rltrack
from support.manual import PAGES, ROOT

SCRIPT = runpy.run_path(ROOT / "scripts/python_reference.py")
ENTRIES = list(SCRIPT["entries"]())


def each(entries):
    return pytest.mark.parametrize("entry", entries, ids=lambda entry: entry.name)


def imported():
    namespace = {"__name__": "__main__"}
    exec(SCRIPT["IMPORTS"], namespace)
    return namespace


def test_the_page_is_current():
    stored = SCRIPT["PAGE"].read_text(encoding="utf-8")
    assert stored == SCRIPT["render"](), "Run: python scripts/python_reference.py"


def test_the_page_has_all_that_is_exported_and_no_more():
    inner = {f"{m}.{name}" for m in ("nn", "testing") for name in getattr(rltrack, m).__all__}
    listed = {entry.name for entry in ENTRIES} - SCRIPT["RETURNED_BY"].keys()
    assert {*listed, *SCRIPT["TYPES"], "hookimpl"} == {*rltrack.__all__, *inner}


def test_the_manual_the_templates_and_the_example_plugin_import_only_public_names():
    files = [
        *(ROOT / page for page in PAGES),
        *ROOT.glob("rltrack/scaffold/templates/**/*.jinja"),
        *ROOT.glob("plugins/rltrack-example/src/**/*.py"),
    ]
    for file in files:
        text = file.read_text(encoding="utf-8")
        for module, names in re.findall(r"^from (rltrack(?:\.\w+)*) import ([\w, ]+)$", text, re.M):
            public = __import__(module, fromlist=["__all__"]).__all__
            assert set(names.split(", ")) <= {*public, "nn"}, file


@each(ENTRIES)
def test_it_has_a_docstring_with_its_parameters_and_an_example(entry):
    assert entry.example
    for one in (entry, *entry.methods):
        assert one.text, one.name
        arguments = {name.lstrip("*") for name in one.described("Args")}
        taken = {parameter.name for parameter in one.parameters or ()}
        assert arguments <= taken <= {*arguments, *one.described("Attributes")}, one.name
    for method in entry.methods:
        is_the_call = method.name in ("__call__", "forward")
        assert method.example or is_the_call or f"{method.name}(" in entry.example, method.name


@each(ENTRIES)
def test_its_examples_name_things_that_exist(entry):
    namespace = imported()
    for example in (one.example for one in (entry, *entry.methods)):
        nodes = list(ast.walk(ast.parse(example)))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        defined = {node.id for node in names if isinstance(node.ctx, ast.Store)}
        defined |= {getattr(node, key, None) for node in nodes for key in ("name", "arg")}
        assert {node.id for node in names} <= {*defined, *namespace, *vars(builtins)}
        for call in (node for node in nodes if isinstance(node, ast.Call)):
            if re.fullmatch(r"(rltrack|nn)[\w.]+", path := ast.unparse(call.func)):
                module, *attributes = path.split(".")
                function = reduce(getattr, attributes, namespace[module])
                inspect.signature(function).bind(*call.args, **{k.arg: k for k in call.keywords})


@each(list(SCRIPT["entries"](SCRIPT["EXTENDING"])))
def test_an_example_that_needs_no_run_works(entry):
    exec(entry.example, imported())
