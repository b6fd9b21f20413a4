"""Time, memory and page size of `assay compare` at 100,000 and 1,000,000 pairs.

python -m benchmarks.compare_scale
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def write(path, size, seed):
    """Shuffled rows with continuous scores and a column to slice by."""
    rng = np.random.default_rng(seed)
    with path.open("w") as file:
        if path.suffix == ".csv":
            file.write("id,score,topic\n")
        for number, score in zip(rng.permutation(size), rng.beta(5, 2, size), strict=True):
            row = {"id": f"item-{number}", "score": round(score, 6), "topic": f"t{number % 12}"}
            line = ",".join(map(str, row.values())) if path.suffix == ".csv" else json.dumps(row)
            file.write(line + "\n")


def measure(folder, suffix, size):
    files = [folder / f"{side}-{size}{suffix}" for side in ("baseline", "candidate")]
    for seed, file in enumerate(files):
        write(file, size, seed)
    times, out = [], None
    for attempt in range(3):
        out = folder / f"out-{size}{suffix}-{attempt}"
        start = time.perf_counter()
        command = [sys.executable, "-m", "assay", "compare", *files, "--out", out]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        times.append(time.perf_counter() - start)
        assert status == 0
    page = (out / "report.html").stat().st_size
    seconds = float(np.median(times))
    print(
        f"{suffix} {size:>9,}: {seconds:.1f} s, {usage.ru_maxrss / 1024:.0f} MiB, "
        f"page {page / 1024:.0f} KiB"
    )
    return seconds


def main():
    with tempfile.TemporaryDirectory() as folder:
        for suffix in (".csv", ".jsonl"):
            small, large = (measure(Path(folder), suffix, size) for size in (100_000, 1_000_000))
            print(f"{suffix} ratio: {large / small:.1f}", flush=True)


if __name__ == "__main__":
    main()
