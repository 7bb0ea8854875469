"""How a study spends its runs: `FixedSeeds` or `Racing`, behind the `Strategy` interface.

A strategy owns the defaults, the cost, pruning, the confirmation of the best trials and the choice
of the winner. The search loop and the winner's final test are the same for both.
"""

from rltrack.tuning.definition import Definition
from rltrack.tuning.strategies.base import Strategy
from rltrack.tuning.strategies.fixed_seeds import FixedSeeds
from rltrack.tuning.strategies.racing import Racing


def strategy_class(is_race: bool | None) -> type[Strategy]:
    return Racing if is_race else FixedSeeds


def strategy_for(definition: Definition) -> Strategy:
    return strategy_class(definition.tune.race)(definition)
