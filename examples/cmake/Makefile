NVCC ?= nvcc
FLAGS := -O2 -Iinclude -arch=sm_$(CUDA_COMPUTE_CAP)

build/scale: main.cpp build/scale.o
	$(NVCC) $(FLAGS) $^ -o $@

build/%.o: %.cu
	@mkdir -p build
	$(NVCC) $(FLAGS) -MD -c $< -o $@

-include build/*.d
