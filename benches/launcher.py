#!/usr/bin/env python3
"""Times the compiler launcher beside ccache and sccache, on a part of llama.cpp's own CMake build.

Needs cmake, ninja, ccache, sccache and pixi on PATH. See docs/performance.md for the method.
"""

import argparse
import json
import os
import shlex
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from tools import TRIPLE, Bench, Cudabuild, Settings, binary_to_time, run, spread
from workloads import MMVF, add_host_function, add_one_after, edit_host_function, insert_at_top

CUDA = [f"ggml/src/ggml-cuda/{name}.cu" for name in ("rope", "norm", "scale", "pad")]
HOST = ["ggml/src/ggml.c", "ggml/src/ggml-backend.cpp", "src/llama-batch.cpp", "src/llama-hparams.cpp"]
EDITED = f"ggml/{MMVF.sources[0]}"
TWO = Settings(("80", "86"))
OFF = ("GGML_CCACHE", "GGML_NATIVE", "GGML_OPENMP", "LLAMA_OPENSSL")
NOT_BUILT = ("COMMON", "TESTS", "TOOLS", "EXAMPLES", "SERVER", "APP")

Times = dict[str, list[float]]
# Each case's name and seconds, or None where the tool has no such mode.
Day = Iterator[tuple[str, float] | None]


class Cache:
    """One launcher, or none, with an empty cache."""

    def __init__(self, bench: Bench, name: str) -> None:
        self.bench, self.name, self.server_for = bench, name, ""
        self.program = {"plain": "", "cudabuild": str(bench.binary)}.get(name, name)
        folder = bench.folder()
        (folder / "config.toml").write_text("")
        self.env = {
            "CUDABUILD_STORE": str(folder / "store"),
            "CUDABUILD_CONFIG": str(folder / "config.toml"),
            "CCACHE_DIR": str(folder / "ccache"),
            # Depend mode sees every architecture's headers, and spares a miss the preprocessor.
            "CCACHE_DEPEND": "1",
            "CCACHE_NOHASHDIR": "1",
            "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime",
            "SCCACHE_DIR": str(folder / "sccache"),
            "SCCACHE_SERVER_UDS": str(folder / "socket"),
        }

    def environment(self, base: str) -> dict[str, str]:
        bases = dict.fromkeys(("CUDABUILD_BASE_DIR", "CCACHE_BASEDIR", "SCCACHE_BASEDIRS"), base) if base else {}
        if self.name == "sccache" and self.server_for != (base or "/"):
            # The server reads its base directories as it starts, which is not timed.
            self.close()
            run(["sccache", "--start-server"], self.bench.work, self.env | bases)
            self.server_for = base or "/"
        return self.env | bases

    def take_runs(self) -> dict[str, int]:
        stats = subprocess.check_output([self.bench.binary, "stats", "--json", "--zero"], env=os.environ | self.env)
        runs: dict[str, int] = json.loads(stats)["run_by_kind"]
        return runs

    def close(self) -> None:
        if self.server_for:
            run(["sccache", "--stop-server"], self.bench.work, self.env)
            self.server_for = ""


