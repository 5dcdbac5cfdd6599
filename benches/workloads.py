"""The real sources that the benchmarks build, and the edits that they make."""

from dataclasses import replace
from pathlib import Path

from tools import Workload

GGML = Workload(
    "ggml-cuda",
    "inputs/llama",
    "llama.cpp/ggml",
    tuple(f"src/ggml-cuda/{name}.cu" for name in ("rope", "norm", "scale", "pad")),
    ("include", "src"),
    ("-O3", "--use_fast_math", "--extended-lambda", "-DNDEBUG"),
    header="src/ggml-cuda/common.cuh",
    device_expression="const float y = ",
)
CANDLE = Workload(
    "candle-kernels",
    "inputs/candle",
    "src/moe",
    ("moe_gguf.cu",),
    (),
    ("-O3", "--expt-relaxed-constexpr"),
    header="gguf.cuh",
    device_expression="acc += ",
)
MMVQ = replace(CANDLE, folder="src", sources=("mmvq_gguf.cu",), header="", device_expression="int sumi = ")
MMVF = replace(GGML, sources=("src/ggml-cuda/mmvf.cu",), device_expression="const int row         = ")
BINBCAST = replace(GGML, sources=("src/ggml-cuda/binbcast.cu",), device_expression="return a + ")

HOST_FUNCTION = "added_by_the_benchmark"


def insert_at_top(path: Path, line: str) -> None:
    """After the first include, so that every line of code moves."""
    text = path.read_text()
    at = text.index("\n", text.index("#include")) + 1
    path.write_text(f"{text[:at]}{line}\n{text[at:]}")


def add_one_after(path: Path, start: str) -> None:
    """Changes the expression that follows `start`, to another value each time."""
    before, found, after = path.read_text().partition(start)
    if not found:
        raise SystemExit(f"{path} has no `{start}`")
    path.write_text(f"{before}{start}1 + {after}")


def add_host_function(path: Path) -> None:
    """With a declaration, without which llama.cpp's own flags give a warning."""
    insert_at_top(path, f'extern "C" int {HOST_FUNCTION}(int); int {HOST_FUNCTION}(int a) {{ return a; }}')


def edit_host_function(path: Path) -> None:
    add_one_after(path, f"{HOST_FUNCTION}(int a) {{ return ")
