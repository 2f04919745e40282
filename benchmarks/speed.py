"""Training speed beside the peers, as medians of interleaved rounds, compilation excluded."""

import argparse
import statistics
import subprocess
import sys
from pathlib import Path

from workloads import ALL_WORKLOADS, OTHER_SHAPES, WORKLOADS

WORKER_SCRIPT = Path(__file__).with_name("speed_worker.py")


def measure_libraries(workload_name, libraries, peers_python, round_count):
    """Return each library's median steps a second. Each runs in its own warmed-up process."""
    processes = {}
    for library in libraries:
        python = sys.executable if library == "policygrad" else peers_python
        command = [python, "-W", "ignore", WORKER_SCRIPT, library, workload_name]
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        if "ready\n" not in iter(process.stdout.readline, ""):
            sys.exit(f"{library} failed on {workload_name}.")
        processes[library] = process
    speeds = {library: [] for library in libraries}
    for _ in range(round_count):
        for library, process in processes.items():
            print(file=process.stdin, flush=True)
            speeds[library].append(float(process.stdout.readline()))
    for process in processes.values():
        process.communicate()
    return {library: statistics.median(rounds) for library, rounds in speeds.items()}


def compare_speeds(workload_names, peers_python, round_count):
    """Print a Markdown table with one row for each workload."""
    print("| Workload | policygrad, steps/s | Peers, steps/s | Ratio |")
    print("|---|---|---|---|")
    for name in workload_names:
        peers = ALL_WORKLOADS[name].peers if peers_python else ()
        speeds = measure_libraries(name, ("policygrad", *peers), peers_python, round_count)
        our_speed = speeds.pop("policygrad")
        peer_speeds = ", ".join(f"{library} {speed:,.0f}" for library, speed in speeds.items())
        ratio = f"{our_speed / max(speeds.values()):.2f}×" if speeds else ""
        print(f"| {name} | {our_speed:,.0f} | {peer_speeds} | {ratio} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"some of: {', '.join(ALL_WORKLOADS)}")
    parser.add_argument("--other-shapes", action="store_true", help="the untuned shapes")
    parser.add_argument("--peers-python", help="the Python that has the peers; omit to skip them")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    names = options.workloads or (OTHER_SHAPES if options.other_shapes else WORKLOADS)
    compare_speeds(names, options.peers_python, options.rounds)
