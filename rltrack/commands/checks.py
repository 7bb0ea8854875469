"""Refusing a command that could not run, before anything is created."""

import logging
import shutil
from pathlib import Path

from rltrack.commands.resources import gpus_of
from rltrack.config.command import CommandConfig
from rltrack.config.command_words import placeholders
from rltrack.errors import InputError


def check_command(config: CommandConfig, *, is_local: bool = True) -> CommandConfig:
    """A cluster's machines may have programs and GPUs that this one lacks."""
    if is_local:
        gpus_of(config.device)
        if not shutil.which(program := config.arguments(0, Path())[0]):
            advice = f" Write `python {program}`." * program.endswith(".py")
            raise InputError(f"There is no program {program!r}.{advice}")
    if config.steps and "steps" not in placeholders(config.command):
        logging.getLogger("rltrack").warning(
            "The command has no {steps}, so `steps` is taken to be what the script does anyway."
        )
    return config
