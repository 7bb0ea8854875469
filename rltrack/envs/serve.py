"""The script that a Child runs: it makes one object, and calls its methods as it is asked to.

It imports nothing from rltrack, so that any interpreter can run it.
"""

import faulthandler
import importlib
import os
import pickle
import runpy
import sys
import traceback
from contextlib import closing, suppress
from pathlib import Path

PROTOCOL = 4


def main() -> None:
    # Envs may print or read, so the channel moves off the standard streams.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    escapes = runpy.run_path(str(Path(__file__).parent.parent / "escapes.py"))
    sys.stdout = escapes["PrintableStream"](sys.stderr)
    faulthandler.enable(answers)  # a crash's stacks come in place of an answer
    import_path, module, name = pickle.load(requests)
    sys.path[:1] = import_path  # in place of this file's folder
    arguments = pickle.load(requests)

    def answer(value: object, failure: object = None) -> None:
        answers.write(pickle.dumps((value, failure), PROTOCOL))
        answers.flush()

    try:
        with closing(getattr(importlib.import_module(module), name)(*arguments)) as served:
            answer(None)
            while requests.peek(1):
                method, arguments = pickle.load(requests)
                answer(getattr(served, method)(*arguments))
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        answer(None, (f"{type(error).__name__}: {first_line}", traceback.format_exc()))


if __name__ == "__main__":
    with suppress(BrokenPipeError):  # the parent is gone
        main()
