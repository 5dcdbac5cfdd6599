#include <ggml-cuda.h>
#include <ggml.h>

#include <cstdio>

int main() { std::printf("ggml %s sees %d CUDA devices\n", ggml_version(), ggml_backend_cuda_get_device_count()); }
