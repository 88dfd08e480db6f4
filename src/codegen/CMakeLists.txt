reprise_layer(codegen reprise_index reprise_plan)

file(READ prelude.cuh REPRISE_PRELUDE)
file(READ loops/prelude.cuh REPRISE_LOOP_PRELUDE)
file(READ contractions/prelude.cuh REPRISE_CONTRACTION_PRELUDE)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
  prelude.cuh loops/prelude.cuh contractions/prelude.cuh)
file(CONFIGURE OUTPUT prelude_text.inc
  CONTENT [[R"prelude(@REPRISE_PRELUDE@@REPRISE_LOOP_PRELUDE@@REPRISE_CONTRACTION_PRELUDE@)prelude"]] @ONLY)
target_include_directories(reprise_codegen PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
