#include "base/text.h"
#include "ir/limits.h"
#include "ir/verifier_checker.h"

namespace reprise::verifier {
namespace {

void check_result_dims(const Checker& check, const Dims& dims) {
  check.expect_results({{check.operand(0).dtype, dims}});
}

void check_broadcast(const Checker& check) {
  const TensorType& operand = check.operand(0);
  const Dims& dims = check.result().dims;
  check.list("broadcast_dimensions", operand.rank(), 0);
  const Dims targets = pick(dims, check.axes("broadcast_dimensions", std::ssize(dims)));
  for (int64_t i = 0; i < operand.rank(); ++i) {
    if (operand.dims[i] != 1 && operand.dims[i] != targets[i]) {
      check.fail(strf("dimension {} of the operand", i), strf("1 or {}", targets[i]),
                 std::to_string(operand.dims[i]));
    }
  }
  check_result_dims(check, dims);
}

void check_concatenate(const Checker& check) {
  TensorType type = check.operand(0);
  const int64_t axis = check.integer("dimension", 0, type.rank() - 1);
  int64_t total = 0;
  for (int64_t i = 0; i < check.operand_count(); ++i) {
    if (check.operand(i).rank() == type.rank()) type.dims[axis] = check.operand(i).dims[axis];
    check.expect_operand(i, type);
    total += type.dims[axis];
    if (total > kMostExtent) check.fail("the result has too many elements");
  }
  type.dims[axis] = total;
  check.expect_results({type});
}

void check_constant(const Checker& check) {
  const TensorType& value = check.op().attributes.array("value").type();
  check.expect_results({{value.dtype, value.rank() == 0 ? check.result().dims : value.dims}});
}

void check_start_indices(const Checker& check, int64_t first, int64_t end) {
  check.expect_equal("the number of start indices", check.operand(0).rank(), end - first);
  for (int64_t i = first; i < end; ++i) {
    check.expect_integer_operand(i);
    check.expect_operand(i, {check.operand(first).dtype, {}});
  }
}

void check_dynamic_slice(const Checker& check) {
  const TensorType& operand = check.operand(0);
  check_start_indices(check, 1, check.operand_count());
  const Dims& sizes = check.list("slice_sizes", operand.rank(), 0);
  check.expect_at_most("slice_sizes", operand.dims, sizes);
  check_result_dims(check, sizes);
}

void check_dynamic_update_slice(const Checker& check) {
  const TensorType& operand = check.operand(0);
  const Dims& update = check.operand(1).dims;
  check.expect_operand(1, {operand.dtype, update});
  check.expect_at_most("the update's shape", operand.dims, update);
  const bool is_guarded = check.op().attributes.has("guarded");
  if (is_guarded) check.expect_operand(check.operand_count() - 1, {DType::kBool, {}});
  check_start_indices(check, 2, check.operand_count() - (is_guarded ? 1 : 0));
  check.expect_results({operand});
}

void check_iota(const Checker& check) {
  check.integer("iota_dimension", 0, check.result().rank() - 1);
  if (check.result().dtype == DType::kBool) check.fail("the elements", "integers or floats", "i1");
}

void check_pad(const Checker& check) {
  const TensorType& operand = check.operand(0);
  check.expect_operand(1, {operand.dtype, {}});
  const Dims& low = check.list("edge_padding_low", operand.rank(), -kMostExtent);
  const Dims& high = check.list("edge_padding_high", operand.rank(), -kMostExtent);
  const Dims& interior = check.list("interior_padding", operand.rank(), 0);
  Dims dims = operand.dims;
  for (int64_t i = 0; i < operand.rank(); ++i) {
    dims[i] = check.padded_extent(dims[i], interior[i] + 1, low[i], high[i]);
    if (dims[i] < 0) {
      check.fail(strf("padded dimension {}", i), "at least 0", std::to_string(dims[i]));
    }
  }
  check_result_dims(check, dims);
}

void check_reshape(const Checker& check) {
  check.expect_equal("the result's number of elements", check.operand(0).elements(),
                     check.result().elements());
  check_result_dims(check, check.result().dims);
}

void check_reverse(const Checker& check) {
  check.axes("dimensions", check.operand(0).rank());
  check.expect_results({check.operand(0)});
}

void check_slice(const Checker& check) {
  const TensorType& operand = check.operand(0);
  const Dims& starts = check.list("start_indices", operand.rank(), 0);
  const Dims& limits = check.list("limit_indices", operand.rank(), 0);
  const Dims& strides = check.list("strides", operand.rank(), 1);
  check.expect_at_most("limit_indices", operand.dims, limits);
  check.expect_at_most("start_indices", limits, starts);
  Dims dims(operand.rank());
  for (size_t i = 0; i < dims.size(); ++i) dims[i] = ceil_div(limits[i] - starts[i], strides[i]);
  check_result_dims(check, dims);
}

void check_top_k(const Checker& check) {
  TensorType type = check.operand(0);
  if (type.rank() == 0) check.fail("the operand", "of rank 1 or more", type.str());
  if (is_complex(type.dtype)) check.fail("the elements", "real", dtype_name(type.dtype));
  type.dims.back() = check.integer("k", 0, type.dims.back());
  check.expect_results({type, {DType::kI32, type.dims}});
}

void check_transpose(const Checker& check) {
  const TensorType& operand = check.operand(0);
  check.list("permutation", operand.rank(), 0);
  check_result_dims(check, pick(operand.dims, check.axes("permutation", operand.rank())));
}

}  // namespace

bool check_data_movement(const Checker& check) {
  // clang-format off
  switch (check.op().kind) {
    case OpKind::kBroadcastInDim: check_broadcast(check); break;
    case OpKind::kConcatenate: check_concatenate(check); break;
    case OpKind::kConstant: check_constant(check); break;
    case OpKind::kDynamicSlice: check_dynamic_slice(check); break;
    case OpKind::kDynamicUpdateSlice: check_dynamic_update_slice(check); break;
    case OpKind::kGather: check_gather(check); break;
    case OpKind::kIota: check_iota(check); break;
    case OpKind::kOptimizationBarrier: check.expect_results(types_of(check.op().operands)); break;
    case OpKind::kPad: check_pad(check); break;
    case OpKind::kReshape: check_reshape(check); break;
    case OpKind::kReverse: check_reverse(check); break;
    case OpKind::kSlice: check_slice(check); break;
    case OpKind::kTopK: check_top_k(check); break;
    case OpKind::kTranspose: check_transpose(check); break;
    default: return false;
  }
  // clang-format on
  return true;
}

}  // namespace reprise::verifier
