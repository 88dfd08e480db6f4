add_library(reprise_options INTERFACE)
target_include_directories(reprise_options INTERFACE ${PROJECT_SOURCE_DIR}/src)
# GCC 12 reports overlaps that are not there in std::string concatenation (GCC bug 105329).
target_compile_options(reprise_options INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off
  -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=
  $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict> $<$<BOOL:${REPRISE_WERROR}>:-Werror>)
# So that the libraries' links drop each unused function, and not only whole files.
target_compile_options(reprise_options INTERFACE -ffunction-sections -fdata-sections)
# Binaries are carried to machines that have neither our compiler nor a package manager.
# ASan must intercept each throw, though, which it cannot in a static library.
if(NOT REPRISE_SANITIZE)
  target_link_options(reprise_options INTERFACE -static-libstdc++ -static-libgcc)
endif()
target_link_libraries(reprise_options INTERFACE fmt::fmt-header-only Threads::Threads)

# Makes the static library reprise_<name> of every source file below the current folder.
function(reprise_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(reprise_${name} STATIC ${sources})
  target_link_libraries(reprise_${name} PUBLIC reprise_options ${ARGN})
endfunction()

# Makes the test program <name>_test of every source file in the current folder.
function(reprise_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_test ${sources})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(${name}_test PRIVATE -O0)
  target_link_libraries(${name}_test PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    PROPERTIES LABELS ${name} TIMEOUT 900 ENVIRONMENT REPRISE_DEBUG=verify_passes)
endfunction()
