#pragma once

#include <algorithm>

#include "ir/flash_attention.h"
#include "ir/warp_sums.h"

namespace reprise::inline ir {

// A block's shared memory, where a `flash_attention` op has a split. In order, it holds the warps'
// rings, the inbox of the product, mailboxes and each warp's part for each reduction, and the kept
// terms.
struct DecodingSizes {
  // `features` are the keys' or the values', whichever are more.
  DecodingSizes(const FlashAttention& attention, int64_t features, int64_t kept_terms)
      : steps(ceil_div(attention.columns, kFlashChunk * attention.warps * attention.split)),
        slot_bytes(kFlashChunk * round_up(features, kFlashChunk) * 2) {
    const WarpSumSizes sums{attention.rows, features, 1, attention.split};
    warp_bytes = std::max(attention.slots * slot_bytes, round_up(sums.bytes_of_a_warp(), 128));
    inbox_offset = attention.warps * warp_bytes;
    mailboxes_offset = inbox_offset + sums.inbox_bytes();
    parts_offset = mailboxes_offset + kMailboxBytes * std::ssize(attention.results);
    kept_offset = parts_offset + 4 * std::ssize(attention.results) * attention.rows *
                                     attention.warps * attention.split;
    bytes = kept_offset + 4 * kept_terms * steps * attention.warps * attention.rows * kFlashChunk;
  }

  // Of a warp, over the keys. It takes as many over the values.
  int64_t steps;
  int64_t slot_bytes;
  int64_t warp_bytes;
  int64_t inbox_offset;
  int64_t mailboxes_offset;
  int64_t parts_offset;
  int64_t kept_offset;
  int64_t bytes;
};

}  // namespace reprise::inline ir
