#pragma once

#include "ir/flash_tiles.h"
#include "stages/pipeline/shared_tile.h"

namespace reprise::stages {

inline constexpr int64_t kStripFragments = kStripFeatures / kFragmentColumns;

// The matrices of flash attention in shared memory, and their products: by warp groups, or else by
// each warp. Within each 32 columns, the lines are shuffled as AttentionWarp wants them.
class TileProducts {
 public:
  // After the writer has begun.
  TileProducts(StageWriter& writer, const FlashAttention& attention, const FlashSizes& sizes);

  void copy_rows(const Value* matrix, const Index& batch, const Index& first);
  void copy_columns(const Value* matrix, const Index& batch, const Index& first, const Index& slot);
  void copy_transposed(const Value* matrix, const Index& batch, const Index& first,
                       const Index& slot);

  // Starts rows x columns for each pair of matrices. Each result is an RpStrip.
  Exprs start_scores(const std::vector<std::array<const Value*, 2>>& pairs, const Index& slot);
  // An RpStrip of zeros for each 64 features.
  Exprs declare_sums(const Value* matrix);
  struct Mix {
    const Value* matrix;
    // For each 32 columns, one or two pairs of RpWords: the upper row's and the lower's.
    Exprs terms;
    Exprs sums;
  };
  // Starts to add terms x matrix to the sums.
  void start_mixes(const std::vector<Mix>& mixes, const Index& slot);
  // Where two groups are staggered, the condition for being the second. Else empty.
  Expr is_late();
  // From here on, all of these may be used.
  void await(const Exprs& strips, int64_t fragments);

 private:
  SharedTile panel(const Value* matrix, int64_t lines, const Index& offset, int64_t number) const;
  SharedTile own_panel(const Value* matrix, int64_t number) const;
  SharedTile column_panel(const Value* matrix, const Index& slot, int64_t number) const;
  SharedTile transposed_panel(const Value* matrix, const Index& slot, int64_t number) const;
  void add_mix(const Mix& mix, int64_t pair, int64_t feature, const Index& slot);
  void copy(const Value* matrix, const SharedTile& tile, const Cell& first, bool shuffles);
  Expr run_number(const SharedTile& tile, const Index& line, int64_t feature);
  Expr pointer_to(const SharedTile& tile, const Index& line, const Index& feature);
  void score_by_warps(const Value* rows, const Value* columns, const Index& slot, const Expr& sums);
  void pin(const Exprs& strips, int64_t fragments);

  StageWriter& writer_;
  CodeWriter& code_;
  const FlashAttention::Tiles& tiles_;
  const FlashSizes& sizes_;
  Index lane_;
  Index warp_;
  // Of four warps.
  Index group_;
};

}  // namespace reprise::stages