class Checkout:
    """A new copy of llama.cpp, with a build directory for one launcher."""

    def __init__(self, bench: Bench, toolkit: Path, cache: Cache, has_base: bool = False) -> None:
        self.bench, self.toolkit, self.cache, self.top = bench, toolkit, cache, bench.folder()
        self.build, self.base = self.top / "build", str(self.top) if has_base else ""
        source = Path(bench.fetched(MMVF.example)[MMVF.locked_input]) / "llama.cpp"
        shutil.copytree(source, self.top, dirs_exist_ok=True, copy_function=shutil.copyfile)
        self.configure(TWO)

    def configure(self, settings: Settings, flags: str = "") -> None:
        last = settings.architectures[-1]
        architectures = [one if settings.ptx and one == last else f"{one}-real" for one in settings.architectures]
        gcc, gxx = (self.toolkit / f"bin/{TRIPLE}-{name}" for name in ("gcc", "g++"))
        options = {
            "GGML_CUDA": "ON",
            **dict.fromkeys([*OFF, *(f"LLAMA_BUILD_{part}" for part in NOT_BUILT)], "OFF"),
            "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
            "CMAKE_C_COMPILER": gcc,
            "CMAKE_CXX_COMPILER": gxx,
            "CMAKE_CUDA_COMPILER": self.toolkit / "bin/nvcc",
            "CMAKE_CUDA_HOST_COMPILER": gxx,
            "CUDAToolkit_ROOT": next(self.toolkit.glob("targets/*")),
            "CMAKE_CUDA_ARCHITECTURES": ";".join(architectures),
            "CMAKE_CUDA_FLAGS": flags,
            **{f"CMAKE_{language}_COMPILER_LAUNCHER": self.cache.program for language in ("C", "CXX", "CUDA")},
        }
        command = ["cmake", "-B", "build", "-G", "Ninja", *(f"-D{name}={value}" for name, value in options.items())]
        run(command, self.top, self.cache.environment(self.base))

    def command(self, source: str) -> list[str]:
        entries = json.loads((self.build / "compile_commands.json").read_text())
        return next(shlex.split(one["command"]) for one in entries if one["file"] == str(self.top / source))

    def object(self, source: str) -> str:
        command = self.command(source)
        return command[command.index("-o") + 1]

    def compile(self, sources: Sequence[str]) -> float:
        command = ["ninja", f"-j{self.bench.jobs}", *map(self.object, sources)]
        return run(command, self.build, self.cache.environment(self.base))

    def one_hit(self, source: str) -> float:
        """The call alone, as ninja would make it. Starting ninja takes longer than a hit."""
        line = subprocess.check_output(
            ["ninja", "-t", "commands", "-s", self.object(source)], cwd=self.build, text=True
        )
        command, env = shlex.split(line), self.cache.environment(self.base)
        return statistics.median(
            run(command, self.build, env) for _ in range(5 if self.cache.name == "sccache" else 41)
        )


def report(case: str, times: Times, note: str = "") -> None:
    medians = {name: statistics.median(values) for name, values in times.items()}
    ours = medians.pop("cudabuild")
    others = "".join(f"  {name} {value:.4g} ({value / ours:.2f}x)" for name, value in medians.items())
    print(f"{case:40} cudabuild {ours:.4g}{others}  {note}", flush=True)


def misses(bench: Bench, toolkit: Path, rounds: int) -> None:
    """By turns, since a shared machine's speed drifts by more than the difference."""
    times: dict[str, Times] = {"CUDA": defaultdict(list), "C and C++": defaultdict(list)}
    for turn in range(rounds):
        for name in ["cudabuild", "plain"][:: (-1) ** turn] + ["ccache", "sccache"] * (turn == 0):
            cache = Cache(bench, name)
            checkout = Checkout(bench, toolkit, cache)
            for kind, sources in zip(times, (CUDA, HOST), strict=True):
                times[kind][name].append(checkout.compile(sources))
            cache.close()
            shutil.rmtree(checkout.top)
    for kind, all_times in times.items():
        report(
            f"a miss, {kind}", all_times, spread("plain", zip(all_times["cudabuild"], all_times["plain"], strict=True))
        )


def hits(bench: Bench, toolkit: Path, _rounds: int) -> None:
    times: dict[str, Times] = defaultdict(lambda: defaultdict(list))
    notes: dict[str, str] = {}
    for name in ("cudabuild", "ccache", "sccache"):
        for has_base in (False, True):
            cache = Cache(bench, name)
            first = Checkout(bench, toolkit, cache, has_base)
            first.compile(CUDA + HOST)
            for source in [] if has_base else CUDA + HOST:
                times[f"a hit, {Path(source).name}"][name].append(first.one_hit(source))
            case = "another checkout" + ", with a base directory" * has_base
            second = Checkout(bench, toolkit, cache, has_base)
            if name == "cudabuild":
                cache.take_runs()
            times[case][name].append(second.compile(CUDA + HOST))
            if name == "cudabuild":
                notes[case] = f"ran {cache.take_runs()}"
            if has_base:
                times["a hit there, rope.cu"][name].append(second.one_hit(CUDA[0]))
            cache.close()
    for case, all_times in times.items():
        report(case, all_times, notes.get(case, ""))


def one_day(top: Path, build: Callable[[Settings, str], float], output: Path, has_kernels: bool) -> Day:
    """The edits of edits.py, in ggml's directory `top`."""
    source = top / MMVF.sources[0]

    def case(name: str, settings: Settings = TWO, mode: str = "") -> tuple[str, float]:
        before = output.read_bytes() if output.exists() else b""
        seconds = build(settings, mode)
        if "comment" not in name and output.read_bytes() == before:
            raise SystemExit(f"missed: {name}")
        return name, seconds

    yield case("first build")
    insert_at_top(source, "// A comment.")
    yield case("a comment above the kernels")
    insert_at_top(top / MMVF.header, "// A comment.")
    yield case("a comment in their header")
    add_host_function(source)
    yield case("a host function added")
    edit_host_function(source)
    yield case("that function edited")
    for mode in ("--kernels", "quick", ""):
        add_one_after(source, MMVF.device_expression)
        is_possible = has_kernels or mode != "--kernels"
        yield case(f"a device function edited, {mode or 'no flag'}", TWO, mode) if is_possible else None
    yield case("PTX switched on", replace(TWO, ptx=True))
    yield case("an architecture dropped", Settings(("80",)))
    yield case("an architecture added", Settings(("80", "86", "90")))


