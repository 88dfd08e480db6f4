reprise_test(runtime reprise_test_support)
target_sources(runtime_test PRIVATE ../device/plan_writer.cpp)

add_executable(runtime_costs costs/main.cpp)
target_link_libraries(runtime_costs PRIVATE reprise_api reprise_cli)

if(REPRISE_SANITIZE)
  return()
endif()

# The runtime and the host device again, under ThreadSanitizer, in few translation units.
include(CheckCXXSourceRuns)
set(CMAKE_REQUIRED_FLAGS -fsanitize=thread)
check_cxx_source_runs("int main() {}" REPRISE_HAS_THREAD_SANITIZER)
unset(CMAKE_REQUIRED_FLAGS)
if(NOT REPRISE_HAS_THREAD_SANITIZER)
  message(STATUS "Leaving out races_test: ThreadSanitizer does not run here")
  return()
endif()

set(src ${PROJECT_SOURCE_DIR}/src)
file(GLOB runtime_sources CONFIGURE_DEPENDS ${src}/runtime/*.cpp)
add_executable(races_test threads_test.cpp streams_test.cpp feeds_test.cpp ../device/plan_writer.cpp
  ${runtime_sources} ${src}/base/parallel.cpp ${src}/device/memory_pool.cpp
  ${src}/device/host/host_device.cpp ${src}/device/host/host_plan.cpp)
set_target_properties(races_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
  EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(races_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(races_test PRIVATE -fsanitize=thread -O0 -g1 -w)
target_link_options(races_test PRIVATE -fsanitize=thread)
target_link_libraries(races_test PRIVATE reprise_device GTest::gmock GTest::gtest_main)
add_test(NAME races COMMAND races_test --gtest_filter=*/host)
set_tests_properties(races PROPERTIES LABELS runtime TIMEOUT 900
  ENVIRONMENT TSAN_OPTIONS=halt_on_error=1)
