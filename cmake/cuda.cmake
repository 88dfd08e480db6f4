# Finds NVIDIA's headers. Nothing is linked: each library is loaded when it is first used.
# Sets REPRISE_WITH_CUDA, REPRISE_WITH_CUDNN and REPRISE_WITH_NCCL.
option(REPRISE_CUDA "Build the CUDA device if the toolkit is found" ON)

set(REPRISE_WITH_CUDA OFF)
set(REPRISE_WITH_CUDNN OFF)
set(REPRISE_WITH_NCCL OFF)
if(NOT REPRISE_CUDA)
  return()
endif()

find_path(CUDA_INCLUDE_DIR cuda.h
  HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES include)
foreach(header cuda.h nvrtc.h cublasLt.h cufft.h cusolverDn.h crt/host_defines.h)
  if(NOT EXISTS ${CUDA_INCLUDE_DIR}/${header})
    message(STATUS "Building for the host alone: the CUDA toolkit's ${header} was not found")
    return()
  endif()
endforeach()

file(STRINGS ${CUDA_INCLUDE_DIR}/cuda.h cuda_version REGEX "^#define CUDA_VERSION ")
string(REGEX MATCH "[0-9]+" cuda_version "${cuda_version}")
if(cuda_version LESS 13000)
  message(STATUS "Building for the host alone: ${CUDA_INCLUDE_DIR} is older than CUDA 13")
  return()
endif()
set(REPRISE_WITH_CUDA ON)

find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDA_INCLUDE_DIR})
find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h
  HINTS ${PROJECT_SOURCE_DIR}/build/deps/cudnn-frontend/include)
if(CUDNN_INCLUDE_DIR AND CUDNN_FRONTEND_INCLUDE_DIR)
  set(REPRISE_WITH_CUDNN ON)
else()
  message(STATUS "Building without cuDNN: the headers of cuDNN 9 or cudnn-frontend were not found")
endif()

find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDA_INCLUDE_DIR})
if(NCCL_INCLUDE_DIR)
  set(REPRISE_WITH_NCCL ON)
else()
  message(STATUS "Building without collectives on GPUs: nccl.h was not found")
endif()
