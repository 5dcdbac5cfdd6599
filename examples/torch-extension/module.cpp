#include <torch/extension.h>

void twice_in_place(float *values, int64_t count);

static torch::Tensor twice(const torch::Tensor &input) {
  TORCH_CHECK(input.is_cuda(), "twice needs a tensor on the GPU");
  torch::Tensor output = input.clone(torch::MemoryFormat::Contiguous);
  twice_in_place(output.data_ptr<float>(), output.numel());
  return output;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("twice", &twice); }
