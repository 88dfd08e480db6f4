#include "passes/patterns/attention/magnitudes.h"

#include <cmath>

namespace reprise::passes {

double most_feature(int64_t features) {
  return std::sqrt(kMostScore / static_cast<double>(features));
}

Value* exceeds(Builder& builder, Value* value, double bound) {
  Value* size = builder.map(OpKind::kAbs, {builder.convert(value, DType::kF32)});
  return builder.map(OpKind::kNot, {builder.compare("LE", size, builder.splat(size->type, bound))});
}

Value* any_of(Builder& builder, const Values& predicates) {
  Values flat;
  for (Value* one : predicates) flat.push_back(builder.reshape(one, {one->type.elements()}));
  return builder.reduce({builder.concatenate(flat, 0), builder.splat({DType::kBool, {}}, 0)}, {0},
                        combiner_region(OpKind::kOr, DType::kBool))[0];
}

}  // namespace reprise::passes
