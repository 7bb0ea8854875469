"""Under Wine, `python -m ziglang` is this, and Linux's zig compiles for Windows.

Windows' zig locks its cache by a call that Wine 8 lacks.
"""

import _winapi
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory


def on_linux(word: str) -> str:
    if not re.match(r"[A-Za-z]:\\", word):
        return word
    return f"{os.environ['WINEPREFIX']}/dosdevices/{word[0].lower()}:{Path(word[2:]).as_posix()}"


with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
    script = Path(sys.prefix).with_name("zig.sh")
    command = subprocess.list2cmdline([script, *map(on_linux, [folder, *sys.argv[2:]])])
    # Wine starts a Linux program, but gives no handle to wait for, which Popen needs.
    _winapi.CreateProcess(None, command, None, None, False, 0, None, None, subprocess.STARTUPINFO())
    while not Path(folder, "status").exists():
        time.sleep(0.1)
    print(Path(folder, "output").read_text("utf-8"), end="")
    print(Path(folder, "errors").read_text("utf-8"), end="", file=sys.stderr)
    sys.exit(int(Path(folder, "status").read_text()))
