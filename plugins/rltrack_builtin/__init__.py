"""rltrack's own components, registered as any plugin's are."""

from pathlib import Path

from rltrack import hookimpl


@hookimpl
def rltrack_agents() -> dict[str, str]:
    return {
        "a2c": "rltrack_builtin.agents.a2c:A2C",
        "crossq": "rltrack_builtin.agents.crossq:CrossQ",
        "ddpg": "rltrack_builtin.agents.ddpg:DDPG",
        "ddqn": "rltrack_builtin.agents.dqn:DoubleDQN",
        "dqn": "rltrack_builtin.agents.dqn:DQN",
        "gac": "rltrack_builtin.agents.gac:GAC",
        "ppo": "rltrack_builtin.agents.ppo:PPO",
        "pqn": "rltrack_builtin.agents.pqn:PQN",
        "random": "rltrack_builtin.agents.random:RandomPolicy",
        "sac": "rltrack_builtin.agents.sac:SAC",
        "td3": "rltrack_builtin.agents.td3:TD3",
        "tqc": "rltrack_builtin.agents.tqc:TQC",
    }


@hookimpl
def rltrack_buffers() -> dict[str, str]:
    return {
        "her": "rltrack_builtin.buffers.hindsight:Hindsight",
        "prioritized": "rltrack_builtin.buffers.prioritized:Prioritized",
        "rollout": "rltrack_builtin.buffers.rollout:Rollout",
        "uniform": "rltrack_builtin.buffers.uniform:Uniform",
    }


@hookimpl
def rltrack_noises() -> dict[str, str]:
    return {
        "epsilon": "rltrack_builtin.noise.epsilon:EpsilonGreedy",
        "none": "rltrack_builtin.noise.none:NoNoise",
        "normal": "rltrack_builtin.noise.additive:Normal",
        "ou": "rltrack_builtin.noise.additive:OrnsteinUhlenbeck",
    }


@hookimpl
def rltrack_loggers() -> dict[str, str]:
    return {
        "console": "rltrack_builtin.loggers.console:ConsoleLogger",
        "mlflow": "rltrack.integrations.mlflow.logger:MlflowLogger",
        "tensorboard": "rltrack_builtin.loggers.tensorboard:TensorBoardLogger",
        "visdom": "rltrack_builtin.loggers.visdom:VisdomLogger",
    }


@hookimpl
def rltrack_encoders() -> dict[str, str]:
    return {"cnn": "rltrack.nn:CNN", "flat": "rltrack.nn:Flat"}


@hookimpl
def rltrack_objectives() -> dict[str, str]:
    return {
        "auc": "rltrack_builtin.search.objectives:AUC",
        "best": "rltrack_builtin.search.objectives:BEST",
        "final": "rltrack_builtin.search.objectives:FINAL",
        "seconds": "rltrack_builtin.search.objectives:SECONDS",
        "steps_to_solve": "rltrack_builtin.search.objectives:STEPS_TO_SOLVE",
    }


@hookimpl
def rltrack_samplers() -> dict[str, str]:
    return {
        "cmaes": "rltrack_builtin.search.samplers:cmaes",
        "gp": "rltrack_builtin.search.samplers:gp",
        "grid": "rltrack_builtin.search.samplers:Grid",
        "qmc": "rltrack_builtin.search.samplers:qmc",
        "random": "optuna.samplers:RandomSampler",
        "tpe": "rltrack_builtin.search.samplers:tpe",
    }


@hookimpl
def rltrack_pruners() -> dict[str, str]:
    return {
        "halving": "rltrack_builtin.search.pruners:halving",
        "hyperband": "rltrack_builtin.search.pruners:hyperband",
        "median": "rltrack_builtin.search.pruners:median",
        "none": "optuna.pruners:NopPruner",
    }


@hookimpl
def rltrack_commands() -> dict[str, str]:
    return {
        "ablate": "rltrack.cli.experiments:ablate",
        "compare": "rltrack.cli.analysis:compare",
        "diff": "rltrack.cli.runs:diff",
        "doctor": "rltrack.cli.doctor:doctor",
        "eval": "rltrack.cli.policies:eval_",
        "export": "rltrack.cli.policies:export",
        "gc": "rltrack.cli.manage:gc",
        "import": "rltrack.cli.manage:import_",
        "note": "rltrack.cli.manage:note",
        "pack": "rltrack.cli.manage:pack",
        "plot": "rltrack.cli.analysis:plot",
        "plugins": "rltrack.cli.plugins:plugins",
        "record": "rltrack.cli.policies:record",
        "rename": "rltrack.cli.manage:rename",
        "restore": "rltrack.cli.manage:restore",
        "resume": "rltrack.cli.experiments:resume",
        "rm": "rltrack.cli.manage:rm",
        "runs": "rltrack.cli.runs:runs",
        "stop": "rltrack.cli.running:stop",
        "sweep": "rltrack.cli.experiments:sweep",
        "sync": "rltrack.cli.manage:sync",
        "tag": "rltrack.cli.manage:tag",
        "train": "rltrack.cli.experiments:train",
        "tune": "rltrack.cli.experiments:tune",
        "ui": "rltrack.cli.ui:ui",
        "watch": "rltrack.cli.running:watch",
    }


@hookimpl
def rltrack_callbacks() -> dict[str, str]:
    return {
        "early_stop": "rltrack_builtin.callbacks.early_stop:EarlyStop",
        "gradients": "rltrack_builtin.callbacks.gradients:Gradients",
        "rnd": "rltrack_builtin.callbacks.rnd:RND",
    }


@hookimpl
def rltrack_presets() -> list[Path]:
    return sorted((Path(__file__).parent / "presets").glob("*.yaml"))
