#include <scale.h>

static __global__ void multiply(float *values, float factor) { values[threadIdx.x] *= factor; }

cudaError_t scale(float *on_device, int count, float factor) {
  multiply<<<1, count>>>(on_device, factor);
  return cudaDeviceSynchronize();
}
