"""`import`, `plot` and `compare` on event files, progress tables and evaluations."""

import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest

import rltrack
from support.logs import write_events
from support.records import write_monitor

pytestmark = pytest.mark.usefixtures("no_plots")

MEAN = "rollout/ep_rew_mean"


def history(mlflow, run_id, key):
    return [(point.step, point.value) for point in mlflow.get_metric_history(run_id, key)]


def scores(*sources, **options):
    return [group["scores"] for group in rltrack.compare(*sources, **options).data["groups"]]


def test_means_are_not_smoothed_again_by_path_or_once_imported(cli, mlflow):
    for seed in (0, 1):
        write_events(Path(f"tb/PPO_{seed}"), [(MEAN, 10 * n, n + 2 * seed) for n in range(1, 201)])
    data = cli("import", "tb", "--name=old", "--env=CartPole-v1", "--json").data
    assert [(run["returns_kind"], run["final_return"]) for run in data["runs"]] == [
        ("means", 200),
        ("means", 202),
    ]
    assert history(mlflow, data["run_id"], "train/rolling_return")[-1] == (2000, 201)
    for source in ("tb", "old"):
        assert list(rltrack.plot(source).data["value"]) == list(range(2, 202))
        assert scores(source) == [[200, 202]]
    assert f"the last {MEAN}" in " ".join(cli("compare", "old").stdout.split())
    assert not rltrack.import_("tb", name="old", env="CartPole-v1")["is_new"]


