#pragma once

#include <functional>

#include "ir/warp_sums.h"
#include "stages/contract/staging.h"

namespace reprise::stages {

// Each warp streams its steps of a matrix through a ring of slots in shared memory. Warps share
// nothing, so none waits for another. The rings start at offset 0.
class WarpRing {
 public:
  using Visit = std::function<void(const Index& step)>;
  struct Sizes {
    int64_t steps;
    int64_t slots;
    int64_t slot_bytes;
    // With room for the warp's sums, which take the ring's place in the end.
    int64_t warp_bytes;
  };

  // After the writer has begun.
  WarpRing(StageWriter& writer, const Sizes& sizes);

  // `fill` starts the copies of a step. This has it fill these slots for the first time.
  void start(int64_t first, int64_t end, const Visit& fill);
  // For each of the next steps: waits for it, uses it, and fills its slot again.
  void take(int64_t first, int64_t count, const Visit& use, const Visit& fill);

  // Copies 32 rows of so many runs, in the order in which rp_gather_columns_16 takes its terms.
  void copy_rows(Operand& operand, const Index& step, int64_t runs,
                 const std::function<Cells(const Index& row, const Index& run)>& cells_of);
  // Which of those rows has this place in the slot. The order is its own inverse.
  static Index row_at(const Index& place);
  static Index place_of_row(const Index& row) { return row_at(row); }
  // The offset of a run within rows of so many, by its row's place in the slot; and a pointer to
  // it.
  Index place_of(const Index& step, int64_t runs, const Index& place, const Index& run);
  Expr run_at(const Index& step, int64_t runs, const Index& place, const Index& run);
  Index slot_of(const Index& step) const;

  // Puts the warp's part of some sums of a row in its ring, once it has taken all steps.
  void put_sums(const WarpSumSizes& sums, const Index& row, const Indices& columns,
                const Exprs& values);
  // A thread gets a run of a row's finished sums, for each matrix.
  struct Totals {
    Index row;
    Index first_column;
    std::vector<Exprs> values;
    Expr valid;
  };
  // Opens the mailbox of a split sum, and announces all of the block's.
  // `rank` is the block's number within its cluster.
  void open_inbox(const WarpSumSizes& sums, const Index& rank, int64_t inbox_offset);
  // Adds up the parts in a fixed order, once the cluster's mailboxes are open.
  void add_up(const WarpSumSizes& sums, int64_t width, const Index& rank, int64_t inbox_offset,
              const std::function<void(const std::vector<Totals>&)>& finish);

  const Index warp;
  const Index lane;
  // The lane is 4 * group + quarter.
  const Index group;
  const Index quarter;

 private:
  Expr floats_at(int64_t offset);
  void send_to(const Expr& block, int64_t inbox_offset, const Index& first, const Exprs& values,
               bool by_mail);
  Expr total(const Expr& floats, const Index& first, int64_t count, int64_t stride);

  StageWriter& writer_;
  CodeWriter& code_;
  Sizes sizes_;
};

// Runs `body` where min <= index <= max, with an index that knows so.
void when_within(CodeWriter& code, const Index& index, int64_t min, int64_t max,
                 const std::function<void(const Index&)>& body);

}  // namespace reprise::stages
