"""How each build tool is driven, with the same nvcc, flags and cores."""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

REPOSITORY = Path(__file__).resolve().parent.parent
TRIPLE = f"{os.uname().machine}-conda-linux-gnu"
# saxpy on CUDA 12.9, which every figure is for.
LOCK = REPOSITORY / "benches/cudabuild.lock"
# The packages that a pixi user would ask for. They get the versions in the benchmarks' lock.
ROOTS = ("cuda-nvcc-impl", "cuda-driver-dev_", "gxx_impl_", "sysroot_")


@dataclass(frozen=True)
class Settings:
    architectures: tuple[str, ...]
    ptx: bool = False
    share_ptx: bool = False


@dataclass(frozen=True)
class Workload:
    example: str
    locked_input: str
    folder: str
    sources: tuple[str, ...]
    include: tuple[str, ...]
    flags: tuple[str, ...]
    header: str = ""
    # Where an expression starts in a device function of the first source.
    device_expression: str = ""


def run(command: Sequence[str | Path], folder: Path, env: dict[str, str] | None = None) -> float:
    """Runs a command that must succeed, and returns its seconds."""
    environment, start = os.environ | (env or {}), time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - start
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stdout}{done.stderr}")
    return seconds


def spread(name: str, rounds: Iterable[tuple[float, float]]) -> str:
    """Each round has cudabuild's seconds, and then those of the tool `name`."""
    ratios = sorted(one / other for one, other in rounds)
    return f"over {name} in each round: median {statistics.median(ratios):.3f}, {ratios[0]:.2f} to {ratios[-1]:.2f}"


def binary_to_time(given: Path | None) -> Path:
    if given:
        return given.resolve()
    subprocess.run(["cargo", "build", "--release"], cwd=REPOSITORY, check=True)
    return REPOSITORY / "target/release/cudabuild"


def share_packages(store: Path, source: Path) -> None:
    """Gives a new store the packages of another, and nothing that was built."""
    (store / "v1").mkdir(parents=True)
    for shelf in ("trees", "files"):
        (store / "v1" / shelf).symlink_to(source / "v1" / shelf)


def write(path: Path, text: str) -> None:
    """Leaves an unchanged file alone, as a generator would."""
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


