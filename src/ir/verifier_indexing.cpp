#include "base/text.h"
#include "ir/indexing.h"
#include "ir/verifier_checker.h"

namespace reprise::verifier {
namespace {

// How the tensor of windows (a gather's result, a scatter's updates) is laid out.
struct Indexing {
  // The axes that run along a window, and the axes of the operand that they stand for.
  Dims window_axes;
  Dims operand_axes;
  // The other axes, which pick a window, and their sizes.
  Dims batch_axes;
  Dims batch_dims;

  int64_t rank() const { return std::ssize(window_axes) + std::ssize(batch_axes); }
};

Indexing check_indexing(const Checker& check, const IndexingNames& names, int64_t indices_at) {
  const TensorType& operand = check.operand(0);
  const TensorType& indices = check.operand(indices_at);
  check.expect_integer_operand(indices_at);
  const int64_t vector_axis = check.integer("index_vector_dim", 0, indices.rank());

  const Dims& batching = check.ascending_axes(names.operand_batching, operand.rank());
  const Dims& index_map = check.axes(names.index_map, operand.rank());
  const Dims absent = concat(check.ascending_axes(names.dropped_axes, operand.rank()), batching);
  check.expect_axes(strf("{} and {}", names.dropped_axes, names.operand_batching), absent,
                    operand.rank());
  check.expect_axes(strf("{} and {}", names.index_map, names.operand_batching),
                    concat(index_map, batching), operand.rank());
  check.list(names.index_map, vector_axis < indices.rank() ? indices.dims[vector_axis] : 1, 0);

  const Dims& indices_batching = check.axes(names.indices_batching, indices.rank());
  check.expect_axes(strf("{} and index_vector_dim", names.indices_batching),
                    concat(indices_batching, {vector_axis}), indices.rank() + 1);
  check.expect_equal("the sizes of the indices' batching dimensions", pick(operand.dims, batching),
                     pick(indices.dims, indices_batching));

  Indexing indexing;
  indexing.operand_axes = other_axes(operand.rank(), absent);
  indexing.batch_dims = pick(indices.dims, other_axes(indices.rank(), {vector_axis}));
  const int64_t rank = std::ssize(indexing.operand_axes) + std::ssize(indexing.batch_dims);
  check.list(names.window_axes, std::ssize(indexing.operand_axes), 0);
  indexing.window_axes = check.ascending_axes(names.window_axes, rank);
  indexing.batch_axes = other_axes(rank, indexing.window_axes);
  return indexing;
}

}  // namespace

void check_gather(const Checker& check) {
  const TensorType& operand = check.operand(0);
  const Indexing indexing = check_indexing(check, kGatherNames, 1);
  const Dims& sizes = check.list("slice_sizes", operand.rank(), 0);
  check.expect_at_most("slice_sizes", operand.dims, sizes);
  const Dims dims = pick(concat(indexing.batch_dims, pick(sizes, indexing.operand_axes)),
                         inverse_permutation(concat(indexing.batch_axes, indexing.window_axes)));
  check.expect_results({{operand.dtype, dims}});
  for (const int64_t axis : other_axes(operand.rank(), indexing.operand_axes)) {
    // The specification also allows 0, but an empty slice cannot fill a result that has elements.
    if (sizes[axis] == 0 && check.result().elements() == 0) continue;
    check.expect_equal(strf("the slice size of collapsed dimension {}", axis), 1, sizes[axis]);
  }
}

void check_scatter_indexing(const Checker& check, int64_t inputs) {
  const Dims& dims = check.operand(0).dims;
  const Dims& updates = check.operand(inputs + 1).dims;
  for (int64_t i = 0; i < inputs; ++i) {
    check.expect_operand(i, {check.operand(i).dtype, dims});
    check.expect_operand(inputs + 1 + i, {check.operand(i).dtype, updates});
  }
  const Indexing indexing = check_indexing(check, kScatterNames, inputs);
  check.expect_equal("the rank of the updates", indexing.rank(), std::ssize(updates));
  check.expect_equal("the updates' scatter dimensions", indexing.batch_dims,
                     pick(updates, indexing.batch_axes));
  check.expect_at_most("the update window", pick(dims, indexing.operand_axes),
                       pick(updates, indexing.window_axes));
}

}  // namespace reprise::verifier
