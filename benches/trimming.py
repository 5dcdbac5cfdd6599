#!/usr/bin/env python3
"""Times a small PyTorch extension, and a few other sources, through the launcher, beside the plain compilers.

It also times `realize` and `wheel` of an example, beside whole headers.
Needs nvcc and g++ on PATH, and a Python that has torch. See docs/performance.md for the method.
"""

import argparse
import resource
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from tools import REPOSITORY, binary_to_time, run, share_packages, spread
from workloads import add_one_after

EXAMPLE = REPOSITORY / "examples/torch-wheels"
HEAD = "#include <torch/extension.h>\n"
KERNEL = """
template <class T> __global__ void shift_all(T *values, float by, long count) {
  long at = (long)blockIdx.x * blockDim.x + threadIdx.x;
  if (at < count) values[at] = T(float(values[at]) + by);
}
"""
LAUNCH = """AT_DISPATCH_FLOATING_TYPES_AND_HALF(values.scalar_type(), "shift", [&] {
    shift_all<<<(values.numel() + 127) / 128, 128>>>(values.data_ptr<scalar_t>(), by, values.numel());
  });"""
BINDINGS = """
torch::Tensor shift(torch::Tensor values, double by) {
  TORCH_CHECK(values.is_contiguous(), "the values must be contiguous");
  %s
  return values;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("shift", &shift); }
"""
SMALL = '#include <cstdio>\nvoid greet() { std::puts("hello"); }\n'
THRUST = """
#include <thrust/device_vector.h>
#include <thrust/host_vector.h>
#include <thrust/sort.h>
int least(const thrust::host_vector<int> &numbers) {
  thrust::device_vector<int> sorted = numbers;
  thrust::sort(sorted.begin(), sorted.end());
  return sorted[0];
}
"""
ASK_TORCH = (
    "import sysconfig, torch.utils.cpp_extension as e\n"
    "print(*(f'-I{one}' for one in [*e.include_paths(), sysconfig.get_path('include')]), sep='\\n')"
)
FOR_NVCC = ["--expt-relaxed-constexpr", "-D__CUDA_NO_HALF_OPERATORS__", "-D__CUDA_NO_HALF_CONVERSIONS__"]


def nvcc(*architectures: int) -> list[str]:
    return ["nvcc", *FOR_NVCC, *(f"-gencode=arch=compute_{one},code=sm_{one}" for one in architectures), "k.cu"]


def cpu_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def one_round(binary: Path, flags: list[str], others: list[str], with_five: bool) -> Iterator[tuple[str, float, float]]:
    """Gives each case with cudabuild's seconds, and then the plain compiler's."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source, bindings = folder / "k.cu", HEAD + BINDINGS % "values.add_(by);"
        source.write_text(HEAD + KERNEL + BINDINGS % LAUNCH)
        (folder / "bindings.cpp").write_text(bindings)
        (folder / "warns.cpp").write_text(bindings + "void idle() { int unused; }\n")
        (folder / "macro.cpp").write_text(bindings + "void idle() { int unused = EOF; }\n")
        (folder / "small.cpp").write_text(SMALL)
        (folder / "thrust.cu").write_text(THRUST)

        def plain(cores: str, command: list[str]) -> float:
            return run(["taskset", "-c", cores, *command], folder)

        def ours(cores: str, command: list[str], store: str) -> float:
            return run(["taskset", "-c", cores, binary, *command], folder, {"CUDABUILD_STORE": store})

        # Plain nvcc does the same work after an edit.
        command = [*nvcc(90), *flags]
        whole = plain("0,1", command)
        yield "First build, two cores", ours("0,1", command, "edits"), whole
        add_one_after(source, "values[at] = T(")
        yield "An edit within a line of the kernel", ours("0,1", command, "edits"), whole
        source.write_text(source.read_text().replace("  TORCH_CHECK", "\n  TORCH_CHECK"))
        yield "A new line above a TORCH_CHECK", ours("0,1", command, "edits"), whole
        on_one_core = {
            "Bindings in C++": ["g++", "bindings.cpp", *flags],
            "The same with a warning": ["g++", "-Wall", "warns.cpp", *flags],
            "The same with a warning on a line with a macro": ["g++", "-Wall", "macro.cpp", *flags],
            "C++ that includes only <cstdio>": ["g++", "-Wall", "small.cpp", *flags],
            "A Thrust program": ["nvcc", "-arch=sm_90", "-O2", "-c", "thrust.cu"],
        } | {other: shlex.split(other) for other in others}
        for number, (case, command) in enumerate(on_one_core.items()):
            yield f"{case}, one core", ours("0", command, f"store-{number}"), plain("0", command)
        if with_five:
            command, start = [*nvcc(75, 80, 86, 89, 90), *flags], cpu_seconds()
            ours("0,1", command, "five")
            between = cpu_seconds()
            plain("0,1", command)
            yield "First build for five architectures, CPU", between - start, cpu_seconds() - between


def round_with_manifest(binary: Path, packages: Path) -> Iterator[tuple[str, float, float]]:
    """Gives each case with its seconds, and then those with whole headers. `packages` is a store that has them."""

    def build(command: str, trims: str) -> tuple[float, float]:
        with tempfile.TemporaryDirectory() as name:
            folder, store = Path(shutil.copytree(EXAMPLE, f"{name}/project")), Path(name, "store")
            share_packages(store, packages)
            env = {"CUDABUILD_STORE": str(store), "CUDABUILD_TRIM_HEADERS": trims}
            first = run([binary, command, "--locked"], folder, env)
            add_one_after(folder / "csrc/scale.cu", "values[at] *= ")
            return first, run([binary, command, "--locked"], folder, env)

    for command in ("realize", "wheel"):
        trimmed, whole = build(command, "1"), build(command, "0")
        yield f"`{command}`, first build", trimmed[0], whole[0]
        yield f"`{command}`, after an edit to the kernel", trimmed[1], whole[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, help="the cudabuild to time, if not a new release build")
    parser.add_argument("--python", default="python3", help="one that has torch")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--rounds-with-five", type=int, default=5, help="how many also build five architectures")
    parser.add_argument("--also", action="append", default=[], help="a compile to time too, with absolute paths")
    parser.add_argument("--rounds-with-manifest", type=int, default=5, help="how many also build the example")
    options = parser.parse_args()
    includes = subprocess.run([options.python, "-c", ASK_TORCH], capture_output=True, text=True, check=True).stdout
    flags = [*includes.splitlines(), *shlex.split("-std=c++17 -O2 -DTORCH_EXTENSION_NAME=shift -c")]
    binary = binary_to_time(options.binary)
    times: dict[str, list[tuple[float, float]]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as packages:
        if options.rounds_with_manifest:
            run([binary, "fetch", "--locked"], EXAMPLE, {"CUDABUILD_STORE": packages})
        for number in range(options.rounds):
            cases = list(one_round(binary, flags, options.also, number < options.rounds_with_five))
            if number < options.rounds_with_manifest:
                cases += round_with_manifest(binary, Path(packages))
            print(f"Round {number + 1}:", *(f"{one[1]:.2f}/{one[2]:.2f}" for one in cases), file=sys.stderr)
            for case, ours, plain in cases:
                times[case].append((ours, plain))
    for case, rounds in times.items():
        ours, plain = (statistics.median(seconds) for seconds in zip(*rounds, strict=True))
        print(f"| {case} | {ours:.2f} | {plain:.2f} | {plain / ours:.2f} | {spread('plain', rounds)} |")


if __name__ == "__main__":
    main()
