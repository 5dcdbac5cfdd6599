#!/usr/bin/env python3
"""Times a small PyTorch extension through the launcher, beside the plain compilers.

Needs nvcc and g++ on PATH, and a Python that has torch. See docs/performance.md for the method.
"""

import argparse
import resource
import shlex
import statistics
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from tools import binary_to_time, run
from workloads import add_one_after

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


def one_round(launcher: list[str], flags: list[str], with_five: bool) -> Iterator[tuple[str, float]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source = folder / "k.cu"
        source.write_text(HEAD + KERNEL + BINDINGS % LAUNCH)
        (folder / "bindings.cpp").write_text(HEAD + BINDINGS % "values.add_(by);")

        def build(cores: str, command: list[str], store: str = "store") -> float:
            return run(["taskset", "-c", cores, *launcher, *command, *flags], folder, {"CUDABUILD_STORE": store})

        yield "First build, two cores", build("0,1", nvcc(90))
        add_one_after(source, "values[at] = T(")
        yield "An edit within a line of the kernel", build("0,1", nvcc(90))
        source.write_text(source.read_text().replace("  TORCH_CHECK", "\n  TORCH_CHECK"))
        yield "A new line above a TORCH_CHECK", build("0,1", nvcc(90))
        yield "Bindings in C++, one core", build("0", ["g++", "bindings.cpp"])
        if with_five:
            before = cpu_seconds()
            build("0,1", nvcc(75, 80, 86, 89, 90), "another")
            yield "First build for five architectures, CPU", cpu_seconds() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, help="the cudabuild to time, if not a new release build")
    parser.add_argument("--python", default="python3", help="one that has torch")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--rounds-with-five", type=int, default=5, help="how many also build five architectures")
    options = parser.parse_args()
    includes = subprocess.run([options.python, "-c", ASK_TORCH], capture_output=True, text=True, check=True).stdout
    flags = [*includes.splitlines(), *shlex.split("-std=c++17 -O2 -DTORCH_EXTENSION_NAME=shift -c")]
    launchers = {"plain": [], "cudabuild": [str(binary_to_time(options.binary))]}
    times: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for number in range(options.rounds):
        for tool, launcher in launchers.items():
            for case, seconds in one_round(launcher, flags, number < options.rounds_with_five):
                times[case][tool].append(seconds)
    for case, by_tool in times.items():
        plain, ours = (statistics.median(by_tool[tool]) for tool in launchers)
        print(f"| {case} | {plain:.1f} | {ours:.1f} | {plain / ours:.1f} |")


if __name__ == "__main__":
    main()
