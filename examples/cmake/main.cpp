#include <scale.h>

#include <cstdio>

int main() {
  float *value = nullptr;
  if (cudaMallocManaged(&value, sizeof *value) != cudaSuccess) {
    std::puts("there is no GPU, so the kernel did not run");
    return 0;
  }
  *value = 21;
  cudaError_t status = scale(value, 1, 2);
  std::printf("the GPU gives %g\n", *value);
  return status != cudaSuccess || *value != 42;
}
