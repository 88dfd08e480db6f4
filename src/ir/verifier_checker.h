#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/module.h"

namespace reprise::verifier {

using Types = std::vector<TensorType>;

// The vocabulary that the rules for single ops are written in. Every failure names the op and
// its place, and says what was expected and what was found.
class Checker {
 public:
  // With `infers`, expect_results fills in dynamic dimensions.
  Checker(const Module& module, const Op& op, bool infers = false)
      : module_(module), op_(op), infers_(infers) {}

  const Op& op() const { return op_; }
  int64_t ranks() const { return module_.grid.ranks(); }
  int64_t operand_count() const { return std::ssize(op_.operands); }
  const TensorType& operand(int64_t i) const;
  // The type that the op claims for its only result.
  const TensorType& result() const;

  int64_t integer(std::string_view name, int64_t min, int64_t max) const;
  const Dims& list(std::string_view name) const;
  // A list of `length` items, none below `min`.
  const Dims& list(std::string_view name, int64_t length, int64_t min) const;
  // A list of distinct axes of a tensor of that rank.
  const Dims& axes(std::string_view name, int64_t rank) const;
  const Dims& ascending_axes(std::string_view name, int64_t rank) const;

  void expect_axes(std::string_view what, const Dims& axes, int64_t rank) const;
  void expect_equal(std::string_view what, int64_t expected, int64_t found) const;
  void expect_equal(std::string_view what, const Dims& expected, const Dims& found) const;
  void expect_equal(std::string_view what, const Types& expected, const Types& found) const;
  void expect_at_most(std::string_view what, const Dims& limits, const Dims& found) const;
  void expect_operand(int64_t i, const TensorType& type) const;
  void expect_integer_operand(int64_t i) const;
  void expect_results(const Types& types) const;
  void expect_region(size_t i, std::string_view role, const Types& arguments,
                     const Types& results) const;

  // The extent after spreading the elements `dilation` apart and padding. It may be negative.
  int64_t padded_extent(int64_t size, int64_t dilation, int64_t low = 0, int64_t high = 0) const;

  [[noreturn]] void fail(const std::string& message) const;
  [[noreturn]] void fail(std::string_view what, std::string_view expected,
                         std::string_view found) const;

 private:
  const Module& module_;
  const Op& op_;
  bool infers_;
};

// Each checks the op if it is of its family, and says whether it was.
bool check_elementwise(const Checker& check);
bool check_data_movement(const Checker& check);
bool check_contraction(const Checker& check);
bool check_region_op(const Checker& check);
bool check_numerical(const Checker& check);
bool check_external(const Checker& check);
bool check_collective(const Checker& check);

// The part of scatter that mirrors gather: all but the body and the results.
void check_scatter_indexing(const Checker& check, int64_t inputs);
void check_gather(const Checker& check);

// How many places a window takes along each axis, under the op's strides and padding.
Dims window_counts(const Checker& check, const Dims& sizes, const Dims& window,
                   const Dims& base_dilations, const Dims& window_dilations);

}  // namespace reprise::verifier
