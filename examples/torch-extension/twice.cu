#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAException.h>

static __global__ void double_each(float *values, int64_t count) {
  int64_t at = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (at < count) values[at] *= 2;
}

void twice_in_place(float *values, int64_t count) {
  double_each<<<count / 256 + 1, 256, 0, at::cuda::getCurrentCUDAStream()>>>(values, count);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}
