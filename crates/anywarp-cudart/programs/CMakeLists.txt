# A project as CMake builds it, for the commands in docs/cuda-programs.md.
cmake_minimum_required(VERSION 3.18)
project(separate CUDA)
enable_testing()
add_library(other separate.other.cu)
add_executable(separate separate.cu)
target_link_libraries(separate other)
set_target_properties(other separate PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
add_test(NAME separate COMMAND separate)
