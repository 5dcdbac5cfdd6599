cmake_minimum_required(VERSION 3.20)
project(scale LANGUAGES CXX)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

add_library(kernels STATIC scale.cu)
target_include_directories(kernels PUBLIC include)
target_link_libraries(kernels PUBLIC CUDA::cudart_static)

add_executable(scale main.cpp)
target_link_libraries(scale PRIVATE kernels)
