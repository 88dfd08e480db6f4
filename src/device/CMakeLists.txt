include(${PROJECT_SOURCE_DIR}/cmake/cuda.cmake)

# Static, since the machines that binaries are carried to have no Boost.
find_library(BOOST_CONTEXT_LIBRARY NAMES libboost_context.a REQUIRED)
find_path(BOOST_CONTEXT_INCLUDE_DIR boost/context/detail/fcontext.hpp REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/host/gloo/")
set(vendor_headers ${BOOST_CONTEXT_INCLUDE_DIR})
if(REPRISE_WITH_CUDA)
  list(FILTER sources EXCLUDE REGEX "/without_cuda\\.cpp$")
  list(APPEND vendor_headers ${CUDA_INCLUDE_DIR})
else()
  list(FILTER sources EXCLUDE REGEX "/src/device/cuda/")
endif()
if(REPRISE_WITH_CUDNN)
  list(FILTER sources EXCLUDE REGEX "/without_cudnn\\.cpp$")
  list(APPEND vendor_headers ${CUDNN_INCLUDE_DIR} ${CUDNN_FRONTEND_INCLUDE_DIR})
  # cudnn-frontend is slow to optimise, and runs only while a graph is built.
  file(GLOB cudnn_sources cuda/libraries/cudnn*.cpp)
  set_source_files_properties(${cudnn_sources} PROPERTIES COMPILE_OPTIONS "-O0;-g0")
  # Unoptimised, its graph interface would add another megabyte to each binary.
  set_source_files_properties(cuda/libraries/cudnn_attention.cpp PROPERTIES COMPILE_OPTIONS "-Os;-g0")
else()
  list(FILTER sources EXCLUDE REGEX "/cudnn[a-z_]*\\.cpp$")
endif()
if(REPRISE_WITH_NCCL)
  list(FILTER sources EXCLUDE REGEX "/without_nccl\\.cpp$")
  list(APPEND vendor_headers ${NCCL_INCLUDE_DIR})
else()
  list(FILTER sources EXCLUDE REGEX "/nccl\\.cpp$")
endif()

# Each library's wrapper uses the same names, so they cannot share a translation unit.
file(GLOB wrappers cuda/libraries/*.cpp cuda/nvrtc.cpp cuda/tracer.cpp)
set_source_files_properties(${wrappers} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_library(reprise_device STATIC ${sources})
target_include_directories(reprise_device SYSTEM PRIVATE ${vendor_headers})
target_link_libraries(reprise_device
  PUBLIC reprise_options reprise_machine
  PRIVATE ${BOOST_CONTEXT_LIBRARY} ${CMAKE_DL_LIBS})

find_path(GLOO_INCLUDE_DIR gloo/transport/tcp/device.h)
find_library(GLOO_LIBRARY gloo)
if(GLOO_INCLUDE_DIR AND GLOO_LIBRARY)
  # Without reprise_options, since it must share Gloo's C++ runtime.
  add_library(reprise_gloo MODULE host/gloo/module.cpp)
  target_include_directories(reprise_gloo PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(reprise_gloo SYSTEM PRIVATE ${GLOO_INCLUDE_DIR})
  target_compile_options(reprise_gloo PRIVATE -Wall -Wextra $<$<BOOL:${REPRISE_WERROR}>:-Werror>)
  target_link_libraries(reprise_gloo PRIVATE ${GLOO_LIBRARY} Threads::Threads)
  set_target_properties(reprise_gloo PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
else()
  message(STATUS "Building without Gloo: host devices cannot span processes")
endif()
