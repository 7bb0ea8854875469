"""The choice of a device, with cards that are only pretended."""

import re
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch

from rltrack import InputError
from rltrack.config.settings import from_values
from rltrack.engines import devices
from rltrack.engines.devices import choose_device, device_for_resuming, usable_gpus
from rltrack.engines.gpu import cuda
from rltrack.execution.run_job import job_for
from rltrack.storage.home import Home
from rltrack.training.resume import check_resumable
from rltrack.training.warm_start import check_warm_start
from rltrack.tuning.resolve import define_study
from rltrack.tuning.resources import choose_together
from support import plan_of, train

V100, A10, H100, FUTURE = (7, 0), (8, 6), (9, 0), (13, 0)


@pytest.fixture
def install(monkeypatch):
    def cards(*capabilities, builds=("sm_75", "sm_80", "sm_90a", "sm_120", "compute_120")):
        pretended = {
            "is_available": lambda: True,
            "device_count": lambda: len(capabilities),
            "get_arch_list": lambda: list(builds),
            "get_device_capability": lambda index: capabilities[index],
            "get_device_name": lambda index: "Card",
            "get_device_properties": lambda index: SimpleNamespace(total_memory=16 * 10**9),
        }
        for name, function in pretended.items():
            monkeypatch.setattr(torch.cuda, name, function)
        for module in ("training.pool_sizing", "tuning.resolve"):
            monkeypatch.setattr(f"rltrack.{module}.n_cores", lambda: 16)

    return cards


def test_workers_take_the_usable_cards_in_turn(install):
    install(V100, A10, H100, FUTURE, (10, 0))
    assert usable_gpus() == [1, 2, 3]
    assert [choose_device("auto", slot).index for slot in range(4)] == [1, 2, 3, 1]
    assert choose_device("cuda:2", slot=2).index == 2


def test_a_card_without_kernels_is_passed_over_with_a_notice(install, cli, caplog):
    install(V100)
    assert choose_device(device_for_resuming("cuda")).type == "cpu"
    with pytest.raises(InputError, match=r"no kernels for the Card \(sm_70\)"):
        choose_device("cuda")
    cli("train", "gac", "Pendulum-v1", "--dry-run")
    assert "Using the CPU. torch" in caplog.text


WIDE = "--set preset=none --set agent.hidden=[256,256] --set agent.batch_size=256"
ON_ONE_CORE = "tune dqn CartPole-v1 --set preset=none --workers 1 --budget 200"


@pytest.mark.parametrize(
    ("command", "device"),
    [
        ("train dqn CartPole-v1 --set preset=none", "the CPU"),
        ("train dqn CartPole-v1 --seeds 0-4", "the CPU"),
        ("train ppo CartPole-v1 --seeds 0-4", "the CPU"),
        ("train dqn CartPole-v1 --set preset=none --seeds 0-31 --steps 1M", "a GPU"),
        (f"train sac Pendulum-v1 {WIDE}", "a GPU"),
        (f"train sac Pendulum-v1 {WIDE} --steps 5k", "the CPU"),
        (f"tune sac Pendulum-v1 {WIDE} --steps 5k --workers 1 --trials 50", "a GPU"),
        ("train gac Pendulum-v1 --set preset=none", "a GPU"),
        ("train dqn support.engines:Screen --set buffer.capacity=100", "a GPU"),
        ("tune dqn CartPole-v1 --set preset=none --seeds 0-31 --workers 1", "a GPU"),
        ("tune dqn CartPole-v1 --set preset=none --seeds 0-15 --trials 50", "the CPU"),
        (f"{ON_ONE_CORE} --together 1", "the CPU"),
        (f"{ON_ONE_CORE} --together 32", "a GPU"),
        (ON_ONE_CORE, "a GPU"),
        ("tune gac Pendulum-v1 --set preset=none --trials 50", "a GPU"),
    ],
)
def test_auto_chooses_where_the_whole_run_is_faster_and_says_why(
    command, device, install, cli, caplog
):
    install(H100)
    config = cli(*command.split(), "--dry-run", "--json").data
    assert config["device"] == ("cpu" if device == "the CPU" else "auto")
    [line] = caplog.messages
    assert re.match(rf"Using {device}: the networks' work should take .* on 1 GPU ", line)


