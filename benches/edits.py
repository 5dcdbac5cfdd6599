#!/usr/bin/env python3
"""Times a day's edits of one heavy file, beside plain nvcc with --threads, and prints the medians.

Needs ninja and pixi on PATH. See docs/performance.md for the method.
"""

from dataclasses import replace

from tools import Bench, Cudabuild, Ninja, Settings, Workload, time_files
from workloads import BINBCAST, MMVF, MMVQ, add_host_function, add_one_after, edit_host_function, insert_at_top

TWO = Settings(("80", "86"))
# Each with what --kernels chooses: the kernels that use the edited function, or an eighth of them.
FILES = {"mmvq_gguf": (MMVQ, "q4_0"), "mmvf": (MMVF, "ncols_dst = 1;"), "binbcast": (BINBCAST, "op_add")}


def one_day(bench: Bench, workload: Workload, kernels: str) -> dict[str, tuple[float, float]]:
    """cudabuild's and nvcc's seconds for each case, from a store in which nothing was built."""
    ours, folder = Cudabuild(bench), bench.check_out(workload)
    source, threaded = folder / workload.sources[0], replace(workload, flags=(*workload.flags, "--threads=0"))
    times: dict[str, tuple[float, float]] = {}

    def plain(settings: Settings) -> float:
        return Ninja(bench, "").build(bench.check_out(workload), threaded, settings)

    def case(name: str, nvcc: float, settings: Settings = TWO, *options: str) -> None:
        before = ours.output(folder).read_bytes() if times else b""
        times[name] = (ours.build(folder, workload, settings, *options), nvcc)
        bench.check_architectures(ours.output(folder), settings, 1)
        if "comment" not in name and ours.output(folder).read_bytes() == before:
            raise SystemExit(f"cudabuild missed: {name}")

    # nvcc does the same work after any edit.
    whole = plain(TWO)
    case("first build", whole)
    insert_at_top(source, "// A comment.")
    case("a comment above the kernels", whole)
    if workload.header:
        insert_at_top(folder / workload.header, "// A comment.")
        case("a comment in their header", whole)
    add_host_function(source)
    case("a host function added above the kernels", whole)
    edit_host_function(source)
    case("that function edited", whole)
    for name, options in [("--kernels", ("--kernels", kernels)), ("quick", ("--overlay", "quick")), ("no flag", ())]:
        add_one_after(source, workload.device_expression)
        case(f"a device function edited, with {name}", whole, TWO, *options)
    changes = {"PTX switched on": replace(TWO, ptx=True), "an architecture dropped": Settings(("80",))}
    if workload.header:
        changes["an architecture added"] = Settings(("80", "86", "90"))
    for name, settings in changes.items():
        case(name, plain(settings), settings)
    return times


if __name__ == "__main__":
    time_files(__doc__, FILES, lambda bench, name: one_day(bench, *FILES[name]))
