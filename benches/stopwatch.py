"""Runs a command and writes what it used to a file: `stopwatch.py FILE COMMAND...`.

A child's peak memory starts at its parent's, so this small process stands between the
benchmark and each command.
"""

import os
import sys
import time

if __name__ == "__main__":
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
    seconds = time.perf_counter() - start
    with open(sys.argv[1], "w") as result:
        print(seconds, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime, file=result)
    sys.exit(os.waitstatus_to_exitcode(status))
