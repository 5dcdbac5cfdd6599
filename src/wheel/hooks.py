"""Calls a build back end for cudabuild. Takes its request as JSON, and writes the answer to a file."""

import importlib
import json
import site
import sys
from pathlib import Path
from typing import Any


def main(request: dict[str, Any]) -> None:
    site.addsitedir(request["site"])
    sys.path[:0] = request["path"]
    module, _, attributes = request["backend"].partition(":")
    backend: Any = importlib.import_module(module)
    for attribute in filter(None, attributes.split(".")):
        backend = getattr(backend, attribute)
    settings = [request["settings"]] if request["settings"] else []
    if request["hook"] == "build_wheel":
        answer = backend.build_wheel(request["directory"], *settings)
    else:
        answer = getattr(backend, request["hook"], lambda *_: [])(*settings)
    Path(request["answer"]).write_text(json.dumps(answer))


if __name__ == "__main__":
    # Like an installer, this keeps the working directory from hiding the back end's own modules.
    del sys.path[0]
    main(json.loads(sys.argv[1]))
