#include <torch/extension.h>

#include <iostream>

void scale_on_gpu(float *values, int64_t count, float factor);

static torch::Tensor scale(const torch::Tensor &input, float factor) {
  TORCH_CHECK_TYPE(input.scalar_type() == torch::kFloat, "scale takes float32, not ", input.scalar_type());
  if (!input.is_cuda()) return input * factor;
  const c10::DeviceGuard guard(input.device());
  torch::Tensor output = input.clone(torch::MemoryFormat::Contiguous);
  scale_on_gpu(output.data_ptr<float>(), output.numel(), factor);
  return output;
}

static void describe(const torch::Tensor &input) {
  if (input.numel() == 0) throw std::invalid_argument("the tensor is empty");
  std::cout << input.sizes() << " on " << input.device() << std::endl;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("scale", torch::wrap_pybind_function(scale));
  module.def("describe", &describe);
}
