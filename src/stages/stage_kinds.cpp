#include "stages/stage_kinds.h"

#include <algorithm>

#include "ir/flash_attention.h"

namespace reprise::stages {

void emit_map(StageWriter& writer);
void emit_row_reduce(StageWriter& writer);
void emit_column_reduce(StageWriter& writer);
void emit_update(StageWriter& writer);
void emit_scatter(StageWriter& writer);
void emit_sort(StageWriter& writer);
void emit_merge(StageWriter& writer);
void emit_radix_count(StageWriter& writer);
void emit_radix_move(StageWriter& writer);
void emit_factorize(StageWriter& writer);
void emit_scan(StageWriter& writer);
void emit_tiled_dot(StageWriter& writer);
void emit_contraction(StageWriter& writer);
Tiling fit_contraction(const Stage& stage, const Site& site);
void emit_streamed_dot(StageWriter& writer);
void emit_pipelined_dot(StageWriter& writer);
void emit_flash_attention(StageWriter& writer);

namespace {

// In the order of Stage::Kind.
const std::vector<StageKind>& all_kinds() {
  // Never destroyed, since a thread may still compile while the process exits.
  static const auto& kinds = *new std::vector<StageKind>{
      {.name = "map", .emit = emit_map, .merges = true},
      {.name = "rows", .emit = emit_row_reduce, .merges = true},
      {.name = "columns", .emit = emit_column_reduce, .merges = true},
      {"update", emit_update, {OpKind::kDynamicUpdateSlice, OpKind::kShare}},
      {"scatter", emit_scatter, {OpKind::kScatter}},
      {"sort", emit_sort, {OpKind::kSortSteps}},
      {"merge", emit_merge, {OpKind::kMergeRuns}},
      {"radix_count", emit_radix_count, {OpKind::kRadixCount}},
      {"radix_move", emit_radix_move, {OpKind::kRadixMove}},
      {"factorize", emit_factorize, {OpKind::kFactorize}},
      {"scan", emit_scan, {OpKind::kScanPieces}},
      {"tiled_dot", emit_tiled_dot, {OpKind::kTiledDot}},
      {"contraction", emit_contraction, {OpKind::kContraction}, true, fit_contraction},
      {"streamed_dot", emit_streamed_dot, {OpKind::kStreamedDot}, true},
      {"pipelined_dot", emit_pipelined_dot, {OpKind::kPipelinedDot}, true},
      {"flash_attention", emit_flash_attention, {OpKind::kFlashAttention}},
  };
  return kinds;
}

}  // namespace

const StageKind& stage_kind(Stage::Kind kind) { return all_kinds().at(static_cast<size_t>(kind)); }

bool streams(const Stage& stage) {
  return stage.kind == Stage::Kind::kStreamedDot || (stage.kind == Stage::Kind::kFlashAttention &&
                                                     flash_attention_of(*stage.ops[0]).split > 0);
}

std::optional<Stage::Kind> own_stage_of(OpKind op) {
  const std::vector<StageKind>& kinds = all_kinds();
  for (size_t i = 0; i < kinds.size(); ++i) {
    if (std::ranges::count(kinds[i].ops, op) > 0) return static_cast<Stage::Kind>(i);
  }
  return std::nullopt;
}

}  // namespace reprise::stages
