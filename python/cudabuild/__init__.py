"""The build back end: `build-backend = "cudabuild"` has pip build a project's `python-extension` targets."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import os
import runpy
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

__all__ = ["build_editable", "build_sdist", "build_wheel"]


def _program() -> str:
    """The binary that was installed with this module, or else the one on PATH."""
    here = str(Path(__file__).parent.parent)
    for distribution in importlib.metadata.distributions(name="cudabuild", path=[here]):
        for file in distribution.files or []:
            if file.name == "cudabuild" and Path(file.locate()).is_file():
                return str(file.locate())
    return shutil.which("cudabuild") or sys.exit("error: cudabuild's binary is missing\nhelp: install cudabuild again")


def _run(arguments: list[str], config_settings: dict[str, str] | None) -> str:
    options = []
    for key, value in (config_settings or {}).items():
        if key not in ("variant", "overlay", "capabilities") or not isinstance(value, str):
            sys.exit(
                f"error: cudabuild cannot take `{key}={value}`\nhelp: give `variant`, `overlay` or `capabilities` once"
            )
        options.append(f"--{key}={value}")
    ran = subprocess.run([_program(), *options, "__pip", *arguments], stdout=subprocess.PIPE, text=True, check=False)
    if ran.returncode != 0:
        sys.exit(ran.returncode)
    return ran.stdout.strip()


def _torch_options() -> list[str]:
    """Describes the torch that can be imported. Importing it would take seconds."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return [f"--site-packages={sysconfig.get_path('platlib')}"]
    package = Path(spec.origin).parent
    facts = runpy.run_path(str(package / "version.py"))
    cuda = [f"--cuda={facts['cuda']}"] if facts.get("cuda") else []
    return [f"--site-packages={package.parent}", f"--torch={facts['__version__']}", *cuda]


def _installer_options() -> list[str]:
    """pip installs what the wheel requires. uv has chosen what to install before it asks for one."""
    if "pip" in Path(sys.argv[0]).parts:
        return ["--installer-reads=wheel"]
    return ["--installer-reads=pyproject"] if "UV" in os.environ and sys.argv[0] == "-c" else []


def build_wheel(
    wheel_directory: str, config_settings: dict[str, str] | None = None, metadata_directory: str | None = None
) -> str:
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        sys.exit("error: cudabuild builds extensions only for CPython with the GIL")
    python = f"--python={sys.version_info.major}.{sys.version_info.minor}"
    return _run(["wheel", python, *_torch_options(), *_installer_options(), "--", wheel_directory], config_settings)


def build_editable(
    wheel_directory: str, config_settings: dict[str, str] | None = None, metadata_directory: str | None = None
) -> str:
    """Without this hook, pip would report success and build no extension."""
    sys.exit("error: cudabuild makes no editable installs\nhelp: leave out pip's -e, or pass uv --no-editable")


def build_sdist(sdist_directory: str, config_settings: dict[str, str] | None = None) -> str:
    return _run(["sdist", "--", sdist_directory], config_settings)
