"""Describes a Python environment as JSON. It does not import torch, which takes seconds and may be what is broken."""

import importlib.machinery
import importlib.metadata
import importlib.util
import json
import platform
import runpy
import sys
import sysconfig
from pathlib import Path


def describe_torch() -> object:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return None
    directory = Path(spec.origin).parent
    facts = runpy.run_path(str(directory / "version.py"))
    distributions = importlib.metadata.distributions(name="torch", path=[str(directory.parent)])
    return {
        "directory": str(directory),
        "version": facts["__version__"],
        "cuda": facts.get("cuda"),
        "requires": [line for one in distributions for line in one.requires or []],
    }


if __name__ == "__main__":
    del sys.path[0]
    described = {
        "executable": sys.executable,
        "version": platform.python_version(),
        "suffixes": importlib.machinery.EXTENSION_SUFFIXES,
        "site_packages": sysconfig.get_path("platlib"),
        "torch": describe_torch(),
    }
    print(json.dumps(described))
