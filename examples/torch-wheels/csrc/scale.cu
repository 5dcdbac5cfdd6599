// This includes no header of Python's, so all Pythons share its device code.
#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

static __global__ void scale_each(float *values, int64_t count, float factor) {
  int64_t at = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (at < count) values[at] *= factor;
}

void scale_on_gpu(float *values, int64_t count, float factor) {
  scale_each<<<count / 256 + 1, 256, 0, c10::cuda::getCurrentCUDAStream()>>>(values, count, factor);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}
