#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ir/module.h"

namespace reprise::inline ir {

// What a `flash_attention` op computes. Its one region is a function of scalars that gives a term
// for each result at each [batch, row, column]. A result combines its terms over the columns, so no
// tensor of that shape is ever stored.
struct FlashAttention {
  // The op's operand i belongs to result i.
  struct Result {
    // With one, that operand is the initial value of a reduction to [batch, rows]. Without, it is a
    // matrix [batch, columns, features] that the terms multiply, giving [batch, rows, features].
    // With kConcatenate, which only tiles take, the result is all terms: [batch, rows, columns].
    std::optional<OpKind> combiner;
    // For each of `row_dims`. Features lie together.
    Dims strides;
    // Whether a term is multiplied as two numbers of bf16, which is more precise than TF32.
    bool has_wide_terms = false;

    // With an online softmax, results of the region: what multiplies the finished sum, and whether
    // the program's selects keep a term, or make it zero whatever its weight.
    std::optional<size_t> factor;
    std::optional<size_t> kept;
    // Whether they select after that factor.
    bool selects_last = false;
  };

  // What an argument of the region is.
  struct Origin {
    enum class Kind : uint8_t {
      // Of two operands: [batch, rows, features] and [batch, columns, features].
      kProduct,
      // An operand of [batch, rows, columns]. It may have one row for all, and with tiles one
      // column.
      kTensor,
      // An earlier result, for the same row.
      kReduction,
      // exp(term - maximum so far), of a result that is a maximum. It is the last argument. All
      // other results are then sums of multiples of it, and only their factors use reductions.
      kExponential,
    };
    Kind kind;
    // The first such operand, or that result.
    size_t index;
  };

  // Flash decoding's keys or values, where their operand holds codes of 8 bits. An element is
  // (code - zero) * scale, in the type of the queries.
  struct Quantised {
    size_t codes;
    // Operands of [batch, 1, columns]: none, or the scales, or the zeros and the scales.
    std::vector<size_t> factors;
  };

  // How blocks pass over columns that they cannot hold.
  struct Tiles {
    // Of four warps, with 64 rows each. 0 if the op has no tiles.
    int64_t groups = 0;
    int64_t columns = 0;
    // The blocks that a multiprocessor holds.
    int64_t resident = 1;
    // Of the ring. With three, a step's last products run on into the next step.
    int64_t slots = 2;
    // So many blocks of a cluster share the rows, and take turns at the tiles.
    int64_t parts = 1;
    // Whether by wgmma.
    bool by_groups = false;
    // The order of the blocks: so many of the batch at a time, by their rows.
    int64_t heads_together = 1;
    bool last_first = false;
  };

  // Which tiles the masks hide.
  struct Visits {
    static constexpr int64_t kSeen = 1;
    static constexpr int64_t kCut = 2;
    // The rows and the columns of a cell. A tile has the bits of all cells that it touches.
    static constexpr int64_t kCell = 64;

    // Of [batch, cells of rows, cells of columns], with those bits.
    size_t operand;
    // The values of some arguments in a tile that is not cut.
    std::map<size_t, int64_t> shown;
    // An online softmax also visits hidden tiles if a row's maximum is below this.
    double dark_below;
    // Whether there is one mask, a predicate, and no term needs a product where it hides.
    bool hides_scores = false;
  };

  int64_t batch = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  // The axes that make up [batch, rows].
  Dims row_dims;
  std::vector<Result> results;
  std::vector<Origin> origins;

  // If not 0, the rows are few, and the columns are shared out among so many blocks of a cluster.
  // Each has so many warps, with so many steps of columns in shared memory or under way.
  int64_t split = 0;
  int64_t warps = 0;
  int64_t slots = 0;
  std::vector<Quantised> quantised;
  Tiles tiles;
  std::optional<Visits> visits;
  // An argument that is the same along a row. The online softmax shifts by no less, as with a sink.
  std::optional<size_t> floor;

  // The result, if the softmax is online.
  std::optional<size_t> online_maximum() const;
  // Those of [batch, columns, features], each once.
  ValueList column_matrices(const Values& operands) const;
  // The operands of flash decoding's two products that have the columns.
  size_t keys() const;
  size_t values() const;
  // The operands that have no features, but for initial values.
  std::vector<size_t> tables() const;
};

// Tensor cores cannot transpose TF32. So a result's matrix of f32 is [batch, features, columns],
// with the columns padded to a multiple of 32, and for warp groups shuffled as rp_multiply_by_tile
// wants.
inline bool is_transposed(const Value* matrix) { return matrix->type.dtype == DType::kF32; }
inline int64_t features_of_product(const Value* matrix) {
  return matrix->type.dims[is_transposed(matrix) ? 1 : 2];
}

// Both the features that a warp multiplies at once, and the columns that it takes in a step.
inline constexpr int64_t kFlashChunk = 32;
// What a thread's registers have room for, in each product and in all results together. cuDNN takes
// as many.
inline constexpr int64_t kMostFlashFeatures = 256;
// So many columns of so many features stay in shared memory for all rounds, without tiles.
inline constexpr int64_t kMostHeldColumns = 128;
inline constexpr int64_t kMostHeldFeatures = 128;
// The bytes of each. The padding puts neighbouring columns in different banks.
inline int64_t held_pitch(const Value* matrix) {
  return round_up(matrix->type.dims[2], kFlashChunk) * 2 + 16;
}

// What flash decoding takes: the rows of a warp.
inline constexpr int64_t kMostDecodedRows = 16;

// The region's values that flash decoding keeps for each score, so that it reads the keys once:
// the last that follow from no reduction, where more than the first reductions need them. Tensors
// are in shared memory anyway.
ValueList kept_terms(const FlashAttention& attention, const Region& region);

Attributes to_attributes(const FlashAttention& attention);
FlashAttention flash_attention_of(const Op& op);

}  // namespace reprise::inline ir
