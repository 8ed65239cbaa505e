"""`faults FAULT FOLDER`: rank 1 misbehaves. Each rank leaves its process id in FOLDER."""

import os
import signal
import sys
import time
from pathlib import Path

import evenflame as ef
import evenflame.distributed as dist

fault, folder = sys.argv[1:]
Path(folder, f"{os.getpid()}.pid").touch()
if fault == "leaves_at_once" and os.environ["RANK"] == "1":
    sys.exit()
dist.init_process_group("gloo")
dist.barrier()
if dist.get_rank() == 1:
    if fault == "raises":
        raise ValueError("the rank's own words")
    if fault == "is_killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "vanishes":
        os._exit(0)
    sys.exit(3 if fault == "fails" else 0)
if fault != "leaves":
    time.sleep(3600)  # A rank that is busy must be ended too.
dist.all_reduce(ef.ones(2))
