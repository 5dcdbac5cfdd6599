#!/usr/bin/env python3
"""Times edits that reach only some of a file's kernels, and first builds, beside plain nvcc with --threads.

Needs ninja and pixi on PATH. See docs/performance.md for the method.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from tools import Bench, Cudabuild, Ninja, Settings, Workload, time_files
from workloads import GGML, MMVQ, add_one_after, insert_at_top

ONE, TWO = Settings(("80",)), Settings(("80", "86"))
MMQ = replace(GGML, sources=("src/ggml-cuda/template-instances/mmq-instance-q4_0.cu",))
ARGSORT = replace(GGML, sources=("src/ggml-cuda/argsort.cu",))
KERNEL = 'extern "C" __global__ void {0}(float *{0}_x) {{ *{0}_x = 1; }}'

Edit = Callable[[Path], None]


def add_one(file: str, start: str) -> Edit:
    return lambda folder: add_one_after(folder / file, start)


def add_last_kernel(folder: Path) -> None:
    with (folder / MMVQ.sources[0]).open("a") as source:
        source.write(KERNEL.format("last") + "\n")


def add_comment(folder: Path) -> None:
    insert_at_top(folder / MMVQ.sources[0], "// A comment.")


FILES: dict[str, tuple[Workload, Settings, dict[str, Edit]]] = {
    "mmvq_gguf": (
        MMVQ,
        TWO,
        {
            "an edit that reaches 24 of 243 kernels": add_one(MMVQ.sources[0], MMVQ.device_expression),
            "a new last kernel": add_last_kernel,
            "an edit that reaches one kernel": add_one(MMVQ.sources[0], "*last_x = "),
            "a new first kernel": lambda folder: insert_at_top(folder / MMVQ.sources[0], KERNEL.format("first")),
            "a comment above the kernels": add_comment,
            "an edit that reaches 240 kernels": add_one(MMVQ.sources[0], "const int tid = "),
        },
    ),
    "mmvq_gguf-lineinfo": (
        replace(MMVQ, flags=(*MMVQ.flags, "-lineinfo")),
        TWO,
        {
            "an edit that reaches 24 of 243 kernels": add_one(MMVQ.sources[0], MMVQ.device_expression),
            "a comment above the kernels": add_comment,
        },
    ),
    "mmvq_gguf-one-architecture": (MMVQ, ONE, {}),
    "mmq": (
        MMQ,
        TWO,
        {"one row of its table": add_one("src/ggml-cuda/mmq-config-ampere.cuh", "CASE(GGML_TYPE_Q4_0, 256, ")},
    ),
    "argsort": (ARGSORT, TWO, {"an edit of its own kernel": add_one(ARGSORT.sources[0], "dst_row[col] = ")}),
}


def one_round(
    bench: Bench, workload: Workload, settings: Settings, edits: dict[str, Edit]
) -> dict[str, tuple[float, float]]:
    """cudabuild's and nvcc's seconds for each case, from a store in which nothing was built."""
    ours, folder = Cudabuild(bench), bench.check_out(workload)
    # nvcc does the same work after any edit.
    nvcc = Ninja(bench, "").build(
        bench.check_out(workload), replace(workload, flags=(*workload.flags, "--threads=0")), settings
    )
    times = {"first build": (ours.build(folder, workload, settings), nvcc)}
    for name, edit in edits.items():
        before = ours.output(folder).read_bytes()
        edit(folder)
        times[name] = (ours.build(folder, workload, settings), nvcc)
        bench.check_architectures(ours.output(folder), settings, 1)
        if "comment" not in name and ours.output(folder).read_bytes() == before:
            raise SystemExit(f"cudabuild missed: {name}")
    return times


if __name__ == "__main__":
    time_files(__doc__, FILES, lambda bench, name: one_round(bench, *FILES[name]))
