// Kernels that use variables, strings, shared memory, calls and helpers of ptxas, each checked against the host's answer.
#include <cmath>
#include <cstdio>

__device__ float bias = 3;
__constant__ float weights[2] = {2, 5};

__host__ __device__ __noinline__ float called(float a) { return a / (a + 1); }

template <int N> __host__ __device__ float series(float a) {
#pragma unroll
  for (int i = 1; i < 200; ++i) a = a / 2 + float(N) / (i + a * a);
  if constexpr (N == 3) {
    a += 1; // EDIT
  }
  return a;
}

template <int N> __global__ void sum(float *x) {
  __shared__ float own[32];
  extern __shared__ float sized[];
  own[threadIdx.x] = series<N>(threadIdx.x);
  sized[threadIdx.x] = N % 2 ? bias : weights[1];
  __syncthreads();
  x[threadIdx.x] = own[31 - threadIdx.x] + sized[0];
}

__global__ void prints(float *x) { printf("the GPU says %.2f\n", called(*x)); }
// LAST

template <int N> int check(float *x) {
  sum<N><<<1, 32, 32 * sizeof(float)>>>(x);
  float found[32];
  if (cudaError_t error = cudaMemcpy(found, x, sizeof found, cudaMemcpyDeviceToHost)) {
    return printf("sum<%d>: %s\n", N, cudaGetErrorString(error));
  }
  for (int i = 0; i < 32; ++i) {
    if (!(std::fabs(found[i] - series<N>(31 - i) - (N % 2 ? 3 : 5)) < 1e-3f)) return printf("sum<%d> is wrong\n", N);
  }
  if constexpr (N > 0) return check<N - 1>(x);
  return 0;
}

int main() {
  float *x, one = 1;
  if (cudaMalloc(&x, 32 * sizeof(float)) || check<15>(x)) return 1;
  cudaMemcpy(x, &one, sizeof one, cudaMemcpyHostToDevice);
  prints<<<1, 1>>>(x);
  return cudaDeviceSynchronize() != cudaSuccess;
}