class Bench:
    """The toolchains, and the workloads' sources."""

    def __init__(self, binary: Path, work: Path, jobs: int) -> None:
        self.binary, self.work, self.jobs = binary, work, jobs
        self.store = work / "store"
        self.fetched(self.saxpy())
        lock = json.loads(LOCK.read_text())
        toolchain = (lock["packages"][name] for name in lock["resolutions"][0]["toolchain"])
        packages = [one for one in toolchain if one["name"].startswith(ROOTS)]
        platform = next(one["path"].split("/")[0] for one in packages if not one["path"].startswith("noarch"))
        pins = "".join(f'{one["name"]} = "=={one["version"]}"\n' for one in packages)
        self.platform, self.pins = platform, pins
        self.pixi_lock, _ = self.pixi(platform, pins, "lock")
        self.pixi_install, prefix = self.pixi(platform, pins, "lock", "install")
        self.nvcc = [str(prefix / "bin/nvcc"), "-ccbin", str(prefix / f"bin/{TRIPLE}-g++")]
        self.gcc, self.ar = prefix / f"bin/{TRIPLE}-gcc", prefix / f"bin/{TRIPLE}-ar"
        self.cuobjdump = self.pixi(platform, 'cuda-cuobjdump = "12.9.*"\n', "install")[1] / "bin/cuobjdump"

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.work))

    def pixi(self, platform: str, pins: str, *commands: str) -> tuple[float, Path]:
        """The seconds of the last command, with an empty cache, and the environment."""
        folder = self.folder()
        head = f'[workspace]\nname = "peer"\nchannels = ["conda-forge"]\nplatforms = ["{platform}"]\n'
        (folder / "pixi.toml").write_text(f"{head}[dependencies]\n{pins}")
        times = [run(["pixi", command], folder, {"PIXI_CACHE_DIR": str(self.folder())}) for command in commands]
        return times[-1], folder / ".pixi/envs/default"

    def toolkit_with(self, more_pins: str) -> Path:
        """Another environment with the same compilers."""
        return self.pixi(self.platform, self.pins + more_pins, "install")[1]

    def saxpy(self) -> Path:
        """A copy of that example, on the benchmarks' toolchain."""
        folder, example = self.folder(), REPOSITORY / "examples/saxpy"
        shutil.copytree(example, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("result*"))
        shutil.copy(LOCK, folder)
        manifest = folder / "cudabuild.toml"
        manifest.write_text(manifest.read_text().replace('"12.6"', '"12.9"'))
        return folder

    def fetched(self, example: str | Path) -> dict[str, str]:
        command = [self.binary, "-qC", REPOSITORY / "examples" / example, "fetch", "--locked", "--json"]
        environment = os.environ | {"CUDABUILD_STORE": str(self.store)}
        places: dict[str, str] = json.loads(subprocess.check_output([str(word) for word in command], env=environment))
        return places

    def check_out(self, workload: Workload) -> Path:
        """A new folder with the workload's sources, and any library's headers."""
        folder, places = self.folder(), self.fetched(workload.example)
        source = Path(places[workload.locked_input]) / workload.folder
        shutil.copytree(source, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
        for name, place in places.items():
            for header in Path(place).glob("targets/*/include/*.h") if name.startswith("libraries/") else ():
                shutil.copyfile(header, folder / workload.include[0] / header.name)
        # ccache does not trust a header that was written within the last second.
        time.sleep(2)
        return folder

    def check_architectures(self, archive: Path, settings: Settings, count: int) -> None:
        for flag, wanted in (("-lelf", settings.architectures), ("-lptx", settings.architectures[-1:] * settings.ptx)):
            listing = subprocess.run(
                [self.cuobjdump, flag, archive], capture_output=True, text=True, check=False
            ).stdout
            if sorted(re.findall(r"sm_(\d+)", listing)) != sorted(wanted * count):
                raise SystemExit(f"{archive} does not hold {settings}:\n{listing}")


class Tool(Protocol):
    name: str

    def build(self, folder: Path, workload: Workload, settings: Settings) -> float: ...
    def output(self, folder: Path) -> Path: ...
    def close(self) -> None: ...


class Cudabuild:
    name = "cudabuild"

    def __init__(self, bench: Bench) -> None:
        """Starts with the toolchain, and nothing built."""
        self.bench, self.store, self.peak_memory = bench, bench.folder(), 0
        share_packages(self.store, bench.store)

    def build(self, folder: Path, workload: Workload, settings: Settings, *options: str) -> float:
        is_generated = workload.sources[0].endswith(".c")
        write(folder / "cudabuild.lock", LOCK.read_text())
        manifest = {
            "cuda.version": "12.9",
            "cuda.capabilities": settings.architectures,
            "cuda.forward-compat": settings.ptx,
            "cuda.share-ptx": settings.share_ptx,
            "targets.kernels.kind": "static-library",
            "targets.kernels.sources": ["src/**/*.c"] if is_generated else workload.sources,
            "targets.kernels.include": workload.include,
            "targets.kernels.nvcc-flags": ("-std=c++17", *workload.flags),
        }
        write(folder / "cudabuild.toml", "".join(f"{key} = {json.dumps(value)}\n" for key, value in manifest.items()))
        command = [str(self.bench.binary), "realize", "-q", "--locked", f"-j{self.bench.jobs}", *options]
        environment, start = os.environ | {"CUDABUILD_STORE": str(self.store)}, time.perf_counter()
        with tempfile.TemporaryFile("w+") as log:
            child = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
            _, status, usage = os.wait4(child.pid, 0)
            seconds, child.returncode = time.perf_counter() - start, status
            if status:
                log.seek(0)
                raise SystemExit(log.read())
        # The largest of it and its children, which for tiny C files is cudabuild itself.
        self.peak_memory = usage.ru_maxrss * 1024
        return seconds

    def output(self, folder: Path) -> Path:
        return folder / "result/lib/libkernels.a"

    def close(self) -> None:
        pass


class Ninja:
    def __init__(self, bench: Bench, launcher: str) -> None:
        self.bench, self.launcher, self.name = bench, launcher, launcher or "nvcc"
        self.cache, self.server_for = bench.folder(), Path()
        self.env = {
            "CCACHE_DIR": str(self.cache),
            "CCACHE_NOHASHDIR": "1",
            "SCCACHE_DIR": str(self.cache),
            "SCCACHE_SERVER_UDS": str(self.cache.with_suffix(".socket")),
        }

    def build(self, folder: Path, workload: Workload, settings: Settings) -> float:
        codes = [f"-gencode=arch=compute_{one},code=sm_{one}" for one in settings.architectures]
        codes += [
            f"-gencode=arch=compute_{one},code=compute_{one}" for one in settings.architectures[-1:] * settings.ptx
        ]
        level = [] if "-O3" in workload.flags else ["-O2"]
        nvcc = [self.launcher, *self.bench.nvcc, "-std=c++17", "-Xcompiler", "-fPIC", *level, *workload.flags, *codes]
        compiler = [str(self.bench.gcc), "-O2", "-fPIC"] if workload.sources[0].endswith(".c") else nvcc
        command = " ".join([*compiler, *(f"-I{include}" for include in workload.include)])
        objects = [f"build/{Path(source).stem}.o" for source in workload.sources]
        lines = [
            f"rule cc\n  command = {command} -MD -MF $out.d -c $in -o $out\n  depfile = $out.d\n  deps = gcc",
            f"rule ar\n  command = rm -f $out && {self.bench.ar} qcs $out $in",
            *(f"build {made}: cc {source}" for made, source in zip(objects, workload.sources, strict=True)),
            f"build libkernels.a: ar {' '.join(objects)}\n",
        ]
        write(folder / "build.ninja", "\n".join(lines))
        env = self.env | {"CCACHE_BASEDIR": str(folder), "SCCACHE_BASEDIRS": str(folder)}
        if self.launcher == "sccache" and self.server_for != folder:
            # The server reads its base folders as it starts, which is not timed.
            self.close()
            run(["sccache", "--start-server"], folder, env)
            self.server_for = folder
        return run(["ninja", f"-j{self.bench.jobs}"], folder, env)

    def output(self, folder: Path) -> Path:
        return folder / "libkernels.a"

    def close(self) -> None:
        if self.server_for != Path():
            run(["sccache", "--stop-server"], self.cache, self.env)
            self.server_for = Path()


def time_files(
    description: str, files: Collection[str], one_round: Callable[[Bench, str], dict[str, tuple[float, float]]]
) -> None:
    """Prints the medians for the files that the command line names. A round has cudabuild's and nvcc's seconds."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("files", nargs="*", help=f"any of {', '.join(files)} [default: all]")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--binary", type=Path, help="the cudabuild to time [default: a new release build]")
    options = parser.parse_args()
    if unknown := [name for name in options.files if name not in files]:
        parser.error(f"there is no file {unknown[0]}")
    with tempfile.TemporaryDirectory(prefix="bench") as work:
        bench = Bench(binary_to_time(options.binary), Path(work), len(os.sched_getaffinity(0)))
        for name in options.files or files:
            rounds = defaultdict(list)
            for _ in range(options.rounds):
                for case, pair in one_round(bench, name).items():
                    rounds[case].append(pair)
            for case, pairs in rounds.items():
                ours, nvcc = (statistics.median(times) for times in zip(*pairs, strict=True))
                spread = f"{min(pairs)[0]:.2f} to {max(pairs)[0]:.2f}"
                print(
                    f"{name}: {case:42} cudabuild {ours:.2f} ({spread})  nvcc {nvcc:.2f}  {nvcc / ours:.2f}x",
                    flush=True,
                )
