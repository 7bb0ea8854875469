"""A batch that says where its rows are, so that they are copied only once."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np

from rltrack.plugin.buffer import Buffer
from rltrack.plugin.task import Arrays


class Rows(Mapping[str, np.ndarray]):
    """The rows of `columns` at `places`, and the whole arrays in `given`, which come first.

    The compiled engine copies the rows straight into its inputs. To others it is a mapping.
    """

    __slots__ = ("columns", "given", "places")

    def __init__(self, columns: Arrays, places: np.ndarray, given: Arrays) -> None:
        self.columns, self.places, self.given = columns, places, given

    def __getitem__(self, name: str) -> np.ndarray:
        if name in self.given:
            return self.given[name]
        return self.columns[name].take(self.places, axis=0)

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns | self.given)

    def __len__(self) -> int:
        return len(self.columns | self.given)


def sampler_of(buffer: Buffer) -> Callable[[], Rows | Arrays]:
    """`sample_rows`, only if it belongs with `sample`, which a subclass may replace."""
    owner = next(vars(one) for one in (buffer, *type(buffer).__mro__) if "sample" in vars(one))
    return partial(owner["sample_rows"], buffer) if owner.get("samples_rows") else buffer.sample
