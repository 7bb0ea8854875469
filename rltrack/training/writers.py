"""The writers of a job's records: one for each seed, under a parent if there are several."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rltrack.tracking.writer import RunWriter


class Writers:
    def __init__(self, parent: RunWriter | None, seeds: Sequence[RunWriter]) -> None:
        self.parent, self.seeds = parent, seeds
        self.top = parent or seeds[0]

    def __iter__(self) -> Iterator[RunWriter]:
        """The parent comes last, so that it ends after its seeds."""
        yield from self.seeds
        if self.parent:
            yield self.parent

    def say(self, text: str) -> None:
        """Tell the user once, and add to every run.log."""
        for writer in self:
            (writer.say if writer is self.top else writer.note)(text)

    def tags(self, tags: Mapping[str, str]) -> None:
        for writer in self:
            writer.tags(tags)

    def summarize(self, **facts: Any) -> None:
        for writer in self:
            writer.summarize(**facts)
