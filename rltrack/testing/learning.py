"""The check that a run with the component in it learns."""

from rltrack.plugin.task import ActionKind
from rltrack.testing.envs import Recall
from rltrack.testing.subject import Subject, require, train
from rltrack.training.member import Member

_PASS_MARK = 0.9
_PASSES_IN_A_ROW = 2
_PLACES = 16  # so many that an untrained network does not get them right by luck
_SCHEDULE = {"eval": {"every": 250, "episodes": 100}, "env.kwargs.obs_size": _PLACES}


def check_learning(subject: Subject, actions: ActionKind) -> None:
    """Its evaluated policy solves a task with a delayed reward. Stops as soon as it does."""
    pace = {"env.n_envs": 4} if subject.is_on_policy else {"agent.learning_starts": 250}
    own = {**subject.settings, "steps": subject.learning_steps}
    with subject.run(subject.config(Recall, actions, _SCHEDULE, pace, own)) as run:
        [member] = run.members
        train(run, until=lambda: _has_learned(member))
        last = member.evaluations[-1][1]
        require(
            _has_learned(member),
            f"It did not learn a two-step task in {member.step:,} steps: it scored {last:.2f}, and "
            f"must score {_PASS_MARK} in {_PASSES_IN_A_ROW} evaluations in a row. Evaluation calls "
            "`act` on a new agent with the trained one's state_dict(). If it is only slow, give "
            "it more steps or other options.",
        )


def _has_learned(member: Member) -> bool:
    latest = member.evaluations[-_PASSES_IN_A_ROW:]
    return sum(score >= _PASS_MARK for _, score in latest) == _PASSES_IN_A_ROW
