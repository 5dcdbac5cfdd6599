// Prints which of its architectures the driver chose.
#include <cstdio>

__global__ void which(int *chosen) {
#ifdef __CUDA_ARCH__
  chosen[0] = __CUDA_ARCH__;
#endif
#if defined(__CUDA_ARCH_SPECIFIC__) || defined(__CUDA_ARCH_FEAT_SM90_ALL)
  chosen[1] = 1;
#endif
}

int main() {
  int *on_device, chosen[2];
  cudaMalloc(&on_device, sizeof chosen);
  cudaMemset(on_device, 0, sizeof chosen);
  which<<<1, 1>>>(on_device);
  if (cudaGetLastError() || cudaMemcpy(chosen, on_device, sizeof chosen, cudaMemcpyDeviceToHost)) return 1;
  std::printf("%d%s\n", chosen[0], chosen[1] ? "a" : "");
}
