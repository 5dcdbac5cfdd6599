#!/usr/bin/env python3
"""Simulates a build on many workers from the recorded times of its steps. See docs/remote.md for the model."""

import argparse
import csv
import heapq
import json
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

RECORDED = Path(__file__).with_name("ggml-cuda-steps.csv")
# Seconds by phase. Phases that run for each architecture start with "device".
Source = dict[str, float]


@dataclass(eq=False)
class Step:
    seconds: float
    needs: list["Step"] = field(default_factory=list)


def record(trace: Path) -> None:
    """Takes the CPU seconds from the trace of a first build for one architecture."""
    sources: dict[str, Source] = defaultdict(lambda: defaultdict(float))
    for event in json.loads(trace.read_text())["traceEvents"]:
        name, is_device = Path(event["args"]["source"]).name, bool(event["args"]["arch"])
        if event["cat"] != "plan":
            name = "the links" if event["cat"] in ("archive", "link") else name
            sources[name][f"device {event['cat']}" if is_device else event["cat"]] += event["args"]["cpu_us"] / 1e6
    phases = sorted({phase for times in sources.values() for phase in times})
    with RECORDED.open("w") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["source", *phases])
        for name, times in sorted(sources.items()):
            writer.writerow([name, *(f"{times[phase]:.2f}" if phase in times else "" for phase in phases)])


def phases_of(times: Source, architectures: int) -> list[Step]:
    if "device cicc" not in times:
        return [Step(sum(times.values()))]
    steps = [Step(times["preprocess"])]
    steps.append(front := Step(times["cudafe++"], steps[:]))
    cubins = []
    for _ in range(architectures):
        steps.append(Step(times["device preprocess"]))
        steps.append(Step(times["device cicc"], [steps[-1]]))
        steps.append(Step(times["device ptxas"], [steps[-1]]))
        cubins.append(steps[-1])
    steps.append(Step(times["fatbinary"], cubins))
    return [*steps, Step(times["host"], [front, steps[-1]])]


def build(sources: dict[str, Source], architectures: int, whole_files: bool) -> list[Step]:
    """Each step comes after those that it needs."""
    files = [phases_of(times, architectures) for name, times in sources.items() if name != "the links"]
    if whole_files:
        files = [[Step(sum(step.seconds for step in steps))] for steps in files]
    links = Step(sum(sources["the links"].values()), [steps[-1] for steps in files])
    return [*(step for steps in files for step in steps), links]


def schedule(steps: list[Step], workers: int, overhead: float) -> float:
    """The seconds to the end, when a free worker takes the ready step with the longest remaining path."""
    users: dict[Step, list[Step]] = defaultdict(list)
    for step in steps:
        for need in step.needs:
            users[need].append(step)
    remaining: dict[Step, float] = {}
    for step in reversed(steps):
        remaining[step] = step.seconds + overhead + max((remaining[user] for user in users[step]), default=0)
    unmet, place = {step: len(step.needs) for step in steps}, {step: at for at, step in enumerate(steps)}
    ready = sorted((-remaining[step], place[step]) for step in steps if not step.needs)
    running: list[tuple[float, int]] = []
    now = 0.0
    while ready or running:
        while ready and len(running) < workers:
            _, at = heapq.heappop(ready)
            heapq.heappush(running, (now + steps[at].seconds + overhead, at))
        now, at = heapq.heappop(running)
        for user in users[steps[at]]:
            unmet[user] -= 1
            if not unmet[user]:
                heapq.heappush(ready, (-remaining[user], place[user]))
    return now


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", type=Path, metavar="TRACE", help="first replace the times with a trace.json's")
    parser.add_argument("--overhead", type=float, default=0.12, help="the seconds that a cluster adds to each step")
    options = parser.parse_args()
    if options.record:
        record(options.record)
    with RECORDED.open() as file:
        rows = list(csv.DictReader(file))
    sources = {row["source"]: {key: float(row[key]) for key in row if key != "source" and row[key]} for row in rows}
    print("| Architectures | Steps | One core | 8 workers | 64 workers | 512 workers |\n|---|---|---|---|---|---|")
    for architectures in (1, 4):
        for whole_files in (False, True):
            steps = build(sources, architectures, whole_files)
            alone = sum(step.seconds for step in steps)
            times = (schedule(steps, workers, options.overhead) for workers in (8, 64, 512))
            cells = " | ".join(f"{alone / seconds:.1f}x ({seconds:.0f} s)" for seconds in times)
            kind = "whole files" if whole_files else "phases"
            print(f"| {architectures} | {len(steps)} {kind} | {alone:.0f} s | {cells} |")


if __name__ == "__main__":
    main()
