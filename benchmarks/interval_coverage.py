"""How often 95% intervals really hold the true value, for docs/how-it-works/statistics.md."""

import argparse
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from rltrack import stats

SEEDS = (3, 5, 10)
RESAMPLES = 2_000
POPULATION = 1_000_000
ENVS = [(0.0, 1.0), (0.5, 0.5), (1.0, 2.0), (-0.5, 1.0), (0.2, 1.5)]  # offset and scale
THRESHOLD = 1.0

rng = np.random.default_rng(0)

# Each has a mean near 0 and a standard deviation near 1.
SHAPES: dict[str, Callable[[int], np.ndarray]] = {
    "Normal": lambda n: rng.normal(size=n),
    "Skewed": lambda n: (1.65 - rng.lognormal(size=n)) / 2.16,
    "Two-peaked": lambda n: rng.normal(np.where(rng.random(n) < 0.3, -1.5, 0.65), 0.15),
}

Samples = Sequence[np.ndarray]
Method = Callable[[Samples], stats.Interval | None]


def resample(samples: Samples) -> list[np.ndarray]:
    return [rng.choice(sample, (RESAMPLES, len(sample))) for sample in samples]


def percentile(statistic: stats.Statistic, samples: Samples) -> stats.Interval:
    low, high = np.quantile(statistic(resample(samples)), [0.025, 0.975])
    return low, high


def bootstrap_t(samples: Samples) -> stats.Interval:
    [sample], [again] = samples, resample(samples)
    again = again[np.ptp(again, axis=1) > 0]  # a constant resample has no pivot
    pivots = (again.mean(axis=1) - sample.mean()) / again.std(axis=1)
    low, high = sample.mean() - np.quantile(pivots, [0.975, 0.025]) * sample.std()
    return low, high


def expanded(statistic: stats.Statistic, samples: Samples) -> stats.Interval | None:
    return stats.stratified_bootstrap(samples, statistic).interval


def difference(samples: Samples) -> np.ndarray:
    return samples[0].mean(axis=-1) - samples[1].mean(axis=-1)


def improvement(samples: Samples) -> np.ndarray:
    """For samples that alternate between two agents, env by env."""
    pairs = list(zip(samples[::2], samples[1::2], strict=True))
    if samples[0].ndim == 1:  # a population is too large to compare all pairs
        return np.mean([np.mean(a > b) for a, b in pairs], axis=0)
    return np.mean([(a[:, :, None] > b[:, None]).mean(axis=(1, 2)) for a, b in pairs], axis=0)


def newcombe(samples: Samples) -> stats.Interval | None:
    return stats.average_improvement(samples[::2], samples[1::2]).interval


def share_above(samples: Samples) -> np.ndarray:
    return stats.mean_of_envs([sample > THRESHOLD for sample in samples])


def wilson(samples: Samples) -> stats.Interval:
    profile = stats.performance_profile(samples, [THRESHOLD])
    return profile.low[0], profile.high[0]


ONE = [(0.0, 1.0)]
TWO = [(1.0, 1.0), (0.0, 2.0)]
PAIRED_ENVS = [pair for offset, scale in ENVS for pair in [(2 * offset + 0.5, scale), (offset, 1)]]

# What is estimated, from which samples, and by which methods; rltrack uses the first.
CASES: list[tuple[str, stats.Statistic, Sequence[tuple[float, float]], dict[str, Method]]] = [
    (
        "Mean",
        stats.mean_of_envs,
        ONE,
        {"Student t": lambda s: stats.mean_interval(*s), "bootstrap-t": bootstrap_t},
    ),
    (
        "IQM",
        stats.pooled_iqm,
        ONE,
        {
            "Yuen t and expanded": lambda s: stats.iqm_interval(*s),
            "Yuen t": lambda s: stats.yuen_interval(*s),
            "expanded": partial(expanded, stats.pooled_iqm),
        },
    ),
    ("Difference", difference, TWO, {"Welch t": lambda s: stats.difference_interval(*s)}),
    ("Improvement", improvement, TWO, {"Newcombe": newcombe}),
    ("Mean, 5 envs", stats.mean_of_envs, ENVS, {"expanded": partial(expanded, stats.mean_of_envs)}),
    ("IQM, 5 envs", stats.pooled_iqm, ENVS, {"expanded": partial(expanded, stats.pooled_iqm)}),
    ("Improvement, 5 envs", improvement, PAIRED_ENVS, {"Newcombe": newcombe}),
    (
        "Profile, 5 envs",
        share_above,
        ENVS,
        {"Wilson": wilson, "expanded": partial(expanded, share_above)},
    ),
]


def draw(shape: str, placements: Sequence[tuple[float, float]], seeds: int) -> Samples:
    return [offset + scale * SHAPES[shape](seeds) for offset, scale in placements]


def rows(repeats: int) -> Iterator[list[str]]:
    for estimate, statistic, placements, methods in CASES:
        truth = {shape: statistic(draw(shape, placements, POPULATION)) for shape in SHAPES}
        experiments = {
            (shape, seeds): [draw(shape, placements, seeds) for _ in range(repeats)]
            for shape, seeds in itertools.product(SHAPES, SEEDS)
        }
        methods = methods | {"percentile": partial(percentile, statistic)}
        for name, method in methods.items():
            coverage, width = {}, {}
            for key, samples in experiments.items():
                low, high = np.array([method(sample) for sample in samples]).T
                coverage[key] = np.mean((low <= truth[key[0]]) & (truth[key[0]] <= high))
                width[key] = np.median(high - low)
            cells = [" / ".join(f"{100 * coverage[s, n]:.0f}" for n in SEEDS) for s in SHAPES]
            widths = " / ".join(f"{width['Normal', n]:.2g}" for n in SEEDS)
            is_used = name == next(iter(methods))
            yield [*([estimate, f"**{name}**"] if is_used else ["", name]), *cells, widths]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2_000, help="experiments for each figure")
    header = ["Estimate", "Method", *SHAPES, "Width"]
    for row in itertools.chain([header, ["---"] * len(header)], rows(parser.parse_args().repeats)):
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