def test_episodes_that_share_a_step_all_count(cli, mlflow, home):
    points = [("charts/episodic_return", 10 + n // 2, n) for n in range(200)]
    write_events(Path("run"), [*points, ("=loss", 5, 0.5)])
    [run] = rltrack.import_("run", name="old")["runs"]
    assert (run["episodes"], run["steps"], run["final_return"]) == (200, 109, 149.5)
    assert history(mlflow, run["run_id"], "train/rolling_return")[-1] == (109, 149.5)
    assert scores("run", "old") == [[149.5], [149.5]]
    saved = pd.read_csv(home / "runs/old/scalars.csv")
    assert list(saved["value"]) == [*range(200), 0.5]
    assert saved["tag"].iloc[-1] == "'=loss"


def test_a_log_without_returns_gives_its_metrics_and_lists_its_tags(cli, mlflow):
    write_events(Path("run"), [("loss", 10, 0.5), ("my_score", 10, 1), ("my_score", 20, 4)])
    data = cli("import", "run", "--name=old", "--json").data
    assert history(mlflow, data["run_id"], "loss") == [(10, 0.5)]
    assert "The tags are: my_score, loss" in data["notes"][0]
    for source in ("run", "old"):
        for command in (["plot", "-o", "a.png"], ["compare"]):
            assert (
                "my_score, loss. Choose one with --returns" in cli(*command, source, code=2).stderr
            )
        assert list(rltrack.plot(source, metric="my_score").data["value"]) == [1, 4]
        assert scores(source, score="loss") == [[0.5]]
    assert list(rltrack.plot("run", metric="my_score", x="time").data["x"]) == [2, 3]

    assert cli("compare", "run", "--returns=my_score", "--json").data["groups"][0]["mean"] == 2.5
    assert scores("run", returns="means:my_score") == [[4]]
    assert "Did you mean 'my_score'" in cli("compare", "run", "--returns=myscore", code=2).stderr
    assert "a stored run keeps" in cli("compare", "old", "--returns=my_score", code=2).stderr
    assert "is taken" in cli("import", "run", "--name=old", "--returns=my_score", code=2).stderr


def test_evaluations_are_scored_as_tests_and_have_no_clock(cli, mlflow):
    np.savez("evaluations.npz", timesteps=[10, 20], results=[[1, 3], [5, 7]])
    [run] = rltrack.import_("evaluations.npz", name="old")["runs"]
    assert history(mlflow, run["run_id"], "eval/return_mean") == [(10, 2), (20, 6)]
    for source in ("evaluations.npz", "old"):
        [group] = rltrack.compare(source).data["groups"]
        assert (group["score"], group["scores"]) == ("final", [6])
        for metric in (None, "eval/mean_reward"):
            with pytest.raises(rltrack.InputError, match="does not count seconds"):
                rltrack.plot(source, x="time", metric=metric)


def test_evaluations_beside_training_are_a_metric_and_alone_pair_with_no_training():
    write_monitor("both/monitor.csv", [1, 2])
    for path in ("both/evaluations.npz", "tests.npz"):
        np.savez(path, timesteps=[10, 20], results=[[1, 3], [5, 7]])
    assert scores("both", "tests.npz", score="eval/return_mean") == [[6], [6]]
    data = rltrack.compare("both", "tests.npz").data
    assert ([group["solved"] for group in data["groups"]], data["pairs"]) == ([0, None], [])
    assert any("tests.npz has only evaluations" in warning for warning in data["warnings"])


def test_a_large_import_is_thinned_for_mlflow_alone(mlflow, home, monkeypatch):
    monkeypatch.setattr("rltrack.manage.import_logs._MOST_POINTS_IN_ALL", 500)
    table = pd.DataFrame({"a": range(600), "b": range(600)})
    table.to_csv("progress.csv", index=False)
    points = history(mlflow, rltrack.import_("progress.csv", name="old")["run_id"], "b")
    assert (len(points), points[0], points[-1]) == (250, (1, 0), (600, 599))
    assert list(pd.read_csv(home / "runs/old/scalars.csv")["value"]) == [*range(600)] * 2


def test_nothing_to_read_creates_nothing(cli, home):
    write_monitor("monitor.csv", [])
    np.savez("evaluations.npz", timesteps=[], results=[])
    for path, said in {
        "monitor.csv": "monitor files",
        "evaluations.npz": "as evaluations.npz",
    }.items():
        assert said in cli("import", path, "--name=old", code=2).stderr
    assert not (home / "runs/old").exists()


@pytest.mark.slow
def test_every_log_of_stable_baselines3_tells_the_same(cli, mlflow):
    sb3 = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.callbacks import EvalCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.logger import configure
    from stable_baselines3.common.monitor import Monitor

    trained, tested = [], []
    for seed in (0, 1):
        folder = f"logs/{seed}"
        model = sb3.A2C("MlpPolicy", make_vec_env("CartPole-v1", 2, seed, 0, folder), device="cpu")
        model.set_random_seed(seed)
        model.set_logger(configure(folder, ["csv", "tensorboard"]))
        env = Monitor(gymnasium.make("CartPole-v1", max_episode_steps=30))
        tests = EvalCallback(env, n_eval_episodes=2, eval_freq=100, log_path=f"{folder}/eval")
        model.learn(600, tests, log_interval=5)
        model.logger.close()
        model.get_env().close()
        trained.append(np.mean([episode["r"] for episode in model.ep_info_buffer]))
        tested.append(tests.last_mean_reward)

    for name in ("*monitor.csv", "*tfevents*", "progress.csv", "eval/*.npz"):
        for file in Path("logs").glob(f"*/{name}"):
            Path("only", file.parts[1]).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, Path("only", file.parts[1]))
        assert scores("only") == [pytest.approx(tested if "npz" in name else trained)], name
        shutil.rmtree("only")
    assert scores("logs", returns="eval/mean_reward") == [pytest.approx(tested)]

    runs = cli("import", "logs", "--name=old", "--json").data["runs"]
    assert [run["final_return"] for run in runs] == pytest.approx(trained)
    assert [(len(run["formats"]), run["skipped"]) for run in runs] == [(4, [])] * 2
    table = pd.read_csv("logs/0/progress.csv").dropna(subset="train/value_loss")
    steps, values = zip(*history(mlflow, runs[0]["run_id"], "train/value_loss"), strict=True)
    assert list(steps) == list(table["time/total_timesteps"])
    assert list(values) == pytest.approx(list(table["train/value_loss"]))
