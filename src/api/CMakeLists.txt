find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)

# A saved plan is used only by a build in which these files are the same.
set(plan_files api/plan_members.h api/archive.cpp plan/plan.h plan/library_problem.h
  plan/host_abi.h base/collective.h base/routine.h device/cuda/service_kernels.cpp plan/padding.h
  passes/padding/padding_proof.cpp passes/padding/row_numbers.cpp
  passes/padding/size_arithmetic.cpp ir/axis_rules.cpp)
list(TRANSFORM plan_files PREPEND ${PROJECT_SOURCE_DIR}/src/)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${plan_files})
foreach(file ${plan_files})
  file(SHA256 ${file} digest)
  string(SHA256 plan_digest "${plan_digest}${digest}")
endforeach()
string(SUBSTRING ${plan_digest} 0 12 plan_digest)
configure_file(release.h.in ${CMAKE_CURRENT_BINARY_DIR}/generated/api/release.h @ONLY)

# What the front doors share.
add_library(reprise_api STATIC archive.cpp dimension_expression.cpp program.cpp saved_file.cpp
  saved_plans.cpp shape_router.cpp symbols.cpp)
target_include_directories(reprise_api PUBLIC ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_link_libraries(reprise_api PUBLIC
  reprise_compiler reprise_formats reprise_runtime reprise_tune)

file(GLOB sources CONFIGURE_DEPENDS c/*.cpp)
add_library(reprise_shared SHARED ${sources})
add_library(reprise::reprise ALIAS reprise_shared)
target_include_directories(reprise_shared PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_include_directories(reprise_shared SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
target_link_libraries(reprise_shared PRIVATE reprise_api)
# Its threads outlive any dlclose, so its code must too.
target_link_options(reprise_shared PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--no-undefined
  LINKER:-z,nodelete LINKER:--gc-sections)
set_target_properties(reprise_shared PROPERTIES
  OUTPUT_NAME reprise EXPORT_NAME reprise
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
