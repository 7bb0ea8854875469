import numpy as np

from rltrack import Arrays, Buffer, InputError, OnPolicyConfig, Options, Rows, Task, saves


@saves("filled", "incoming", "finished", "undealt")
class Rollout(Buffer):
    """The latest `n_steps` of every stream, dealt as shuffled batches for `n_epochs`."""

    on_policy = True
    uses_masks = True
    copies_transitions = True
    keeps_sequences = True

    agent_config: OnPolicyConfig

    def __init__(
        self, config: Options, agent_config: OnPolicyConfig, task: Task, rng: np.random.Generator
    ) -> None:
        super().__init__(config, agent_config, task, rng)
        self.size = agent_config.n_steps * task.n_streams
        self.filled = 0
        self.incoming: Arrays = {}
        self.finished: Arrays = {}
        self.undealt: list[np.ndarray] = []

    @classmethod
    def check(cls, config: Options, agent_config: OnPolicyConfig, task: Task) -> None:
        size, batch_size = agent_config.n_steps * task.n_streams, agent_config.batch_size
        if batch_size and batch_size > size:
            raise InputError(
                f"agent.batch_size ({batch_size}) is larger than a rollout, which has {size} "
                "transitions. Lower it, or raise agent.n_steps or env.n_envs."
            )
        length = agent_config.rows_in_sequence()
        if agent_config.n_steps % length or (batch_size or size) % length:
            raise InputError(
                f"agent.n_steps ({agent_config.n_steps}) and agent.batch_size ({batch_size}) "
                f"should be multiples of agent.sequence_length ({length})."
            )

    @classmethod
    def bytes_needed(cls, config: Options, agent_config: OnPolicyConfig, task: Task) -> int:
        # Two observations a transition, in the rollout that is dealt and in the one that fills.
        return (
            agent_config.n_steps
            * task.n_streams
            * 4
            * task.obs_size
            * (1 if task.sees_images else 4)
        )

    def add(self, transitions: Arrays) -> None:
        if not self.incoming:
            # Streams that end apart can overshoot the size by up to one step of each.
            self.incoming = {
                name: np.zeros((self.size + self.task.n_streams, *column.shape[1:]), column.dtype)
                for name, column in transitions.items()
            }
        end = self.filled + len(transitions["stream"])
        for name, column in self.incoming.items():
            column[self.filled : end] = transitions[name]
        self.filled = end

    def cut_episodes(self) -> None:
        if self.filled:
            streams = self.incoming["stream"][: self.filled]
            last_rows = {stream: row for row, stream in enumerate(streams.tolist())}
            self.incoming["truncated"][list(last_rows.values())] = True

    def rollout(self) -> Arrays | None:
        if self.filled < self.size:
            return None
        by_stream = self.incoming["stream"][: self.size].argsort(kind="stable")
        rollout = {name: column.take(by_stream, axis=0) for name, column in self.incoming.items()}
        self.filled -= self.size
        for column in self.incoming.values():
            column[: self.filled] = column[self.size : self.size + self.filled]

        stream, terminated = rollout.pop("stream"), rollout.pop("terminated")
        is_last_of_stream = np.append(stream[1:] != stream[:-1], True)
        rollout["episode_end"] = terminated | rollout.pop("truncated") | is_last_of_stream
        rollout["discount"] = np.float32(self.agent_config.gamma) * ~terminated
        rollout["weight"] = np.ones(self.size, np.float32)
        self.finished = rollout
        self.undealt = self._shuffled_batches()
        return dict(rollout)

    def annotate(self, columns: Arrays) -> None:
        self.finished |= columns

    def take_due_updates(self) -> int:
        return len(self.undealt)

    def sample(self) -> Arrays | Rows:
        return Rows(self.finished, self.undealt.pop(), {})

    def _shuffled_batches(self) -> list[np.ndarray]:
        # Batches keep one shape, so each epoch leaves out a random remainder.
        batch_size = self.agent_config.batch_size or self.size
        used = self.size - self.size % batch_size
        sequences = np.arange(self.size).reshape(-1, self.agent_config.rows_in_sequence())
        return [
            rows
            for _ in range(self.agent_config.n_epochs)
            for rows in sequences[self.rng.permutation(len(sequences))]
            .ravel()[:used]
            .reshape(-1, batch_size)
        ]
