#pragma once

#include <functional>
#include <vector>

#include "ir/builder.h"
#include "ir/queries.h"

// A gated unit multiplies one input by two matrices, and a map joins the two products.
namespace reprise::passes {

class GatedUnits {
 public:
  explicit GatedUnits(const Region& region) : users_(users_in(region)) {}

  // Whether a few maps lead from both to one op.
  bool meet(const Value* gate, const Value* values) const;
  const std::vector<const Op*>& users_of(const Value* value) const;

 private:
  Users users_;
};

// Where one matrix holds both, a dot for each takes its place, so that the map can join them.
// `lower` gives the result of such a dot, or null if the two had better stay one.
void split_gated_dots(Region& body, const std::function<Value*(Builder&, Op& dot)>& lower);

}  // namespace reprise::passes
