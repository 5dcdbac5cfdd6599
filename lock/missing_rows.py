#!/usr/bin/env python3
"""Prints the releases of CUDA and of its libraries that NVIDIA's wheels have and the tables lack, as rows.

It exits with 1 if there are any. Wheels say nothing of GPUs, drivers or gcc, so take those from the release notes.
"""

import argparse
import io
import os
import re
import subprocess
import sys
import tomllib
import urllib.error
import urllib.parse
import urllib.request
import zipfile
from collections.abc import Iterator
from html.parser import HTMLParser
from pathlib import Path
from typing import Any, NamedTuple

Release = tuple[int, ...]
Table = dict[str, Any]


class Wheel(NamedTuple):
    release: Release
    url: str


class Links(HTMLParser):
    """The links of an index's page, but for yanked files."""

    def __init__(self, page: str) -> None:
        super().__init__()
        self.targets: list[str] = []
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        named = dict(attrs)
        if tag == "a" and "data-yanked" not in named:
            self.targets.append(named.get("href") or "")


def pips_index() -> str:
    """pip's help shows the index that its variables and files add up to."""
    command = [sys.executable, "-m", "pip", "download", "--help"]
    said = subprocess.run(command, env=os.environ | {"COLUMNS": "9999"}, capture_output=True, text=True).stdout
    found = re.search(r"--index-url.*\(default (\S+)\)", said)
    if not found:
        sys.exit("error: pip names no index, so give one with --index")
    return found[1]


def dotted(release: Release) -> str:
    return ".".join(map(str, release))


def wheels(index: str, project: str) -> list[Wheel]:
    """Those of final releases, oldest first. A fourth number only tells builds apart."""
    try:
        with urllib.request.urlopen(f"{index.rstrip('/')}/{project}/", timeout=60) as answer:
            base, links = answer.url, Links(answer.read().decode())
    except urllib.error.HTTPError as error:
        if error.code == 404:
            return []
        raise
    found = []
    for link in links.targets:
        url = urllib.parse.urldefrag(urllib.parse.urljoin(base, link)).url
        if name := re.search(r"/\w+-(\d+)\.(\d+)\.(\d+)[.\d]*-[^/]*\.whl$", url):
            found.append(Wheel(tuple(map(int, name.groups())), url))
    return sorted(found)


def metadata(wheel: Wheel) -> str:
    with urllib.request.urlopen(wheel.url, timeout=60) as answer, zipfile.ZipFile(io.BytesIO(answer.read())) as files:
        return files.read(next(name for name in files.namelist() if name.endswith(".dist-info/METADATA"))).decode()


def member(text: str, project: str, wheel: Wheel) -> str:
    pin = re.search(rf"^Requires-Dist: {project}(?:-cu\d+)? ?\(?==(\d+\.\d+\.\d+)", text, re.MULTILINE)
    if not pin:
        sys.exit(f"error: cuda-toolkit {dotted(wheel.release)} pins no {project}")
    return pin[1]


def toolkit_rows(index: str, rows: Table) -> Iterator[str]:
    known = {release for row in rows.values() for release in row.get("releases", {})}
    listed = {wheel.release: wheel for wheel in wheels(index, "cuda-toolkit")}
    if not listed:
        sys.exit("error: the index has no cuda-toolkit")
    missing = [wheel for release, wheel in listed.items() if dotted(release) not in known]
    for minor in sorted({wheel.release[:2] for wheel in missing}):
        lines = [f'[cuda."{dotted(minor)}"]']
        for wheel in (one for one in missing if one.release[:2] == minor):
            text = metadata(wheel)
            nvcc, cudart = member(text, "nvidia-cuda-nvcc", wheel), member(text, "nvidia-cuda-runtime", wheel)
            lines.append(f'releases."{dotted(wheel.release)}" = {{ nvcc = "{nvcc}", cudart = "{cudart}" }}')
        yield "\n".join(lines)


def library_rows(index: str, name: str, library: Table, majors: list[int]) -> Iterator[str]:
    known = {release for row in library["rows"].values() for release in row["releases"]}
    built_for: dict[Release, set[int]] = {}
    for major in majors:
        for wheel in wheels(index, f"{library['pypi']}-cu{major}"):
            if dotted(wheel.release) not in known:
                built_for.setdefault(wheel.release, set()).add(major)
    for release, cuda in sorted(built_for.items()):
        yield (
            f'[library.{name}.rows."{dotted(release)}"]\nreleases = ["{dotted(release)}"]\n'
            f'cuda = "{"|".join(map(str, sorted(cuda)))}"\nsource = "NVIDIA\'s wheels"'
        )


def missing_rows(index: str, folder: Path) -> Iterator[str]:
    toolkits, cudnn, others = (
        tomllib.loads((folder / f"{name}.toml").read_text()) for name in ["cuda", "cudnn", "libraries"]
    )
    yield from toolkit_rows(index, toolkits["cuda"])
    # A library's wheels are named for the CUDA major version, from 11 on.
    majors = sorted({int(minor.split(".")[0]) for minor in toolkits["cuda"]} - {10})
    for name, library in (cudnn["library"] | others["library"]).items():
        if "rows" in library and "pypi" in library:
            yield from library_rows(index, name, library, majors)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--index", metavar="URL", help="a Python package index (default: pip's)")
    index = parser.parse_args().index or pips_index()
    try:
        rows = list(missing_rows(index, Path(__file__).parent))
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        sys.exit(f"error: cannot read the index: {error}")
    print(*(f"{row}\n" for row in rows), sep="\n", end="")
    return 1 if rows else 0


if __name__ == "__main__":
    sys.exit(main())
