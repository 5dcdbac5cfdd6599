// Kernels that use what shows in a cubin's layout. The tests leave some out, and change their order, by `//: ` sections.
#include <cassert>
#include <cooperative_groups.h>
#include <cstdio>
#include <cuda_fp16.h>
#include <mma.h>

__device__ int counter;
__device__ int table[4] = {1, 2, 3, 4};
__device__ int *pointer = &counter;
__constant__ float weights[4];
__managed__ int managed;
__device__ __noinline__ float called(float a) { return a * weights[1] + counter; }
__device__ int recursive(int n) { return n < 2 ? n : recursive(n - 1) + recursive(n - 2); }
template <int N> __device__ float staged(float a) {
  __shared__ float s[N];
  s[threadIdx.x] = a;
  __syncthreads();
  return s[1];
}
//: empty
__global__ void empty() {}
//: plain
extern "C" __global__ void init(float *x) { x[threadIdx.x] = 1; }
//: local linkage
static __global__ void hidden(float *x) { *x = 2; }
void launch_hidden() { hidden<<<1, 1>>>(nullptr); }
//: helpers of ptxas
__global__ void divides(float *x, double *y, long *z) { *x = x[1] / x[2], *y = sqrt(y[1]) / y[2], *z = z[1] % z[2]; }
//: constants of the optimiser
__global__ void scales(double *x) { *x = 2.123456789 * x[1] + 1.23456789123 * x[2]; }
//: jump table
__global__ void jumps(double *x, int n) {
  switch (n) {
  case 0: x[0] = sqrt(x[1]); break;
  case 1: x[3] = 2 * x[2]; break;
  case 2: x[9] = x[3] * x[4]; break;
  case 3: x[7] = 4; break;
  case 4: x[8] = 1; break;
  case 5: x[11] += 1; break;
  case 6: x[12] -= 3; break;
  case 7: x[13] *= 3; break;
  }
}
//: printf
__global__ void prints(int n) { printf("n is %d\n", n); }
//: another printf
__global__ void prints_too(float *x) { if (*x > 1) printf("x is %f\n", *x); }
//: assert
__global__ void asserts(int n) { assert(n > 0); }
//: malloc
__global__ void allocates(void **x) { free(x[1]), *x = malloc(8); }
//: variables
__global__ void counts(int n) { counter += table[n] + *pointer + managed + weights[n]; }
//: a call
__global__ void calls(float *x) { *x = called(x[1]); }
//: another call
__global__ void calls_too(float *x) { x[1] = called(2) + called(*x); }
//: recursion
__global__ void recurs(int *x) { *x = recursive(x[1]); }
//: libdevice's tables and functions
__global__ void waves(double *x, float *y) { *x = sin(x[1]) + pow(x[2], x[3]), *y = cosf(y[1]); }
//: own shared memory
__global__ void stages(float *x) { *x = staged<32>(x[1]); }
//: shared memory of two kernels
__global__ void stages_with(float *x) { *x = staged<64>(x[1]); }
//: and the other
__global__ void stages_too(float *x) { x[2] = staged<64>(x[3]) + staged<8>(*x); }
//: dynamic shared memory
__global__ void sized(float *x) { extern __shared__ float d[]; d[threadIdx.x] = *x; __syncthreads(); *x = d[3]; }
//: and with another alignment
__global__ void aligned(int *x) {
  extern __shared__ __align__(128) int wide[];
  __shared__ char own[5];
  own[*x] = 1, wide[threadIdx.x] = *x;
  __syncthreads();
  *x = wide[3] + own[2];
}
//: the stack
__global__ void __launch_bounds__(128, 2) spills(float *x, int n) {
  float a[64];
  for (int i = 0; i < 64; i++) a[i] = x[i * n];
  *x = a[n];
}
//: a warning of ptxas
__global__ void __launch_bounds__(1024, 8) crowded(float *x) { *x = 3; }
//: warps
__global__ void shuffles(int *x) { *x = __shfl_xor_sync(~0u, x[threadIdx.x], 1) + __ballot_sync(~0u, x[1]); atomicAdd(x, 1); }
//: halves
__global__ void halves(__half2 *x) { *x = __hfma2(x[1], x[2], x[3]); }
//: tensor cores
__global__ void multiplies(__half *a, float *c) {
  using namespace nvcuda::wmma;
  fragment<matrix_a, 16, 16, 16, __half, row_major> left;
  fragment<matrix_b, 16, 16, 16, __half, col_major> right;
  fragment<accumulator, 16, 16, 16, float> sum;
  fill_fragment(sum, 0), load_matrix_sync(left, a, 16), load_matrix_sync(right, a, 16);
  mma_sync(sum, left, right, sum), store_matrix_sync(c, sum, 16, mem_row_major);
}
//: the whole grid
__global__ void waits(int *x) { *x = 1; cooperative_groups::this_grid().sync(); x[1] = 2; }
//: textures
__global__ void samples(float *x, cudaTextureObject_t t, cudaSurfaceObject_t s) { *x = tex2D<float>(t, 1, 2); surf1Dwrite(1, s, 0); }
//: large parameters
struct Large { int a[1100]; };
__global__ void takes(const __grid_constant__ Large large, int *x) { *x = large.a[*x]; }
//: traps and sleep
__global__ void traps(int n) { __nanosleep(n); if (n) __trap(); }
//: asynchronous copies
__global__ void copies(int *x) {
  __shared__ __align__(16) int s[4];
  __shared__ long barrier;
  asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"l"(__cvta_generic_to_shared(&barrier)));
  asm volatile("cp.async.ca.shared.global [%0], [%1], 16; cp.async.wait_all;" ::"l"(__cvta_generic_to_shared(s)), "l"(x) : "memory");
  *x = s[1];
}
//: clusters
#if __CUDA_ARCH__ >= 900
#define CLUSTER __cluster_dims__(2, 1, 1)
#else
#define CLUSTER
#endif
__global__ void CLUSTER clustered(int *x) {
#if __CUDA_ARCH__ >= 900
  __shared__ int s;
  s = *x;
  cooperative_groups::this_cluster().sync();
  *x = *cooperative_groups::this_cluster().map_shared_rank(&s, 1);
  asm volatile("griddepcontrol.wait;");
#endif
}
//: Hopper's own
__global__ void __launch_bounds__(128, 1) grouped(float *x, long a) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  asm volatile("setmaxnreg.dec.sync.aligned.u32 40; wgmma.fence.sync.aligned;"
               "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;"
               "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
               : "+f"(x[0]), "+f"(x[1]), "+f"(x[2]), "+f"(x[3]) : "l"(a));
#endif
}
