"""What a job keeps from one evaluation to the next: its envs, and its compiled policy."""

from contextlib import ExitStack
from typing import Any

from rltrack.engines.engine import Engine
from rltrack.envs.lending import Lender
from rltrack.policies.compiled_policy import CompiledPolicy
from rltrack.policies.playing import Played, play
from rltrack.policies.policy import Policy
from rltrack.seeding import Purpose, episode_seeds, global_generators, kept
from rltrack.training.member import Member
from rltrack.training.plan import Plan


class Evaluator:
    """The final test uses neither, so that `rltrack eval` repeats it and a video shows it."""

    def __init__(self, plan: Plan, engine: Engine, cleanup: ExitStack) -> None:
        self._plan, self._engine = plan, engine
        self._lender = Lender(plan.config.eval_env, plan.config.eval.reuse_envs, cleanup)
        self._policy: CompiledPolicy | None = None

    def play(self, member: Member, snapshot: dict[str, Any]) -> list[Played]:
        config = self._plan.config
        with kept(global_generators()):  # an agent's constructor may draw from them
            played = play(
                self._policy_of(snapshot),
                config,
                episode_seeds(member.seed, Purpose.EVALUATION, config.eval.episodes),
                run_seed=member.seed,
                longest=member.episode_log.longest,
                lender=self._lender,
            )
        if self._policy:  # the trainer takes compiling out of the run's times
            self._engine.setup_seconds += self._policy.engine.setup_seconds
            self._policy.engine.setup_seconds = 0
        return played

    def _policy_of(self, snapshot: dict[str, Any]) -> Policy:
        plan = self._plan
        # Images are convolved in torch anyway, where the rows of ended episodes would cost time.
        if self._engine.name == "eager" or plan.device.type != "cpu" or plan.task.sees_images:
            return Policy(snapshot, plan.device, plan.config.agent)
        self._policy = self._policy or CompiledPolicy(snapshot, plan.config.agent)
        self._policy.switch_to(snapshot)
        return self._policy
