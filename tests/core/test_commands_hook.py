import os
import subprocess
import sys

import pytest

PLUGIN = """
import click, rltrack
print("loading")

@click.command()
@click.argument("who")
def greet(who):
    'Say hello.'
    if who == "nobody":
        raise rltrack.InputError("Name somebody.")
    click.echo(f"Hello, {who}")

@rltrack.hookimpl
def rltrack_commands():
    return {"greet": greet, "runs": greet, "heavy": "heavy:run", "bare": "os:getcwd"}
"""


@pytest.fixture(autouse=True)
def _plugin(install, tmp_path):
    (tmp_path / "heavy.py").write_text("import torch, no_such_library")
    install("greeter", PLUGIN)


def test_a_plugin_adds_commands_and_keeps_its_names(cli):
    assert cli("greet", "you").stdout == cli("runs", "you").stdout == "Hello, you\n"
    assert cli("rltrack:runs", "--json").data == {"runs": []}
    assert cli("greet", "nobody", code=2).stderr == "Error: Name somebody.\n"
    listed = cli("plugins", "list", "--json").data["plugins"]
    assert {"kind": "command", "name": "greet", "package": "greeter", "version": "1.2"} in listed
    assert "greet (command): Say hello." in cli("plugins", "show", "greet").stdout


def test_a_broken_command_spoils_only_itself(cli):
    assert "no_such_library" in cli("heavy", code=2).stderr
    assert "@click.command()" in cli("bare", code=2).stderr
    assert "No such command" in cli("absent", code=2).stderr


def test_help_lists_commands_without_importing_anything_heavy():
    env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    command = [sys.executable, "-m", "rltrack", "--help"]
    result = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.stdout.startswith("Usage")
    assert "Say hello." in result.stdout
    assert "From the plugin greeter." in result.stdout
    assert "click" in imported
    assert not imported & {"torch", "gymnasium", "mlflow", "optuna", "pandas"}
