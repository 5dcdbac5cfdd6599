"""Checks an installed wheel, and runs its kernel if there is a GPU."""

import scaled
import torch

assert scaled.scale(torch.tensor([21.0]), 2).item() == 42
scaled.describe(torch.zeros(2, 3))
for call, expected in [
    (lambda: scaled.scale(torch.tensor([1]), 2), TypeError),
    (lambda: scaled.describe(torch.zeros(0)), ValueError),
]:
    try:
        call()
    except expected as error:
        print(f"{expected.__name__}: {str(error).splitlines()[0]}")
if torch.cuda.is_available():
    print(f"the GPU gives {scaled.scale(torch.tensor([21.0], device='cuda'), 2).item()}")
else:
    print("there is no GPU, so the kernel did not run")
