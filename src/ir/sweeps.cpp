#include "ir/sweeps.h"

namespace reprise {
namespace {

constexpr int64_t kNoCombiner = -1;

}  // namespace

Attributes to_attributes(const Sweeps& sweeps) {
  Dims combiners;
  Dims strides;
  for (const Sweeps::Result& result : sweeps.results) {
    combiners.push_back(result.combiner ? static_cast<int64_t>(*result.combiner) : kNoCombiner);
    strides = concat(strides, result.strides);
  }
  Dims origins;
  for (const auto& [kind, index] : sweeps.origins) {
    origins = concat(origins, {static_cast<int64_t>(kind), static_cast<int64_t>(index)});
  }
  return {{"sizes", Dims{sweeps.batch, sweeps.rows, sweeps.columns}},
          {"row_dims", sweeps.row_dims},
          {"combiners", combiners},
          {"strides", strides},
          {"origins", origins}};
}

Sweeps sweeps_of(const Op& op) {
  const Dims& sizes = op.attributes.dims("sizes");
  Sweeps sweeps{sizes[0], sizes[1], sizes[2], op.attributes.dims("row_dims")};
  auto strides = op.attributes.dims("strides").begin();
  for (const int64_t combiner : op.attributes.dims("combiners")) {
    Sweeps::Result& result = sweeps.results.emplace_back();
    if (combiner != kNoCombiner) result.combiner = static_cast<OpKind>(combiner);
    result.strides = {strides, strides + std::ssize(sweeps.row_dims)};
    strides += std::ssize(sweeps.row_dims);
  }
  const Dims& origins = op.attributes.dims("origins");
  for (size_t i = 0; i < origins.size(); i += 2) {
    sweeps.origins.push_back(
        {static_cast<Sweeps::Origin::Kind>(origins[i]), static_cast<size_t>(origins[i + 1])});
  }
  return sweeps;
}

}  // namespace reprise