def day_in_cmake(bench: Bench, toolkit: Path, name: str) -> Day:
    cache = Cache(bench, name)
    checkout = Checkout(bench, toolkit, cache)

    def build(settings: Settings, mode: str) -> float:
        flags = {"--kernels": '"-DCUDABUILD_KERNELS=ncols_dst = 2"', "quick": "-Ofc=max"}.get(mode, "")
        checkout.configure(settings, flags if name == "cudabuild" else f"--threads=0 {flags}")
        return checkout.compile([EDITED])

    yield from one_day(checkout.top / "ggml", build, checkout.build / checkout.object(EDITED), name == "cudabuild")
    cache.close()


def day_in_realize(bench: Bench, flags: tuple[str, ...]) -> Day:
    ours, folder, workload = Cudabuild(bench), bench.check_out(MMVF), replace(MMVF, flags=flags)

    def build(settings: Settings, mode: str) -> float:
        options = {"--kernels": ["--kernels", "ncols_dst = 2"], "quick": ["--overlay", "quick"]}.get(mode, [])
        return ours.build(folder, workload, settings, *options)

    return one_day(folder, build, ours.output(folder), True)


def flags_for_manifest(command: list[str]) -> tuple[str, ...]:
    """CMake's flags, less the paths and architectures. The warnings count, since they slow the host compile."""
    kept = ("-D", "-O", "-use_fast_math", "-extended-lambda", "-compress-mode")
    flags = [word for word in command if word.startswith(kept)]
    for_host = [flag for name, value in pairwise(command) if name == "-Xcompiler" for flag in value.split()]
    # CUDA's own headers raise this one, unless they are system headers, as CMake makes them.
    for_host.append("-Wno-unused-parameter")
    return (*flags, *(f"-Xcompiler={flag}" for flag in for_host))


def edits(bench: Bench, toolkit: Path, rounds: int) -> None:
    """Every tool builds one edit before any builds the next."""
    flags = flags_for_manifest(Checkout(bench, toolkit, Cache(bench, "plain")).command(EDITED))
    times: dict[str, Times] = defaultdict(lambda: defaultdict(list))
    for turn in range(rounds):
        ours = [("cudabuild", day_in_cmake(bench, toolkit, "cudabuild")), ("realize", day_in_realize(bench, flags))]
        peers = [(name, day_in_cmake(bench, toolkit, name)) for name in ["ccache", "sccache"] * (turn == 0)]
        days = dict(ours[:: (-1) ** turn] + peers)
        for results in zip(*days.values(), strict=True):
            for name, result in zip(days, results, strict=True):
                if result:
                    times[result[0]][name].append(result[1])
    for case, all_times in times.items():
        report(case, all_times, spread("realize", zip(all_times["cudabuild"], all_times["realize"], strict=True)))


def main() -> None:
    parts = {"hits": (hits, 1), "misses": (misses, 9), "edits": (edits, 3)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} [default: all]")
    parser.add_argument("--rounds", type=int, help="[default: 9 for misses, 3 for edits]")
    parser.add_argument("--binary", type=Path, help="the cudabuild to time [default: a new release build]")
    options = parser.parse_args()
    if unknown := [part for part in options.parts if part not in parts]:
        parser.error(f"there is no part {unknown[0]}")
    if missing := [tool for tool in ("cmake", "ninja", "ccache", "sccache", "pixi") if not shutil.which(tool)]:
        parser.error(f"put these on PATH: {', '.join(missing)}")
    with tempfile.TemporaryDirectory(prefix="bench") as work:
        bench = Bench(binary_to_time(options.binary), Path(work), len(os.sched_getaffinity(0)))
        toolkit = bench.toolkit_with('libcublas-dev = "12.9.*"\n')
        # Files under three seconds old are read again.
        time.sleep(3)
        print("Seconds, and each other's time over cudabuild's. Above 1x, cudabuild is faster.")
        for name in options.parts or parts:
            part, rounds = parts[name]
            part(bench, toolkit, options.rounds or rounds)


if __name__ == "__main__":
    main()
