cmake_minimum_required(VERSION 3.24)
project(skysift LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

pybind11_add_module(_cpu NO_EXTRAS
  csrc/bindings/cpu_module.cpp csrc/cpu/copy.cpp csrc/cpu/decode.cpp csrc/cpu/nms.cpp csrc/cpu/overlap.cpp)
target_include_directories(_cpu PRIVATE csrc)
if(NOT MSVC)
  # Fused multiply-adds would round differently from one processor to the next, and move ties in NMS.
  target_compile_options(_cpu PRIVATE -Wall -Wextra -ffp-contract=off)
endif()
install(TARGETS _cpu LIBRARY DESTINATION .)

# The CUDA module is optional. SKYSIFT_CUDA in the environment: 0 leaves it out, 1 makes its absence an error.
if("$ENV{SKYSIFT_CUDA}" STREQUAL "0")
  return()
endif()

include(CheckLanguage)
check_language(CUDA)
set(cuda_problem "no working nvcc was found whose code this machine's driver can run")
if(CMAKE_CUDA_COMPILER)
  # enable_language cannot fail softly, so first see this nvcc compile a real kernel.
  execute_process(
    COMMAND ${CMAKE_CUDA_COMPILER} -std=c++17 -arch=sm_75 -I${PROJECT_SOURCE_DIR}/csrc
            -c ${PROJECT_SOURCE_DIR}/csrc/cuda/nms.cu -o ${PROJECT_BINARY_DIR}/cuda_probe.o
    RESULT_VARIABLE probe_status OUTPUT_QUIET ERROR_VARIABLE probe_errors)
  set(cuda_problem "${CMAKE_CUDA_COMPILER} cannot compile the kernels:\n${probe_errors}")
endif()
if(NOT probe_status STREQUAL "0")
  if("$ENV{SKYSIFT_CUDA}" STREQUAL "1")
    message(FATAL_ERROR "Cannot build skysift._cuda: ${cuda_problem}")
  endif()
  message(STATUS "Leaving out skysift._cuda: ${cuda_problem}")
  return()
endif()

# Machine code for each of these that nvcc knows, since a driver that is older than the toolkit rejects its PTX.
# All come from the PTX for 7.5, which is also kept for later cards. CUDAARCHS in the environment overrides this.
set(architectures 75 80 86 87 89 90 100 110 120)
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known)
  foreach(architecture IN LISTS architectures)
    if(known MATCHES "sm_${architecture}[\r\n]" AND NOT architecture EQUAL 75)
      add_compile_options($<$<COMPILE_LANGUAGE:CUDA>:--generate-code=arch=compute_75,code=sm_${architecture}>)
    endif()
  endforeach()
endif()
# PyPI's toolkit has its libraries in lib, where nvcc looks in lib64.
cmake_path(GET CMAKE_CUDA_COMPILER PARENT_PATH nvcc_folder)
cmake_path(SET pypi_libraries NORMALIZE "${nvcc_folder}/../lib")
if(EXISTS "${pypi_libraries}/libcudart_static.a")
  set(CMAKE_CUDA_FLAGS "$ENV{CUDAFLAGS} \"-L${pypi_libraries}\"")
  link_directories("${pypi_libraries}")
endif()
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
enable_language(CUDA)

file(GLOB kernels CONFIGURE_DEPENDS csrc/cuda/*.cu)
pybind11_add_module(_cuda NO_EXTRAS csrc/bindings/cuda_module.cpp ${kernels})
target_include_directories(_cuda PRIVATE csrc ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
set_source_files_properties(csrc/cuda/suppress.cu PROPERTIES COMPILE_OPTIONS --fmad=false)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # Keeps this module's calls in its own copy of the runtime when PyTorch has loaded another.
  target_link_options(_cuda PRIVATE LINKER:--exclude-libs,ALL)
endif()
install(TARGETS _cuda LIBRARY DESTINATION .)
