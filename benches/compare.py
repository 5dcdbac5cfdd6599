#!/usr/bin/env python3
"""Times cudabuild beside ninja with plain nvcc, with ccache and with sccache, and prints the ratios.

Needs ninja, ccache, sccache and pixi on PATH. See docs/performance.md for the method.
"""

import argparse
import copy
import json
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tools import Bench, Cudabuild, Ninja, Settings, Tool, Workload, binary_to_time, run, spread
from workloads import CANDLE, GGML, HOST_FUNCTION, MMVQ, add_host_function, add_one_after, insert_at_top

Times = dict[str, float]
Build = tuple[Workload, Settings]
TWO = Settings(("80", "86"))


def report(case: str, times: Times) -> None:
    ours = times["cudabuild"]
    peers = "".join(
        f"  {name} {value:.3f} ({value / ours:.2f}x)" for name, value in times.items() if name != "cudabuild"
    )
    print(f"{case:34} cudabuild {ours:.3f}{peers}", flush=True)


def best(action: Callable[[], float], count: int = 15) -> float:
    return min(action() for _ in range(count))


def size_of(*folders: Path) -> int:
    return sum(path.stat().st_size for folder in folders for path in folder.rglob("*") if path.is_file())


def history(bench: Bench, workload: Workload, tool: Tool) -> Times:
    """One tool through every case, in the order that a developer might meet them."""
    first, times = bench.check_out(workload), Times()

    def case(name: str, settings: Settings, folder: Path = first) -> None:
        times[name] = tool.build(folder, workload, settings)
        bench.check_architectures(tool.output(folder), settings, len(workload.sources))

    case("cold", TWO)
    time.sleep(3)  # Files under three seconds old are read again.
    times["nothing changed"] = best(lambda: tool.build(first, workload, TWO))
    case("fresh clone", TWO, bench.check_out(workload))
    case("add an architecture", Settings(("80", "86", "90")))
    case("go back", TWO)
    case("drop an architecture", Settings(("86",)))
    case("switch forward-compat PTX", replace(TWO, ptx=True))

    source, with_ptx = first / workload.sources[0], replace(TWO, ptx=True)
    insert_at_top(source, "// A comment.")
    case("a comment above the kernels", with_ptx)
    insert_at_top(first / workload.header, "// A comment.")
    case("a comment in their header", with_ptx)
    add_host_function(source)
    case("a host function above them", with_ptx)
    before = tool.output(first).read_bytes()
    add_one_after(source, workload.device_expression)
    case("edit a device function", with_ptx)
    if HOST_FUNCTION.encode() not in before or tool.output(first).read_bytes() == before:
        raise SystemExit(f"{tool.name} missed an edit")
    return times


def rebuilds(bench: Bench, workload: Workload) -> None:
    # With more cores than files, only cudabuild could use the spare ones.
    bench = copy.copy(bench)
    bench.jobs = min(bench.jobs, len(workload.sources))
    tools: list[Tool] = [Cudabuild(bench), *(Ninja(bench, launcher) for launcher in ("", "ccache", "sccache"))]
    results = {}
    for tool in tools:
        results[tool.name] = history(bench, workload, tool)
        tool.close()
    for case in results["cudabuild"]:
        report(f"{workload.example}: {case}", {name: times[case] for name, times in results.items()})


def race(case: str, bench: Bench, ours: Build, plain: Build, count: int = 5) -> None:
    """First builds by turns, since a shared machine's speed drifts by more than the difference."""
    rounds = [
        (
            Cudabuild(bench).build(bench.check_out(ours[0]), *ours),
            Ninja(bench, "").build(bench.check_out(plain[0]), *plain),
        )
        for _ in range(count)
    ]
    medians = map(statistics.median, zip(*rounds, strict=True))
    report(f"{case}, median of {count}", dict(zip(("cudabuild", "nvcc"), medians, strict=True)))
    print(f"  {spread('nvcc', rounds)}")


@contextmanager
def on_one_core(bench: Bench) -> Iterator[Bench]:
    """With -j1 alone, cudabuild's own work would still have another core."""
    cores, one_core = os.sched_getaffinity(0), copy.copy(bench)
    one_core.jobs = 1
    os.sched_setaffinity(0, [min(cores)])
    try:
        yield one_core
    finally:
        os.sched_setaffinity(0, cores)


