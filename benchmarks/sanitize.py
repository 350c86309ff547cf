"""Times programs of small launches under `kerncheck sanitize`, and on Triton's own interpreter."""

import os
import resource
import subprocess
import sys
import time

JOBS = "add 100", "softmax 5x33", "matmul 33x47x29", "attention 2x17x16"
ROUNDS = 3
ITSELF = ["-m", "benchmarks.sanitize"]
SANITIZED = ["-m", "kerncheck", "sanitize", *ITSELF]


def program(job, count):
    """Prints the µs of one call, which allocates its result, and the peak memory in MB."""
    import torch

    from benchmarks import launch_jobs

    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    kernel, grid, arguments, out, _ = launch_jobs.JOBS[job]()
    torch.set_default_device(None)
    at = [it is out for it in arguments].index(True)
    times = []
    for _ in range(count):
        began = time.perf_counter()
        kernel[grid](*arguments[:at], torch.empty_like(out), *arguments[at + 1 :])
        times.append(time.perf_counter() - began)
    median = sorted(times)[count // 2] if times else 0
    print(median * 1e6, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)


def run(command, job, count, **variables):
    """The µs of a call, the MB, and the seconds of the whole."""
    began, arguments = time.perf_counter(), [sys.executable, *command, job, str(count)]
    done = subprocess.run(arguments, env=os.environ | variables, capture_output=True, check=True)
    return *map(float, done.stdout.split()), time.perf_counter() - began


def main():
    for job in JOBS:
        ours, theirs = run(SANITIZED, job, 5000)[0], run(ITSELF, job, 50, TRITON_INTERPRET="1")[0]
        print(f"{job}: {ours:.0f} µs, against {theirs:,.0f}; {theirs / ours:.0f} times as fast")
    pairs = [(run(SANITIZED, JOBS[0], 1)[2], run(ITSELF, JOBS[0], 0)[2]) for _ in range(ROUNDS)]
    ours, alone = map(min, zip(*pairs, strict=True))
    print(f"one launch: {ours:.2f} s, against {alone:.2f} for the imports alone")
    few, many = (run(SANITIZED, JOBS[0], it)[1] for it in (1000, 100_000))
    print(f"memory: {few:.0f} MB after 1,000 launches, and {many:.0f} after 100,000")


if __name__ == "__main__":
    program(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main()
