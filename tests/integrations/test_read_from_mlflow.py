"""A run is plotted and compared from MLflow as it is from its folder."""

import pytest

import rltrack
from rltrack.analysis.sources import find_sources
from rltrack.core.tags import Tag
from rltrack.integrations.mlflow.store import store_uri
from rltrack.media.curves import rolling_curve
from rltrack.storage.home import Home
from rltrack.storage.record import was_stopped
from support import train


class StopsFirstSeed(rltrack.Callback):
    def on_episode(self, run, episode):
        if run.seed == 0:
            run.stop("Enough.")


def read(home):
    [source], _ = find_sources(["a"], Home(home))
    stopped = [was_stopped(seed.run) for seed in source.seeds]
    curve = rolling_curve("", [seed.episodes for seed in source.seeds], window=1, stopped=stopped)
    return source, stopped, curve.value.tolist()


def test_stopped_seeds_and_all_other_facts(mlflow, home, tmp_path, monkeypatch, no_plots):
    config = {"seeds": "0-1", "steps": 200, "stop.threshold": 99, "loggers": ["mlflow"]}
    train("random", "CartPole-v1", name="a", callbacks=[StopsFirstSeed], **config)
    local, stopped, curve = read(home)
    assert stopped == [True, False]

    monkeypatch.setenv("MLFLOW_TRACKING_URI", store_uri(home))
    remote, *rest = read(tmp_path / "other")
    assert rest == [stopped, pytest.approx(curve)]
    assert (remote.is_baseline, remote.threshold) == (True, 99)
    for ours, theirs in zip(remote.seeds, local.seeds, strict=True):
        assert ours.summary == theirs.summary.model_copy(update={"evaluations": []})

    for seed in remote.seeds:  # as 0.2.0 logged them
        mlflow.delete_tag(seed.run.run_id, Tag.SUMMARY)
    assert list(read(tmp_path / "other")[1:]) == [stopped, pytest.approx(curve)]
