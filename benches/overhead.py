#!/usr/bin/env python3
"""Measures what BuildBox adds to a step: some of ggml's sources, one step at a time, there and on this machine."""

import argparse
import json
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tools import REPOSITORY, binary_to_time, run

SOURCES = "llama:llama.cpp/ggml/src/ggml-cuda/{acc,add-id,arange,clamp}.cu"
SETTINGS = (f"sources=['{SOURCES}']", "deps=['cublas']", "include.add=['llama:llama.cpp/ggml/include']")
TARGET = ("ggml-cuda", *(f"--set=targets.ggml-cuda.{setting}" for setting in SETTINGS))


def start_buildbox(work: Path) -> tuple[subprocess.Popen[bytes], str]:
    port = subprocess.check_output([REPOSITORY / ".ci/free-port"], text=True).strip()
    server = subprocess.Popen([str(REPOSITORY / "tests/cluster/buildbox"), work / "programs", work / "data", port, "1"])
    while server.poll() is None:
        with socket.socket() as probe:
            if (work / "data/cas").exists() and probe.connect_ex(("127.0.0.1", int(port))) == 0:
                return server, f"grpc://127.0.0.1:{port}"
        time.sleep(0.1)
    raise SystemExit("BuildBox does not start")


def build(binary: Path, work: Path, *options: str) -> tuple[float, list[float]]:
    """The seconds of a build that finds no result anywhere, and those of each of its steps."""
    for results in ("store/v1/records", "store/v1/reads", "store/v1/blobs"):
        shutil.rmtree(work / results, ignore_errors=True)
    for entry in (work / "data/actioncache/objects").glob("*/*"):
        entry.unlink()
    project = work / "project"
    environment = {"CUDABUILD_STORE": str(work / "store"), "CUDABUILD_REUSE_DEVICE_CODE": "0"}
    seconds = run([binary, "realize", "--locked", "--timings", *TARGET, *options], project, environment)
    events = json.loads(next(project.rglob("trace.json")).read_text())["traceEvents"]
    return seconds, [event["dur"] / 1e6 for event in events]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, help="the cudabuild to time, in place of a new release build")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    binary = binary_to_time(options.binary)
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        shutil.copytree(REPOSITORY / "examples/ggml-cuda", work / "project", ignore=shutil.ignore_patterns("result*"))
        server, url = start_buildbox(work)
        try:
            remote = ("--remote", url, "--remote-only", "--remote-jobs", "1")
            build(binary, work, *remote)
            print("| Build | Steps | In the tools | Outside them, for each | Starting one |\n|---|---|---|---|---|")
            overheads = []
            for _ in range(options.rounds):
                _, local = build(binary, work, "-j1", "--no-remote")
                seconds, steps = build(binary, work, *remote)
                # The worker's time for a step includes starting its sandbox, which shows in the shortest step.
                outside, start = (seconds - sum(steps)) / len(steps), min(steps) - min(local)
                overheads.append(outside + start)
                print(f"| {seconds:.2f} s | {len(steps)} | {sum(steps):.2f} s | {outside:.3f} s | {start:.3f} s |")
            print(f"\nmedian {statistics.median(overheads):.3f} s")
        finally:
            server.terminate()
            server.wait()


if __name__ == "__main__":
    main()
