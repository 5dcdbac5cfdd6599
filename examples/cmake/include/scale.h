#pragma once

#include <cuda_runtime.h>

cudaError_t scale(float *on_device, int count, float factor);