def cold(bench: Bench) -> None:
    """The cases that need only a first build."""
    with on_one_core(bench) as one_core:
        race("candle-kernels: cold", one_core, (CANDLE, TWO), (CANDLE, TWO), count=15)
        race("mmvq_gguf.cu on one core: cold", one_core, (MMVQ, Settings(("80",))), (MMVQ, Settings(("80",))))
        race("candle-kernels: share-ptx", one_core, (CANDLE, replace(TWO, share_ptx=True)), (CANDLE, TWO))
    race("ggml-cuda: cold", bench, (GGML, TWO), (GGML, TWO))
    heavy, four = replace(GGML, sources=("src/ggml-cuda/rope.cu",)), Settings(("75", "80", "86", "90"))
    threaded = replace(heavy, flags=(*heavy.flags, "--threads=0"))
    race("one file, four architectures", bench, (heavy, four), (threaded, four))

    ours, folder = Cudabuild(bench), bench.check_out(GGML)
    wall = ours.build(folder, GGML, TWO, "--timings")
    cpu = sum(
        event["args"]["cpu_us"] for event in json.loads((folder / "result/trace.json").read_text())["traceEvents"]
    )
    print(f"cold build over CPU time per core: {wall / (cpu / 1e6 / bench.jobs):.3f}")
    grown = size_of(*(ours.store / "v1" / shelf for shelf in ("blobs", "records", "reads")))
    print(f"store growth over the size of the objects: {grown / ours.output(folder).stat().st_size:.2f}")


def engine(bench: Bench) -> None:
    """Tiny C files, so that the time is the build tool's own."""
    for count in (1_000, 10_000):
        folder, sources = bench.folder(), tuple(f"src/{at // 100}/f{at}.c" for at in range(count))
        for at, name in enumerate(sources):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(f'#include "../shared.h"\nint f{at}(void) {{ return N + {at}; }}\n')
        (folder / "src/shared.h").write_text("#define N 1\n")
        workload, ours, ninja = Workload("saxpy", "", "", sources, ("src",), ()), Cudabuild(bench), Ninja(bench, "")
        tools: list[Tool] = [ours, ninja] if count == 1_000 else [ours]
        report(f"{count} sources: cold", {tool.name: tool.build(folder, workload, TWO) for tool in tools})
        print(f"{count} sources: cudabuild's own peak memory {ours.peak_memory / 1e6:.0f} MB")
        time.sleep(3)
        idle = {tool.name: min(tool.build(folder, workload, TWO) for _ in range(15)) for tool in tools}
        report(f"{count} sources: nothing changed", idle)


def first_binary(bench: Bench) -> None:
    """From no package at all to saxpy. Both download the same versions."""
    folder = bench.saxpy()
    (folder / "empty.toml").write_text("")
    fresh = {"CUDABUILD_STORE": str(bench.folder()), "CUDABUILD_CONFIG": str(folder / "empty.toml")}
    ours = run([bench.binary, "realize", "--locked"], folder, fresh)
    workload = Workload("saxpy", "", "", ("main.cu",), (), ())
    build = Ninja(bench, "").build(folder, workload, Settings(("75", "80", "90"), ptx=True))
    link = run([*bench.nvcc, "libkernels.a", "-o", "saxpy"], folder)
    report("empty machine to first binary", {"cudabuild": ours, "pixi and ninja": bench.pixi_install + build + link})

    (folder / "cudabuild.lock").unlink()
    shutil.rmtree(folder / "overlays")
    (folder / "cudabuild.toml").write_text('cuda.version = "12.9"\n')
    ours = run([bench.binary, "lock"], folder, fresh | {"CUDABUILD_STORE": str(bench.folder())})
    report("a fresh lock", {"cudabuild": ours, "pixi": bench.pixi_lock})
    report(
        "a lock that is up to date",
        {"cudabuild": best(lambda: run([bench.binary, "lock", "--offline"], folder, fresh))},
    )


def main() -> None:
    parts: dict[str, Callable[[Bench], None]] = {
        "first-binary": first_binary,
        "candle": lambda bench: rebuilds(bench, CANDLE),
        "ggml": lambda bench: rebuilds(bench, GGML),
        "cold": cold,
        "engine": engine,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} [default: all]")
    parser.add_argument("--binary", type=Path, help="the cudabuild to time [default: a new release build]")
    parser.add_argument("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    if unknown := [part for part in options.parts if part not in parts]:
        parser.error(f"there is no part {unknown[0]}")
    if missing := [tool for tool in ("ninja", "ccache", "sccache", "pixi") if not shutil.which(tool)]:
        parser.error(f"put these on PATH: {', '.join(missing)}")
    with tempfile.TemporaryDirectory(prefix="bench") as work:
        bench = Bench(binary_to_time(options.binary), Path(work), options.jobs)
        print("Seconds, and each peer's time over cudabuild's. Above 1x, cudabuild is faster.")
        for part in options.parts or parts:
            parts[part](bench)


if __name__ == "__main__":
    main()
