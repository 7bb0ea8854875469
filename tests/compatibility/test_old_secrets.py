"""0.1.0 kept secrets in the manifest and in checkpoints, and put stars in config.yaml."""

import json

import pytest
import torch

import rltrack
from rltrack.config.yaml_io import dump_yaml, read_yaml
from support import train
from support.locked import MAP, holders, new_secret, url_with_secrets
from support.studies import tune

STARRED = {"url": "sim://ann:***@b?token=***&level=1", "image": "http://h:***@2x.png"}


@pytest.fixture
def old(no_plots):
    kwargs = {"url": url_with_secrets(), "image": MAP}
    config = {"env.kwargs": kwargs, "eval.every": 10, "agent.code": (code := new_secret())}
    folder = train("support.locked:Licensed", "support.locked:Locked", steps=20, **config).folder
    (folder / "secrets.json").unlink()
    manifest = json.loads((folder / "manifest.json").read_text())
    stored = manifest["config"]
    stored["agent"]["code"], stored["env"]["kwargs"] = code, STARRED
    (folder / "config.yaml").write_text(dump_yaml(stored))
    stored["env"]["kwargs"] = kwargs
    (folder / "manifest.json").write_text(json.dumps(manifest))
    snapshot = torch.load(folder / "checkpoints/best.pt")
    snapshot |= {"agent": stored["agent"], "env": stored["env"]}
    torch.save(snapshot, folder / "checkpoints/best.pt")
    return folder


def test_its_values_are_found_in_the_manifest_and_spread_no_further(old, cli):
    assert cli("eval", old.name, "--json").data["mean"] == 5
    again = rltrack.train(old / "config.yaml")
    assert holders(again.folder) == ["secrets.json"]
    assert rltrack.resume(old.name, steps=30).status == "FINISHED"
    assert holders(old) == ["manifest.json"]
    assert cli("eval", old.name, "--json").data["mean"] == 5


def test_stars_with_no_value_behind_them_are_refused(old, cli, tmp_path):
    (tmp_path / "copy.yaml").write_text((old / "config.yaml").read_text())
    assert "env.kwargs.url needs a secret" in cli("train", "copy.yaml", code=2).stderr
    mended = [f"--set=env.kwargs.url={url_with_secrets()}", f"--set=env.kwargs.image={MAP}"]
    cli("train", "copy.yaml", *mended, "--dry-run")


@pytest.mark.slow
def test_a_study_that_is_extended_still_finds_them(cli, no_plots, workers_skip_plots):
    kwargs = {"url": url_with_secrets(), "image": MAP}
    config = {"env.kwargs": kwargs, "seeds": 0, "tune.trials": 1}
    folder = tune(env="support.locked:Locked", name="s", **config).folder
    (folder / "secrets.json").unlink()
    manifest = json.loads((folder / "manifest.json").read_text())
    del manifest["definition"]["pinned"]
    manifest["definition"]["base"]["env"]["kwargs"] |= kwargs
    (folder / "manifest.json").write_text(json.dumps(manifest))
    for path in [*folder.rglob("config.yaml"), folder / "best.yaml"]:
        stored = read_yaml(path).data
        stored["env"]["kwargs"] |= STARRED
        path.write_text(dump_yaml(stored))

    trials = rltrack.resume("s", trials=2).trials
    assert list(trials.state) == ["COMPLETE"] * 2
    assert cli("eval", "s", "--json").data["mean"] == pytest.approx(trials.value.max())
    for path in folder.rglob("config.yaml"):
        if path.parent != folder:
            cli("train", path, "--dry-run")
    assert holders(folder) == ["manifest.json"]
