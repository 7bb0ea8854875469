"""A stand-in for a user's training script. It starts quickly, and knows nothing of rltrack.

Each episode takes 10 steps. Its return is `quality` times the step, plus the seed.
"""

import argparse
import json
import os
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--quality", type=float, default=1)
parser.add_argument("--out", type=Path, default=Path("runs"))
parser.add_argument("--log", default="events", help="events, monitor, progress, brief or none")
parser.add_argument("--tag")
parser.add_argument("--append", action="store_true")
parser.add_argument("--fault", default="", help="exit, hang, nan or loss, halfway through")
parser.add_argument("--faulty-seed", type=int)
parser.add_argument("--hang-below", type=float, default=-1e9, help="a quality")
parser.add_argument("--pause", type=float, default=0, help="seconds, once its log is open")
parser.add_argument("--env-id")
args, others = parser.parse_known_args()
fault = args.fault if args.faulty_seed in (None, args.seed) else ""
fault = "hang" if args.quality < args.hang_below else fault


def write_event(step, tag, value):
    """As torch's SummaryWriter does, it opens the file for each write."""
    from google_crc32c import value as crc32c

    def checksum(content):
        crc = crc32c(content)
        return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    def field(key, content):
        return bytes([key, len(content)]) + content

    scalar = field(0x0A, tag.encode()) + b"\x15" + struct.pack("<f", value)
    varint = bytes([step & 0x7F | 0x80, step >> 7 & 0x7F | 0x80, step >> 14])
    event = b"\x09" + struct.pack("<d", time.time()) + b"\x10" + varint
    event += field(0x2A, field(0x0A, scalar))
    length = struct.pack("<Q", len(event))
    name = f"events.out.tfevents.1700000000.{socket.gethostname()}.{os.getpid()}.0"
    with (args.out / name).open("ab") as file:
        file.write(length + checksum(length) + event + checksum(event))


def hang():
    """With a helper that has left its process group, and ignores SIGHUP."""
    sleeper = [sys.executable, "-S", "-c", "import time; time.sleep(600)"]
    helper = subprocess.Popen(sleeper, start_new_session=True)
    with Path("pids").open("a") as file:
        print(os.getpid(), helper.pid, file=file)
    print("waiting for a simulator")
    time.sleep(600)


args.out.mkdir(parents=True, exist_ok=True)
with Path("starts.jsonl").open("a") as starts:
    names = ("CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS")
    facts = {"seed": args.seed, "others": others} | {one: os.environ.get(one) for one in names}
    print(json.dumps(facts), file=starts)

table = args.out / ("0.monitor.csv" if args.log == "monitor" else "progress.csv")
if args.log in ("monitor", "progress", "brief"):
    file = table.open("a" if args.append else "w", buffering=1)
    if not file.tell():
        columns = f"time/total_timesteps,{args.tag or 'rollout/ep_rew_mean'}"
        print('#{"t_start": 0}\nr,l,t' if args.log == "monitor" else columns, file=file)
    if args.log == "brief":
        file.close()

time.sleep(args.pause)
print("\x1b[1mtraining\x1b[0m\n10%\r100%")
for step in range(10, args.steps + 1, 10):
    score, loss = args.quality * step + args.seed, 1 / step
    if step > args.steps / 2:
        if fault == "exit":
            raise ValueError("the simulator is on fire")
        if fault == "hang":
            hang()
        score = float("nan") if fault == "nan" else score
        loss = float("nan") if fault == "loss" else loss
    if args.log == "events":
        write_event(step, args.tag or "charts/episodic_return", score)
        write_event(step, "losses/value_loss", loss)
    elif args.log == "brief":
        with table.open("a") as brief:
            print(f"{step},{score}", file=brief)
    elif args.log != "none":
        print(f"{score},10,{step / 100}" if args.log == "monitor" else f"{step},{score}", file=file)
(args.out / "model.pt").write_bytes(b"weights")
(args.out / "episode-0.mp4").write_bytes(b"frames")
