#pragma once

#include <optional>
#include <vector>

#include "ir/builder.h"

// The parts that share the work of a loop kernel all run one program, each on its own rows:
//
//   part    whole -> rows    level, parts, axis, step, first: see Window. With `wraps`,
//                            rows outside the tensor are those of its other end.
//   share   rows -> whole    part_{levels,counts,spans,axes,steps}: each part writes its own rows.
//                            With `exchange`, the parts go on to read each other's.
//
// A dynamic_update_slice with the same lists adds the same offsets to its start.
namespace reprise::passes {

// One division of the work. A kernel may divide each part again, at the next level.
struct Level {
  int64_t number = 0;
  int64_t parts = 1;
  // If not 1, a part does so many lanes, and its number is that of the first. Only every span-th
  // number is used, and the last one, whose part leaves its neighbour's lanes unwritten.
  int64_t span = 1;
};

// For part p, `extent` rows along an axis, from p * step + first. Rows that lie outside the tensor
// hold unspecified values.
struct Window {
  int64_t axis = 0;
  int64_t step = 1;
  int64_t first = 0;
  int64_t extent = 1;

  bool is_aligned_with(const Window& other) const {
    return axis == other.axis && step == other.step;
  }
  bool covers(const Window& other) const {
    return is_aligned_with(other) && first <= other.first &&
           other.first + other.extent <= first + extent;
  }
  bool operator==(const Window&) const = default;
};

// Without a window, the whole tensor.
using Need = std::optional<Window>;
using Needs = std::vector<Need>;

// The rows that each part has when all have equally many.
Window own_rows(const TensorType& type, int64_t axis, const Level& level);

// What the op reads of each operand to compute a window of its results. Nothing if it cannot be
// computed by windows along that axis.
std::optional<Needs> operand_needs(const Op& op, const Window& window);

// Computes that window, from those needs. `regions` stand for the op's.
Values narrow(Builder& builder, const Op& op, const Window& window, const Level& level,
              const Values& operands, std::vector<Region> regions);

Value* slice_rows(Builder& builder, Value* value, int64_t axis, int64_t first, int64_t count);
Value* window_of(Builder& builder, Value* whole, const Window& window, const Level& level);

// `rows` is a window of a tensor that has `length` rows. Those outside it become `fill`.
Value* fill_outside(Builder& builder, Value* rows, const Window& window, int64_t length,
                    const Level& level, Value* fill);

// Adds a level to the lists of a share or an update.
void add_part_offset(Attributes& attributes, const Window& own, const Level& level);

}  // namespace reprise::passes
