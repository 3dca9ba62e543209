"""Runs a command and records its time and the peak memory of its whole process tree.

This is a process of its own because on Linux a child's peak starts at its parent's.
Usage: monitor.py RESULT.json COMMAND...
"""

import contextlib
import json
import os
import sys
import threading
import time

import psutil


def tree_bytes(root: psutil.Process) -> int:
    """Returns the memory of a process with children, counting shared pages once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        # Alone, the kernel's own peak is exact, and reading PSS would only slow it.
        if children := root.children(recursive=True):
            for process in [root, *children]:
                with contextlib.suppress(psutil.Error):
                    total += process.memory_full_info().pss
    return total


def main() -> int:
    """Returns the command's exit status."""
    result, *command = sys.argv[1:]
    samples = [0]
    start = time.perf_counter()
    pid = os.posix_spawnp(command[0], command, os.environ)
    root = psutil.Process(pid)

    def sample() -> None:
        while True:
            time.sleep(0.5)
            samples.append(tree_bytes(root))

    threading.Thread(target=sample, daemon=True).start()
    _, status, usage = os.wait4(pid, 0)
    measured = {
        "seconds": time.perf_counter() - start,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_bytes": max(usage.ru_maxrss * 1024, *samples),
    }
    with open(result, "w") as file:
        json.dump(measured, file)
    return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(main())
