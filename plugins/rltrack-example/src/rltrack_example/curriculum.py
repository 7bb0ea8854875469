from rltrack import Callback, Episode, Options, Run, option


class Curriculum(Callback):
    """Calls the env's `set_level` with 0, and with the next level whenever one is mastered."""

    class Config(Options):
        levels: int = option(5, "How many levels the env has", gt=0)
        mastery: float = option(0.8, "The mean return that passes a level")
        window: int = option(20, "Episodes in that mean", gt=0, search="logint(5, 100)")

    def on_start(self, run: Run) -> None:
        self.enter(run, 0)

    def on_episode(self, run: Run, episode: Episode) -> None:
        self.scores: list[float] = [*self.scores, episode.score][-self.config.window :]
        if len(self.scores) < self.config.window or self.level == self.config.levels - 1:
            return
        if sum(self.scores) / len(self.scores) >= self.config.mastery:
            self.enter(run, self.level + 1)

    def enter(self, run: Run, level: int) -> None:
        self.level = level
        self.scores = []
        run.call_envs("set_level", level)

    def on_interval(self, run: Run) -> None:
        run.log({"curriculum/level": self.level})
