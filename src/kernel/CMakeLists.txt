reprise_layer(kernel reprise_index reprise_plan)

set(parts prelude/scalars.cuh prelude/counting.cuh prelude/factorizations.cuh prelude/networks.cuh
  prelude/spectra.cuh prelude/teams.cuh prelude/tensor_cores.cuh prelude/rings.cuh
  prelude/warp_groups.cuh prelude/pipelines.cuh prelude/attention.cuh)
set(REPRISE_PRELUDE "")
foreach(part ${parts})
  file(READ ${part} text)
  string(APPEND REPRISE_PRELUDE "${text}")
endforeach()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${parts})
file(CONFIGURE OUTPUT prelude_text.inc CONTENT [[R"prelude(@REPRISE_PRELUDE@)prelude"]] @ONLY)
target_include_directories(reprise_kernel PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
