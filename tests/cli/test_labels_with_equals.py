import pytest

import rltrack
from rltrack.analysis.sources import find_sources
from rltrack.storage.home import Home
from support import train


def test_a_label_and_a_name_may_both_contain_equals(no_plots):
    train("random", "CartPole-v1", name="abl", seeds="0-1", steps=60)
    train("random", "CartPole-v1", name="lr=1", steps=60)

    def found(*texts):
        sources, _ = find_sources(texts, Home())
        return {source.label: [seed.name for seed in source.seeds] for source in sources}

    assert found("reg=0=abl/seed-0", "reg=0.1=abl/seed-1") == {
        "reg=0": ["abl seed 0"],
        "reg=0.1": ["abl seed 1"],
    }
    for label in ("a", "a=1, b=2", "a==b", "abl/fast", "a="):
        assert found(f"{label}=lr=1") == found(f"{label}=lr*") == {label: ["lr=1"]}
    assert found("lr=1") == {"lr=1": ["lr=1"]}
    with pytest.raises(rltrack.InputError, match="no run, study or log 'abll'"):
        found("reg=0=abll")
