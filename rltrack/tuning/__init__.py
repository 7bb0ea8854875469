"""Hyperparameter studies. `experiments/study.py` calls the stages in this order:

    resolve.py      settings -> a checked Definition (definition.py, ranges.py, resources.py)
    amendments.py   what a resume may change
    search.py       the loop of trials (sampling.py picks configs, pruning.py stops weak ones)
    winner.py       the winner, and its test on fresh seeds
    outputs.py      best.yaml, ranks, plots and the report

All that differs between a race and fixed seeds is in strategies/.
"""
