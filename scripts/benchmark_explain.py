"""`explain`'s CPU time and memory on the given logs, repeated to 10 and 100 MB. Linux only."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path


def measure(text: bytes, megabytes: int) -> tuple[float, float]:
    """CPU seconds, and peak memory in MB."""
    with tempfile.NamedTemporaryFile() as log, tempfile.TemporaryFile() as output:
        while log.tell() < megabytes * 1_000_000:
            log.write(text)
        log.flush()
        command = [sys.executable, "-m", "tfverify", "explain", "--json", log.name]
        process = subprocess.Popen(command, stdout=output)
        usage = os.wait4(process.pid, 0)[2]
        output.seek(0)
        # A crash exits 1, as a log with a fault does.
        if b'"findings"' not in output.read():
            sys.exit("explain did not read the log")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1.024 / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+", type=Path)
    text = b"".join(log.read_bytes() + b"\n" for log in parser.parse_args().logs)
    (short_s, short_mb), (long_s, long_mb) = measure(text, 10), measure(text, 100)
    print(f" 10 MB: {short_s:.1f} s, {short_mb:.0f} MB")
    print(f"100 MB: {long_s:.1f} s, {long_mb:.0f} MB")
    print(f"{long_s / short_s:.1f} times the time, {long_mb / short_mb:.2f} times the memory")


if __name__ == "__main__":
    main()