@pytest.mark.parametrize(
    ("config", "together"),
    [
        ({"tune.budget": 600}, 32),
        ({"tune.budget": 60}, 5),  # a third of the study at once, on four workers
        ({"tune.trials": 600, "seeds": "0-2"}, 10),
        ({"tune.budget": 600, "tune.objective": "seconds"}, 1),
        ({"tune.budget": 600, "engine": "eager"}, 1),
        ({"tune.budget": 600, "device": "cpu"}, 1),
    ],
)
def test_auto_fills_a_gpus_workers_with_trials(config, together, install, home):
    install(H100)
    given = {"agent": "dqn", "env": "CartPole-v1", "device": "cuda", "buffer.capacity": 100}
    given |= {"tune.space": {"agent.lr": "log(1e-4, 1e-2)"}}
    study = define_study(from_values(given | config, ""), Home(home))
    assert choose_together(study, 4, None) == together


def test_a_device_that_is_named_is_used_without_a_word(install, cli, caplog):
    install(H100)
    result = cli("train", "dqn", "CartPole-v1", "--device", "cuda", "--dry-run", "--json")
    assert (result.data["device"], caplog.messages) == ("cuda", [])


@pytest.mark.usefixtures("no_plots")
def test_checks_leave_the_gpu_to_the_workers(install, home, monkeypatch):
    """In exclusive-process mode, a coordinator that had used the card would lock them all out."""
    small = {"steps": 20, "seeds": 0, "engine": "eager", "buffer.capacity": 100}
    folder = train("dqn", "support.envs:Dial", name="a", device="cpu", **small).folder
    install(H100)
    monkeypatch.setattr(torch.cuda, "device", MagicMock(side_effect=AssertionError))
    plan = plan_of("dqn", "support.envs:Dial", preset="none", device="cuda", init="a", **small)
    check_warm_start(plan, Home(home))
    place = {"folder": folder, "title": "a", "kind": "seed", "tags": {}}
    check_resumable(job_for(plan.config, total_steps=40, **place))
    torch.cuda.device.assert_not_called()


@pytest.mark.parametrize("way", ["older", "newer"])
def test_a_callers_tf32_is_off_during_a_run_and_back_after_it(way):
    backends = torch.backends
    switches = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    with ExitStack() as after_the_test:
        devices._turn_tf32_off(after_the_test)
        if way == "older":
            torch.set_float32_matmul_precision("high")
            backends.cudnn.allow_tf32 = True
        else:
            for switch in switches:
                switch.fp32_precision = "tf32"
        with ExitStack() as after_the_run:
            devices._turn_tf32_off(after_the_run)
            assert [switch.fp32_precision for switch in switches] == ["ieee"] * 3
            assert not backends.cuda.matmul.allow_tf32
            assert not backends.cudnn.allow_tf32
        assert [switch.fp32_precision for switch in switches] == ["tf32"] * 3
        assert way == "newer" or torch.get_float32_matmul_precision() == "high"


def test_cublas_has_no_workspace_when_a_capture_begins_and_keeps_none_from_it(monkeypatch):
    events = []

    @contextmanager
    def capturing(*_, **__):
        events.append("begin")
        yield
        events.append("end")

    for name in ("CUDAGraph", "current_stream", "stream"):
        monkeypatch.setattr(torch.cuda, name, MagicMock())
    monkeypatch.setattr(torch.cuda, "graph", capturing)
    forget = "rltrack.engines.torch_internals.forget_cublas_workspaces"
    monkeypatch.setattr(forget, lambda: events.append("forget"))
    cuda._Captured(lambda: events.append("run"), MagicMock())
    assert events == ["run", "run", "forget", "begin", "run", "end", "forget"]
