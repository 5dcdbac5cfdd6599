extern "C" __global__ void scale_kernel(float *values, int count, float factor) {
  int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < count) values[at] *= factor;
}

// Returns a cudaError_t.
extern "C" int scale(float *values, int count, float factor) {
  size_t bytes = count * sizeof(float);
  float *on_device = nullptr;
  cudaError_t status = cudaMalloc(&on_device, bytes);
  if (status == cudaSuccess) status = cudaMemcpy(on_device, values, bytes, cudaMemcpyHostToDevice);
  if (status == cudaSuccess) {
    scale_kernel<<<count / 256 + 1, 256>>>(on_device, count, factor);
    status = cudaGetLastError();
  }
  if (status == cudaSuccess) status = cudaMemcpy(values, on_device, bytes, cudaMemcpyDeviceToHost);
  cudaFree(on_device);
  return status;
}
