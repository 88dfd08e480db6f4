#include "ir/flash_decoding.h"

namespace reprise::inline ir {

DecodingSizes::DecodingSizes(const FlashAttention& attention, const Values& operands,
                             int64_t kept_terms)
    : steps(ceil_div(attention.columns, kFlashChunk * attention.warps * attention.split)),
      slot_bytes(kFlashChunk * std::max(row_bytes(operands[attention.keys()]),
                                        row_bytes(operands[attention.values()]))) {
  const WarpSumSizes sums{attention.rows, operands[attention.values()]->type.dims[2], 1,
                          attention.split};
  const int64_t results = std::ssize(attention.results);
  warp_bytes = std::max(attention.slots * slot_bytes, round_up(sums.bytes_of_a_warp(), kLineBytes));
  inbox_offset = attention.warps * warp_bytes;
  mailboxes_offset = inbox_offset + sums.inbox_bytes();
  parts_offset = mailboxes_offset + kMailboxBytes * results;
  parts = attention.warps + round_up(attention.split, 4);
  kept_offset = parts_offset + 4 * results * attention.rows * parts;
  bytes = kept_offset + 4 * kept_terms * steps * attention.warps * attention.rows * kFlashChunk;
  for (const size_t table : attention.tables()) {
    const TensorType& type = operands[table]->type;
    table_offsets[table] = bytes;
    bytes +=
        attention.warps * type.dims[1] * table_pitch(operands[table]) * storage_bytes(type.dtype);
  }
}

}  // namespace reprise::inline ir
