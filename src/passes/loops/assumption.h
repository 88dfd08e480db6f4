#pragma once

#include <unordered_map>

#include "ir/module.h"

namespace reprise::passes {

// What values come to if some flags are false in every element.
class Assumption {
 public:
  explicit Assumption(const Value* false_flags) { known_[false_flags] = nullptr; }

  bool is_false(const Value* value) { return resolve(value) == nullptr; }
  bool are_equal(const Value* a, const Value* b) { return resolve(a) == resolve(b); }

 private:
  // An earlier value that is equal, or the value itself. Null stands for flags that are all false.
  const Value* resolve(const Value* value);
  const Value* resolve_result(const Op& op, const Value* value);
  void resolve_carries(const Op& loop);
  // Whether an update or a scatter writes only what is there already.
  bool writes_back(const Op& op);

  std::unordered_map<const Value*, const Value*> known_;
};

}  // namespace reprise::passes
