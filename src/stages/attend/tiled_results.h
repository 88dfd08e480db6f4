#pragma once

#include "stages/attend/attention_rounds.h"
#include "stages/attend/attention_warp.h"
#include "stages/attend/cluster_totals.h"

namespace reprise::stages {

// The running totals of flash attention with tiles, and how they become the op's results.
class TiledResults : protected AttentionWarp {
 protected:
  // For some of the region's arguments, the thread's elements of 32 columns.
  using Known = std::map<size_t, Exprs>;

  explicit TiledResults(StageWriter& writer);

  static Expr number(double x);
  Expr as_f32(size_t result, const Expr& total) const;
  bool is_stored(size_t result) const;
  // The greater of a row's maximum so far and its floor.
  Expr highest(int half);
  // Combines what the blocks of the cluster have shown of a reduction.
  Expr across_parts(size_t result, int half);
  void finish_round(const AttentionRound& round);

  const Region& region_;
  const FlashAttention::Tiles& tiles_;
  const FlashSizes sizes_;
  // The result, where the softmax is online.
  const std::optional<size_t> maximum_;
  ClusterTotals cluster_;
  // Within the cluster.
  Index part_;
  // The tensors that are the same along a row.
  Known row_values_;
  // For each result with selects, and each row: whether they have kept one of the thread's terms.
  std::map<size_t, Exprs> keeps_any_;

 private:
  using Normaliser = std::function<Expr(const Expr&)>;

  int64_t fragments_of(size_t result) const;
  Expr fragment(size_t result, int64_t i) const;
  void join_parts(const std::vector<size_t>& reductions, const std::vector<size_t>& products);
  Normaliser normaliser(size_t result, int half);
  Exprs finished_pair(size_t result, const Expr& sums, int half, const Normaliser& normalised);
  void store_pair(size_t result, int half, const Index& fragment, const Exprs& pair);
  void store_product(size_t result);
  void store_own_share(size_t result, int64_t first);
};

}  // namespace reprise::stages
