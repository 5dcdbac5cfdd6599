"""Builds the extension, imports it, and runs it if there is a GPU."""

from pathlib import Path

import torch
from torch.utils.cpp_extension import load

here = Path(__file__).parent
(here / "build").mkdir(exist_ok=True)
sources = [str(here / "module.cpp"), str(here / "twice.cu")]
extension = load("twice", sources, build_directory=str(here / "build"))
print(f"imported {extension.twice.__name__}")
if torch.cuda.is_available():
    print(f"the GPU gives {extension.twice(torch.tensor([21.0], device='cuda')).item()}")
else:
    print("there is no GPU, so the kernel did not run")
