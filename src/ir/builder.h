#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/module.h"

namespace reprise::inline ir {

class Builder;

// Returns the values that replace an op's results, or nothing to keep the op, changed or not.
using Rule = std::function<std::optional<Values>(Builder&, Op&)>;
using ValueMap = std::unordered_map<const Value*, Value*>;

// Appends ops to a region, working out their types. A view that changes nothing adds no op.
// With a rule, every new op is offered to it first.
class Builder {
 public:
  explicit Builder(Region& region, const Rule* rule = nullptr) : region_(region), rule_(rule) {}

  // Stamped on the ops made from now on.
  void set_location(Location location) { location_ = location; }

  // Or else the op lies outside the region, as in front of its loop.
  bool has_added(const Op& op) const;

  // Takes over an op. It stays alive with the builder even if the rule replaces it.
  Values insert(std::unique_ptr<Op> op);
  Values add(OpKind kind, Values operands, const std::vector<TensorType>& types,
             Attributes attributes = {}, std::vector<Region> regions = {});
  Value* add_one(OpKind kind, Values operands, const TensorType& type, Attributes attributes = {});
  // Copies a region's ops, with these values for its arguments, and returns its results.
  Values splice(const Region& region, const Values& arguments);
  // With the values that `map` has for those that it uses. Its results join them there.
  void copy(const Op& op, ValueMap& map);
  // Computes a value again, from those for which `given` has one. `known` gathers the copies.
  Value* again(Value* value, ValueMap& known, const std::function<Value*(Value*)>& given);
  // The results of `then` if the condition holds.
  Values choose(Value* condition, const Values& otherwise, Region then, Attributes attributes = {});

  Value* constant(const Array& array);
  Value* splat(const Array& scalar, const Dims& dims);
  Value* splat(const TensorType& type, double number);
  Value* iota(const TensorType& type, int64_t axis);

  // An elementwise op whose result has the type of its last operand.
  Value* map(OpKind kind, const Values& operands);
  Value* compare(const char* direction, Value* a, Value* b, bool total_order = false);
  Value* convert(Value* value, DType dtype);
  // To a type of the same width.
  Value* bitcast(Value* value, DType dtype);
  // Starts from 0, in the type of the terms.
  Value* sum(Value* terms, const Dims& axes);
  // The same elements, which fusion stores instead of computing them where they are used.
  Value* held(Value* value);

  // The view of another operand of the same shape. Null if that is.
  Value* same_view(const Op& view, Value* operand);
  Value* reshape(Value* value, const Dims& dims);
  Value* transpose(Value* value, const Dims& permutation);
  Value* broadcast(Value* value, const Dims& dims, const Dims& axes = {});
  Value* reverse(Value* value, const Dims& axes);
  Value* slice(Value* value, const Dims& starts, const Dims& sizes);
  Value* pad(Value* value, Value* fill, const Dims& low, const Dims& high, Dims interior = {});
  Value* concatenate(const Values& pieces, int64_t axis);
  // The slices at these positions along `axis`. The axes of `positions` take that axis's place.
  Value* take(Value* values, Value* positions, int64_t axis = 0);
  // For each row, along axis 0, the slices at its own positions along `axis`. The axes of
  // `positions` after its first take that axis's place.
  Value* take_in_rows(Value* values, int64_t axis, Value* positions);

  Value* dot(Value* lhs, Value* rhs, DType dtype, Attributes attributes);
  // `operands` are the inputs, then the initial values.
  Values reduce(const Values& operands, const Dims& axes, Region reducer, Attributes extra = {});
  // The same by one thread for each result, in row-major order, which no pass changes. The axes
  // stay, with size one.
  Values reduce_in_order(const Values& operands, const Dims& axes, Region reducer);

 private:
  Region& region_;
  const Rule* rule_;
  Location location_;
  std::vector<std::unique_ptr<Op>> replaced_;
};

// A copy that still uses whatever the original captures, unless `renamed` replaces it.
Region clone_region(const Region& region, ValueMap renamed = {});
// (a, b) -> op(a, b) on scalars.
Region combiner_region(OpKind kind, DType dtype);

enum class Reach : uint8_t { kEveryRegion, kTensorRegions, kThisRegion };

// Offers each op to the rule in order, inner ops first, and then the ops that the rule makes.
// Replaced ops go; their operands may be left dead.
void rewrite(Region& region, const Rule& rule, Reach reach = Reach::kTensorRegions);

// Moves each op up in front of its first user.
void restore_order(Region& region);

// Visits the region, and then those of its loops and branches.
void for_each_body(Region& region, const std::function<void(Region&)>& visit);

// Redirects the uses in a region and those nested in it.
void replace_uses(Region& region, const ValueMap& replacements);

}  // namespace reprise::inline ir
