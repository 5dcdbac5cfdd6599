#!/usr/bin/env python3
"""Times the wheels of examples/torch-wheels beside `pip wheel` for each. See docs/python.md for the method."""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tools import REPOSITORY, binary_to_time, run

VARIANTS = ("default", "py312", "torch28", "torch28-py312")
SETUP = """from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

extension = CUDAExtension("scaled._C", ["csrc/module.cpp", "csrc/scale.cu"], extra_compile_args=["-O2"])
commands = {"build_ext": BuildExtension}
setup(name="scaled", version="0.1.0", packages=["scaled"], ext_modules=[extension], cmdclass=commands)
"""
# Each case's name, and the replacement that it makes in a file.
CASES = (
    ("First build", None),
    ("Nothing changed", None),
    ("Edit the kernel", ("csrc/scale.cu", "*= factor", "*= factor + 0.5f")),
    ("Edit the bindings", ("csrc/module.cpp", "the tensor is empty", "it is empty")),
)


class Ours:
    def __init__(self, binary: Path, work: Path) -> None:
        self.binary, self.env = binary, {"CUDABUILD_STORE": str(work / "store")}
        self.folder = Path(
            shutil.copytree(REPOSITORY / "examples/torch-wheels", Path(tempfile.mkdtemp(dir=work)) / "p")
        )
        # The store keeps its downloads from run to run, and nothing that was built.
        shutil.rmtree(work / "store/v1/records", ignore_errors=True)

    def ask(self, variant: str, *arguments: str) -> str:
        selection = [] if variant == "default" else ["--variant", variant]
        command = [str(self.binary), "--locked", "--json", *selection, *arguments]
        return subprocess.check_output(command, cwd=self.folder, env=os.environ | self.env, text=True)

    def build(self) -> float:
        return run([self.binary, "wheel", "--all-variants", "--locked"], self.folder, self.env)


class Pip:
    """One variant, in an environment that has its torch, with the same compilers and no launcher."""

    def __init__(self, ours: Ours, variant: str, work: Path) -> None:
        variables: dict[str, str] = json.loads(ours.ask(variant, "develop", "--print-env"))
        self.env = {name: value for name, value in variables.items() if not name.startswith("CUDABUILD")}
        self.python = work / "environments" / variant / "bin/python"
        if not self.python.exists():
            lock = json.loads((ours.folder / "cudabuild.lock").read_text())
            torch = next(one["libraries"]["torch"]["version"] for one in lock["resolutions"] if one["name"] == variant)
            run(["python", "-m", "venv", self.python.parent.parent], work, self.env)
            run([self.python, "-m", "pip", "install", f"torch=={torch}", "setuptools", "numpy"], work)
        self.folder = Path(shutil.copytree(ours.folder, ours.folder.with_name(variant)))
        (self.folder / "pyproject.toml").unlink()
        (self.folder / "setup.py").write_text(SETUP)

    def build(self) -> float:
        return run([self.python, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", "."], self.folder, self.env)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path)
    parser.add_argument("--work", type=Path, default=REPOSITORY / "target/bench-wheels", help="keeps the downloads")
    options = parser.parse_args()
    if not shutil.which("ninja"):
        raise SystemExit("ninja must be on PATH, or pip would compile one file at a time")
    work = options.work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    ours = Ours(binary_to_time(options.binary), work)
    for variant in VARIANTS:
        ours.ask(variant, "fetch")
    pips = [Pip(ours, variant, work) for variant in VARIANTS]
    print("| Four wheels | cudabuild | pip |\n|---|---|---|")
    for name, edit in CASES:
        if edit:
            path, old, new = edit
            for file in [one.folder / path for one in pips] + [ours.folder / path]:
                if old not in file.read_text():
                    raise SystemExit(f"{file} has no `{old}`")
                file.write_text(file.read_text().replace(old, new))
        print(f"| {name} | {ours.build():.1f} | {sum(one.build() for one in pips):.1f} |", flush=True)
    shutil.rmtree(ours.folder.parent)


if __name__ == "__main__":
    main()
