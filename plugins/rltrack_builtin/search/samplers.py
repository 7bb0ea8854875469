"""Optuna's samplers, set up so that a study repeats from its seed."""

from optuna import samplers

from rltrack import InputError


def tpe(seed: int, n_trials: int) -> samplers.BaseSampler:
    """Draws where good trials are dense and poor ones are not."""
    return samplers.TPESampler(seed=seed, n_startup_trials=_n_random(n_trials), constant_liar=True)


def gp(seed: int, n_trials: int) -> samplers.BaseSampler:
    """Fits a Gaussian process to the trials so far."""
    return samplers.GPSampler(
        seed=seed, n_startup_trials=_n_random(n_trials), warn_independent_sampling=False
    )


def qmc(seed: int, study_seed: int) -> samplers.BaseSampler:
    """One Sobol sequence for the whole study. Optuna stores how far it has come."""
    return samplers.QMCSampler(
        seed=study_seed,
        scramble=True,
        independent_sampler=samplers.RandomSampler(seed),
        warn_independent_sampling=False,
    )


def cmaes(seed: int, n_objectives: int, n_constraints: int) -> samplers.BaseSampler:
    """An evolution strategy that adapts its covariance."""
    if n_objectives > 1:
        raise InputError("The cmaes sampler takes one objective. Use tpe, gp or random.")
    if n_constraints:
        raise InputError("The cmaes sampler cannot learn from constraints. Use tpe or gp.")
    return samplers.CmaEsSampler(seed=seed, warn_independent_sampling=False)


class Grid(samplers.RandomSampler):
    """Every point of the space, once. They are queued, so nothing is left to draw."""

    walks_grid = True


def _n_random(n_trials: int) -> int:
    return min(10, max(3, n_trials // 4))
