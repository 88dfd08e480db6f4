cmake_minimum_required(VERSION 3.22)
project(reprise VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)

option(REPRISE_TESTS "Build the tests" ON)
option(REPRISE_WERROR "Treat warnings as errors" OFF)
option(REPRISE_SANITIZE "Build the product with ASan and UBSan" OFF)

find_package(fmt REQUIRED)
find_package(Threads REQUIRED)
include(cmake/layers.cmake)

set(CMAKE_UNITY_BUILD_BATCH_SIZE 16)
set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
if(REPRISE_SANITIZE)
  add_link_options(${sanitizers})
  add_compile_options(${sanitizers} -Og -g1)
  # Most of the time would go into instrumenting the same templates again and again.
  set(CMAKE_UNITY_BUILD ON)
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
endif()

foreach(layer base ir formats reference index passes plan machine kernel stages fusion device tune
    compiler runtime api cli pjrt)
  add_subdirectory(src/${layer})
endforeach()

add_subdirectory(examples/chat)
add_subdirectory(examples/digits)
add_subdirectory(examples/library EXCLUDE_FROM_ALL)
include(cmake/install.cmake)

if(REPRISE_TESTS)
  enable_testing()
  # The tests' own code is compiled as it is without sanitizers, so ccache has it already.
  set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
  set(CMAKE_UNITY_BUILD OFF)
  add_subdirectory(tests)
  add_subdirectory(bench/costs)
endif()
