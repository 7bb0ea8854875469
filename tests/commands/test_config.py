import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rltrack
from rltrack import InputError
from rltrack.commands.job import CommandJob
from rltrack.commands.resources import variables_for
from rltrack.config.command import headline
from rltrack.config.command_words import fill_placeholders, join_command, split_command
from rltrack.config.resolve import resolve_command
from rltrack.config.settings import from_file, from_values


def config_of(command, **values):
    return resolve_command(from_values({"command": command, **values}, ""))


@given(st.lists(st.text("ab '\";&|>$*#\\{}é", min_size=1), max_size=4))
@pytest.mark.posix
def test_a_command_is_shown_as_it_could_be_typed(words):
    assert split_command(join_command(["python", *words])) == ["python", *words]


@given(st.text())
def test_a_value_stays_one_word(value):
    assert fill_placeholders(["{x}", "--x={x}"], {"x": value}) == [value, f"--x={value}"]


def test_placeholders_are_filled_and_other_braces_stay():
    command = (
        """python a.py {LR} {n} {net.sizes} --sizes={net.sizes} '{"a": 1}' ${b} {{c}} {steps}"""
    )
    config = config_of(command, params={"lr": 3e-4, "n": 1e5, "net": {"sizes": [64, 32]}})
    assert config.arguments(0, Path())[2:] == [
        *("0.0003", "100000", "64", "32", "--sizes=[64,32]", '{"a": 1}', "${b}", "{c}", "100000")
    ]


def test_a_file_may_list_the_words_without_quotes(tmp_path):
    (tmp_path / "a.yaml").write_text("command: [python, my ppo.py, --seed, {seed}, 8]\nseeds: 3")
    config = resolve_command(from_file(tmp_path / "a.yaml"))
    assert config.arguments(3, Path()) == ["python", "my ppo.py", "--seed", "3", "8"]


@pytest.mark.parametrize(
    ("command", "values", "expected"),
    [
        ("python src/ppo.py --env-id Ant-v5", {}, "ppo.py on Ant-v5"),
        ("python -m zoo.train task={t}", {"params": {"t": "Ant"}}, "zoo.train on Ant"),
        ("./train --game {env}", {"env": "Pong"}, "train on Pong"),
        ("python ppo.py --env_steps 5", {}, "ppo.py"),
        ("docker run --env A=1 image python ppo.py --env Ant-v5", {}, "ppo.py on Ant-v5"),
    ],
)
def test_the_script_and_its_env_name_the_run(command, values, expected):
    assert headline(config_of(command, **values)) == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["train", "a.py {sead}"], "Did you mean 'seed'"),
        (["train", "a.py {lr}"], "--set params.lr=VALUE"),
        (["train", "a.py {lrr}", "--set", "params.lr=1"], "Did you mean 'lr'"),
        (["train", "a.py", "--set", "params.lr=1"], "params.lr would do nothing"),
        (["train", "a.py {seed}", "--set", "params.seed=1"], "Use --seeds"),
        (["train", "a.py", "--seeds", "0-1"], "no {seed}"),
        (["train", "a.py > log"], "No shell"),
        (["train", "a.py 'open"], "not closed"),
        (["train", "a.py –seed 1"], "word processor"),
        (["train", "a.py", "dqn", "CartPole-v1"], "rltrack's own agents"),
        (["train", "a.py", "--set", "device=cuda:99"], "no device cuda:99"),
        (["tune", "a.py {x}", "--set", "params.x=1", "--space", "params.x=int(1,2)"], "no {seed}"),
        (["tune", "a.py {seed}", "--space", "params.x=int(1,2)"], "params.x would do nothing"),
        (["tune", "a.py {seed}"], "nothing to search"),
        (["sweep", "a.py", "--vary", "params.x=choice(1,2)"], "params.x would do nothing"),
        (["sweep", "a.py", "--vary", "env=choice(A,B)"], "no {env}"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(cli, home, script, arguments, expected):
    verb, line, *rest = arguments
    command = f"{script.partition(' script.py')[0]} {line}"
    assert expected in cli(verb, "--command", command, *rest, code=2).output
    assert not (home / "runs").exists()


def test_a_missing_program_is_refused():
    with pytest.raises(InputError, match=r"Write `python ppo\.py`"):
        rltrack.train(command="ppo.py")


def test_workers_take_the_gpus_in_turn_and_share_the_cores(monkeypatch):
    def variables(slot=0, is_alone=False, **values):
        config = config_of([sys.executable], **values)
        about = {"folder": Path(), "title": "", "kind": "seed", "total_steps": 0, "tags": {}}
        job = CommandJob(config=config, slot=slot, cores=4, is_alone=is_alone, **about)
        return variables_for(job, config)

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5")
    monkeypatch.setenv("OMP_NUM_THREADS", "64")
    monkeypatch.setenv("MKL_NUM_THREADS", "1")
    assert [variables(slot)["CUDA_VISIBLE_DEVICES"] for slot in range(3)] == ["2", "5", "2"]
    assert (variables()["OMP_NUM_THREADS"], variables()["MKL_NUM_THREADS"]) == ("4", "1")
    assert variables(is_alone=True) == {}
    assert variables(is_alone=True, device="cuda:1") == {"CUDA_VISIBLE_DEVICES": "5"}
    assert variables(device="cpu")["CUDA_VISIBLE_DEVICES"] == ""
    assert variables(threads=8)["MKL_NUM_THREADS"] == "8"
