import subprocess
import sys

import pytest

from rltrack import InputError
from rltrack.core.registry import registry
from rltrack.testing import check
from support import broken
from support.plugins import PlainAgent

QUICK = ("dqn", "console")
NEEDS_A_SERVER = ("visdom",)  # checked in test_loggers.py
# GAC passes with its defaults too, but takes two minutes over it.
SMALLER = {"gac": ["--set=agent.actor_samples=4", "--set=agent.hidden=[32, 32]"]}
BUILT_IN = [
    pytest.param(entry.name, marks=() if entry.name in QUICK else pytest.mark.slow)
    for entry in registry().entries
    if entry.package == "rltrack" and entry.name not in NEEDS_A_SERVER
]


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_built_in_passes(name, cli, tmp_path):
    result = cli("plugins", "check", name, *SMALLER.get(name, ()), "--json").data
    assert result["passed"]
    skipped = [one["name"] for one in result["checks"] if one["status"] != "passed"]
    assert skipped == (["engines"] if name == "random" else [])
    assert not list(tmp_path.iterdir())


DEFECTS = [
    ("SearchesBeyondItsBounds", "options", "range of lr.*greater than 0"),
    ("ReusesAnOptimizersOption", "options", "reads `alpha` as: Decay rate of rmsprop"),
    ("KeepsAnAxis", "shapes", r"act gave actions of shape \(1, 1\), not \(1,\)"),
    ("ReturnsItsLoss", "shapes", "a Tensor, not an rltrack.Update"),
    ("LogsAVector", "shapes", "`loss/rows` that is not one number"),
    ("GivesOnePriority", "shapes", "`priority` the shape"),
    ("Raises", "shapes", r"no 'advantage'.*in update, .*broken.py, line \d+"),
    ("Diverges", "shapes", "Diverged at step 16"),
    ("DrawsFromNumpy", "seeding", "global generator of np.random"),
    ("LeavesAGeneratorUnseeded", "seeding", "two results. Look at self.rng"),
    ("CountsInAClosure", "checkpoint", "calls .in the closure of count. changes in training"),
    ("CountsOnItsClass", "checkpoint", "CountsOnItsClass.calls .a class attribute"),
    ("ForgetsItsCount", "checkpoint", "self.counter.calls was not restored"),
    ("CountsInAClosure", "engines", "calls .in the closure of count., which a graph would freeze"),
    ("CountsOnItsClass", "engines", "CountsOnItsClass.calls .a class attribute.*freeze"),
    ("CountsInAGlobal", "engines", "TOTALS.*'updates'.*freeze"),
    ("CountsInAListOfTensors", "engines", r"`self.calls\[0\]`. Keep such state in a tensor"),
    ("CountsInAnIterator", "engines", "self.calls, which a graph would freeze"),
    ("CountsInAnObject", "engines", "self.counter.calls, which a graph would freeze"),
    ("UsesAStockOptimizer", "engines", "rltrack.nn.Optimizer"),
    ("ReplacesATensor", "engines", "self.scale.*updated in place"),
    ("BranchesOnAFloatOption", "engines", "branches on.*float option"),
    ("ChangesItsShapes", "engines", "shapes"),
    pytest.param("LeavesForNumpy", "engines", "takes a number out", marks=pytest.mark.slow),
    pytest.param("NeverBootstraps", "learning", "did not learn", marks=pytest.mark.slow),
    ("NeverLearns", "learning", "did not learn"),
    ("ReplaysEmptySlots", "shapes", "rows that were never stored"),
    ("WeighsInDoubles", "shapes", "`weight` as float64"),
    ("IgnoresTermination", "shapes", "`discount` above zero"),
    ("IsNeverDue", "shapes", "take_due_updates asked for none"),
    ("HasAFixedSeed", "seeding", "self.rng starts alike for every seed"),
    ("DrawsFromTorch", "seeding", "global generator of torch"),
    ("DeniesChangingActions", "shapes", "`changes_actions` is False"),
    ("HidesAnExtra", "shapes", "'clean'.*`extras`"),
    ("ClaimsDiscreteActions", "shapes", "float64 actions, not int64.*with discrete actions"),
    ("StartsOnlyOnce", "restart", "FileExistsError.*in start"),
    ("MovesArtifacts", "delivery", "moved or changed config.yaml"),
    ("ExpectsASeed", "delivery", "KeyError: 'rltrack.seed'"),
]


@pytest.mark.parametrize(("name", "failing", "cause"), DEFECTS)
def test_a_defect_fails_its_check_by_name(name, failing, cause):
    with pytest.raises(AssertionError, match=f"{failing}: .*({cause})"):
        check(getattr(broken, name), only=failing, steps=1500)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("CountsInPython", "self.n_updates"),
        ("HidesItsCounter", "uses `self.signs`"),
        ("BranchesOnValues", "branches on"),
        ("DrawsFromTorch", "self.random"),
    ],
)
def test_a_broken_tracing_rule_is_named(name, rule):
    with pytest.raises(AssertionError, match=rule):
        check(f"support.plugins:{name}", only="engines")


def test_ordinary_torch_passes_and_is_not_traced(cli):
    only = [f"--only={name}" for name in ("shapes", "seeding", "checkpoint", "engines")]
    checks = cli("plugins", "check", "support.plugins:PlainAgent", *only, "--json").data["checks"]
    assert [one["status"] for one in checks] == ["passed", "passed", "passed", "skipped"]


def test_a_failure_exits_with_1_and_spares_the_checks_that_depend_on_it(cli):
    result = cli("plugins", "check", "support.broken:Raises", "--json", code=1)
    assert (result.data["kind"], result.data["passed"]) == ("agent", False)
    statuses = [one["status"] for one in result.data["checks"]]
    assert statuses == ["passed", "failed", *["skipped"] * 5]
    assert "Traceback" not in result.stderr
    result = cli("plugins", "check", "support.broken:Raises", "--debug", code=1)
    assert "no 'advantage'" in result.stdout
    assert "Traceback" in result.stderr


def test_options_reach_the_component(cli):
    cli("plugins", "check", "support.broken:ExpectsASeed", "--set=logger.tag=rltrack.name")
    with pytest.raises(AssertionError, match="Diverged"):
        check("dqn", only="shapes", agent={"lr": 1e30})


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("dqm", "Did you mean 'dqn'?"),
        ("./missing.py:Mine", "no file ./missing.py"),
        ("pathlib:Path", "not a subclass of rltrack.Agent"),
        ("dqn --only shape", "Did you mean 'shapes'?"),
        ("dqn --set agent.lrr=1", "Did you mean 'lr'?"),
        ("dqn --set agent=3", "no key agent.name"),
        ("dqn --set env.n_envs=2", "only steps and agent.OPTION"),
        ("dqn --steps 0", "greater than 0"),
    ],
)
def test_a_bad_request_exits_with_2(arguments, complaint, cli):
    assert complaint in cli("plugins", "check", *arguments.split(), code=2).stderr


def test_a_class_that_no_other_process_could_find_is_refused():
    class Local(PlainAgent):
        pass

    with pytest.raises(InputError, match="top of a module"):
        check(Local)


@pytest.mark.slow
def test_the_checks_need_no_pytest():
    code = (
        "import sys; sys.modules['pytest'] = None; import rltrack.testing as t; t.check('console')"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
