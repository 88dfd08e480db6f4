#pragma once

#include "ir/module.h"
#include "machine/target.h"
#include "passes/lower/generate_contractions.h"

// Each pass takes a function body without calls and keeps its meaning. Most leave dead ops behind.
// compiler/pipeline.cpp fixes their order.
namespace reprise::passes {

// Marks the constants outside scalar regions as unknown data.
void hide_constants(Region& body);

// Folds exact ops on constants, removes identities and ops on empty tensors, and merges views.
// Afterwards only constants and control flow have empty results.
void simplify(Region& body);

// Small integer tables that scatters, sums and sorts make of positions, as `repeat` does, become
// constants. So do a scatter's indices, if they follow from positions.
void fold_tables(Region& body);

// A scatter of rows to constant places, few to each, becomes gathers, which fuse.
void gather_instead_of_scattering(Region& body, const CostModel& costs);

// Maps in front of transposes are done in the order that those give, if none is then done twice.
// So they can share a stage with the maps behind. For a body without dead code.
void lift_transposes(Region& body);

// A constant gather of concatenations of such gathers, as a walk over a tree of bodies leaves them,
// becomes one gather of one concatenation. So no load waits for the table of another. One of
// many pieces is marked `alone`, and shares no stage: a thread would go through the branches of
// each in turn.
void compose_moves(Region& body);

void eliminate_common_subexpressions(Region& body);

// Also drops unused carries of loops and unused results of cases.
void eliminate_dead_code(Region& body);

// `if` becomes `case`, and `while` becomes a loop with one region, whose invariant carries are
// captured instead. A loop has a `trip_count`, or else its first carry says whether to go on.
void lower_control_flow(Region& body);

// Moves out of each loop what does not depend on its carries, unless it could fail or hang where
// the loop takes no turn, or is cheap and would take much more memory than what it is made of.
void hoist_invariants(Region& body);
// The same for views and padding alone, such as the layout changes that lowering adds.
void hoist_invariant_layouts(Region& body);

// Converts the inputs of reductions, windows and scatters to the types of their regions, and makes
// sums of f16 and bf16 accumulate in f32.
void promote_accumulators(Region& body);

// A power such as x ** -1.5 becomes a root, and multiplications or divisions.
void lower_powers(Region& body);

// Large constants of 4-bit elements become bytes that hold two each, and are unpacked where they
// are used. With `of_signature`, so do the body's arguments and results.
void pack_nibbles(Region& body, bool of_signature);

// A bitcast between types of different widths becomes shifts.
void lower_bitcasts(Region& body);

// A convolution of very few channels is marked `is_thin`, and stays a map, or becomes a reduction.
void generate_thin_convolutions(Region& body, const Target& target);

// Any other convolution becomes a library convolution between transposes, or stays as it is.
void lower_convolutions(Region& body, Target& target);

// Moves the transposes behind convolutions down past the ops that work in any layout, until they
// meet and cancel those in front of the next convolutions.
void keep_channels_last(Region& body);

// Moves a bias, a residual and a relu into a library's call. A convolution also takes other
// arithmetic with a number for each channel, and a matmul a GELU. Only for calls of this kind that
// will not be `generated`. Those that `spares_steps` accepts stay plain if they would need steps.
void fuse_epilogues(Region& body, OpKind calls, Target& target, const ContractionPolicy& generated,
                    const ContractionPolicy& spares_steps = {});

// A convolution of single pixels that has no epilogue becomes a dot.
void lower_pointwise_convolutions(Region& body);

// A small depthwise convolution leaves the library, and becomes a map that its neighbours fuse
// with.
void generate_depthwise_convolutions(Region& body, const Target& target);

// The softmax between two dots is restated in the layout of the first one's result, with the axis
// that the second contracts last. Only so can the three become one kernel.
void align_attention(Region& body);

// Inner and outer products of floats become a multiplication and a reduction.
void lower_dots_of_vectors(Region& body);

// Attention with at least so many scores gets a form that flash attention can take: its heads are
// padded to a multiple of 8 features, and a softmax over concatenated scores runs piece by piece.
// False if there is none.
bool restate_attention(Region& body, int64_t least_scores);

struct LibraryAttention {
  // As for flash attention. With 0, even few keys go to the library.
  int64_t least_rows = 0;
  // A library sums the gradient of the queries by atomics, in no fixed order.
  bool takes_gradients = true;
  // If given, it decides where the estimate leaves doubt. It gets the attention as a program of its
  // own, and the estimate's answer.
  std::function<bool(Region alone, bool by_estimate)> is_quicker;
};

// Attention with a constant scale, and no mask but a band of positions, becomes a library's calls.
void use_library_attention(Region& body, Target& target, const LibraryAttention& policy);

// Attention and its gradient become flash attention, which recomputes the scores.
// Short attention without a gradient must have at least so many queries in all. Where a head has
// few queries and many keys, flash decoding shares out the keys instead.
void use_flash_attention(Region& body, const Machine& machine, int64_t least_rows);

// Where a scan over layers stacks the scores of such attention for its gradient, the gradient's
// loop computes them again from the queries and keys. False if there are none.
bool recompute_stacked_scores(Region& body, int64_t least_rows);

// A dot of few rows with at least so many weights, of 16 bits or quantised, becomes a
// `streamed_dot`.
void stream_dots(Region& body, const Machine& machine, int64_t least_weights);
// Those that have one lhs get tiles for one kernel. Two that meet in a map, as the gate and the
// values of a gated unit do, become one op, so that the map can join it.
void join_streamed_dots(Region& body, const Machine& machine);

// The argsort of an argsort becomes a scatter. A scatter of rows by an argsort, even if that is
// first divided so that several rows add up, becomes a gather by its inverse, without atomics.
void invert_permutations(Region& body);

// A scatter of one element into each row of a fill, as in the gradient of a cross-entropy,
// becomes a comparison with an iota, which fuses.
void spread_row_updates(Region& body, const CostModel& costs);

// In the gradient of a relu behind a product or a residual, the mask is taken from the relu's
// result, which is kept anyway.
void mask_by_rectified(Region& body);

// A window over a tensor with gaps, as in the gradient of a pooling, reads the tensor without them.
void dilate_windows(Region& body);

// Marks the scatters whose result would depend on the order of atomics as `ordered`.
void order_scatters(Region& body);

// An update that writes back the old elements unless a scalar holds, as a scatter of one row does,
// becomes `guarded`: that scalar is its last operand. It then need not read what it overwrites.
void guard_updates(Region& body);

// The product of a vector with a tensor that has just got a new row, such as a decoder's cache,
// reads the old tensor and the row instead. So it need not wait for the update.
void bypass_updates(Region& body, const CostModel& costs);

// A dot becomes a matmul for the library, a tiled dot, or a multiplication and a reduction.
void lower_dots(Region& body, Target& target, bool is_in_loop_kernel = false);

// A large sum, maximum or minimum over windows of several axes takes one axis at a time.
void separate_windows(Region& body, const CostModel& costs);

// A matmul of FP8 takes over the scales and the rounding of its result.
void fuse_fp8_scales(Region& body, Target& target);

// Gradients sum over axes of one element. As a map, that fuses with its neighbours.
void lower_unit_reductions(Region& body);

// Sums over all pairs of two small sets, such as distances and forces, are restated so that fusion
// stores no pairs. A reduction that one thread should make is marked `serial`.
void fuse_pairwise_reductions(Region& body, const CostModel& costs);

// The maximum and the sum of a softmax or a logsumexp become one reduction, where they would each
// be a pass over memory: down columns, or along a few long rows.
void sum_exponentials_online(Region& body, const Target& target);

// A large transpose moves down past slices, pads, gathers and windows, and past the maps that lead
// to those or to a reduction. They then read neighbouring elements, and a map transposes through
// tiles.
void read_in_stored_order(Region& body, const CostModel& costs);
// One that remains next to a window is stored, or each element would be read many times with a
// stride.
void store_transposes_beside_windows(Region& body, const CostModel& costs);

// Afterwards each other reduction is over adjacent axes, may repeat its initial value, and has
// enough results to occupy the device or is short. Those that may be reordered are marked
// `commutative`, or `serial` if they are so short and many that a thread should make each.
void lower_reductions(Region& body, const Target& target);

// Top-k becomes maxima of groups, and sorts of the few groups that can hold the best.
void lower_top_k(Region& body, const Target& target);

// A sort of floats of 16 bits that are widened to f32, and perhaps negated or scaled by a constant,
// as a sampler's logits are, sorts the 16 bits.
void narrow_sorts(Region& body);

// A long sort of which only a few known places are read, as for a median, becomes a radix select.
void select_ranks(Region& body, const Target& target);

// A sort becomes a network over short rows, or passes of a radix or a merge sort over long ones.
// Inside a loop kernel, a network has no shared memory of its own.
void lower_sorts(Region& body, const Target& target, bool is_in_loop_kernel);

// Tells each scatter how threads share its updates: see stages/scatter/scatter_stage.cpp.
void lay_out_scatters(Region& body, const Target& target);

// select_and_scatter becomes a choice for each window, and a sum over the windows of each element.
void lower_select_and_scatter(Region& body);

// The last pass: barriers become plain aliases, very wide concatenations are nested, and each
// buffer that starts as a fill gets a fill of its own instead of a copy of a shared one. One
// that a loop overwrites whole is marked `unread`, and needs no kernel.
void prepare_for_fusion(Region& body);

}  // namespace reprise::passes
