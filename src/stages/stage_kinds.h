#pragma once

#include <optional>

#include "stages/stage_writer.h"

namespace reprise::stages {

// All that fusion and the assembler must know of a kind of stage.
struct StageKind {
  // How the names of its kernels begin.
  const char* name;
  void (*emit)(StageWriter&);
  // The ops that always make such a stage. Their results are stored.
  std::vector<OpKind> ops = {};
  // Whether other stored values may share the stage.
  bool merges = false;
  // A tiling for a site with given threads, if the default is none.
  Tiling (*fit)(const Stage&, const Site&) = nullptr;
};

const StageKind& stage_kind(Stage::Kind kind);
// Whether its warps stream a matrix through rings in shared memory.
bool streams(const Stage& stage);
// Nothing for an op that is a part of a map or of a reduction.
std::optional<Stage::Kind> own_stage_of(OpKind op);

}  // namespace reprise::stages
