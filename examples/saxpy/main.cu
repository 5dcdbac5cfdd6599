#include <cstdio>
#include <cstdlib>
#include <vector>

__global__ void saxpy(int n, float a, const float *x, float *y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + y[i];
}

static void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "saxpy: %s\n", cudaGetErrorString(status));
  std::exit(1);
}

int main() {
  int devices = 0;
  cudaError_t status = cudaGetDeviceCount(&devices);
  if (status != cudaSuccess || devices == 0) {
    std::printf("saxpy: built with CUDA %d.%d, but there is no GPU to run on (%s)\n", __CUDACC_VER_MAJOR__,
                __CUDACC_VER_MINOR__, cudaGetErrorString(status));
    return 0;
  }

  const int n = 1 << 20;
  const size_t bytes = n * sizeof(float);
  std::vector<float> x(n, 1.0f), y(n, 2.0f);
  float *device_x, *device_y;
  check(cudaMalloc(&device_x, bytes));
  check(cudaMalloc(&device_y, bytes));
  check(cudaMemcpy(device_x, x.data(), bytes, cudaMemcpyHostToDevice));
  check(cudaMemcpy(device_y, y.data(), bytes, cudaMemcpyHostToDevice));
  saxpy<<<(n + 255) / 256, 256>>>(n, 3.0f, device_x, device_y);
  check(cudaGetLastError());
  check(cudaMemcpy(y.data(), device_y, bytes, cudaMemcpyDeviceToHost));

  int wrong = 0;
  for (float value : y) wrong += value != 5.0f;
  cudaDeviceProp gpu;
  check(cudaGetDeviceProperties(&gpu, 0));
  std::printf("saxpy: %d of %d results are right on %s\n", n - wrong, n, gpu.name);
  return wrong != 0;
}
