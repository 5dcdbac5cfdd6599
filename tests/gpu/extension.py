"""Builds a PyTorch extension through the launcher, and runs it."""

import sys

import torch
from torch.utils.cpp_extension import load_inline

KERNEL = """
__global__ void twice_kernel(float *x) { x[threadIdx.x] *= 2; }
void twice(torch::Tensor x) { twice_kernel<<<1, x.numel()>>>(x.data_ptr<float>()); }
"""

module = load_inline("twice", "void twice(torch::Tensor);", KERNEL, functions=["twice"], build_directory=sys.argv[1])
numbers = torch.arange(8.0, device="cuda")
module.twice(numbers)
sys.exit(numbers.tolist() != [2.0 * at for at in range(8)])
