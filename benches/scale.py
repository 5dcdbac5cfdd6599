#!/usr/bin/env python3
"""Times cudabuild on projects that are large in one way each. See docs/performance.md for the method."""

import argparse
import json
import os
import resource
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tools import REPOSITORY, run

NINE = ("6.1", "7.0", "7.5", "8.0", "8.6", "8.9", "9.0", "10.0", "12.0")


class Projects:
    def __init__(self, binary: Path, work: Path) -> None:
        self.binary, self.work = binary, work
        self.env = {"CUDABUILD_STORE": str(work / "store")}

    def new(self, targets: str, files: dict[str, str], capabilities: tuple[str, ...] = ("8.0",)) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.work))
        head = f'[cuda]\nversion = "12.9"\ncapabilities = {json.dumps(capabilities)}\n'
        for name, text in (files | {"cudabuild.toml": head + targets}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        shutil.copy(REPOSITORY / "benches/cudabuild.lock", folder)
        self.time(folder, "fetch")
        return folder

    def time(self, folder: Path, *arguments: str) -> float:
        return run([self.binary, "-q", *arguments], folder, self.env)


def planning(projects: Projects) -> None:
    """In a chain, each library depends on the one before. Public includes add up along it."""
    for shape, counts in (("flat", (5_000, 20_000)), ("chained", (200, 800)), ("chained, public includes", (200, 800))):
        for count in counts:
            targets = ""
            for at in range(count):
                targets += f'[targets.t{at}]\nkind = "static-library"\nsources = ["t{at}/a.c"]\n'
                if shape != "flat" and at > 0:
                    targets += f'deps = ["t{at - 1}"]\n'
                if shape.endswith("includes"):
                    targets += f'public-include = ["t{at}"]\n'
            folder = projects.new(targets, {f"t{at}/a.c": f"int f{at};" for at in range(count)})
            seconds = statistics.median(projects.time(folder, "realize", "--dry-run") for _ in range(5))
            print(f"plan {count} targets, {shape}: {seconds:.3f}", flush=True)


def neighbours(projects: Projects) -> None:
    target = '[targets.m]\nkind = "executable"\nsources = ["*.c"]\ninclude = ["."]\n'
    for where, pattern in (("no data", ""), ("in a subdirectory", "data/{}.txt"), ("in its own directory", "{}.txt")):
        data = {pattern.format(at): str(at) for at in range(50_000)} if pattern else {}
        folder, times = projects.new(target, data | {"m.c": ""}), []
        for edit in range(16):
            (folder / "m.c").write_text(f'#include <stdio.h>\nint main(void) {{ puts("{where} {edit}"); }}')
            times.append(projects.time(folder, "realize"))
        print(f"edit one C file, {where}: {statistics.median(times[1:]):.3f}", flush=True)


def open_files(projects: Projects) -> None:
    """Stops the build once 1,000 steps have started."""
    sources = {f"k{at}.cu": f"__global__ void k{at}() {{}}" for at in range(500)}
    folder = projects.new('[targets.k]\nkind = "object"\nsources = ["*.cu"]\n', sources, NINE)
    command = [str(projects.binary), "realize", "-v", "-j128", "--memory", "1000G"]
    start, started, most = time.perf_counter(), [], 0
    with subprocess.Popen(
        command, cwd=folder, env=os.environ | projects.env, stderr=subprocess.PIPE, text=True
    ) as build:
        resource.prlimit(build.pid, resource.RLIMIT_NOFILE, (1024, 1024))
        for line in build.stderr or ():
            if line.startswith("error") or "open files" in line:
                raise SystemExit(line)
            if "Running" in line:
                started.append(time.perf_counter() - start)
                most = max(most, len(os.listdir(f"/proc/{build.pid}/fd")))
            if len(started) == 1_000:
                break
        build.terminate()
    print(f"500 sources, 9 architectures, -j128: step 128 starts after {started[127]:.1f}; {most} files open at most")


def main() -> None:
    parts = {"planning": planning, "neighbours": neighbours, "open-files": open_files}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} [default: all]")
    parser.add_argument("--binary", type=Path, default=REPOSITORY / "target/release/cudabuild")
    options = parser.parse_args()
    if unknown := [part for part in options.parts if part not in parts]:
        parser.error(f"there is no part {unknown[0]}")
    with tempfile.TemporaryDirectory(prefix="bench") as work:
        print("Seconds.")
        for part in options.parts or parts:
            parts[part](Projects(options.binary.resolve(), Path(work)))


if __name__ == "__main__":
    main()
