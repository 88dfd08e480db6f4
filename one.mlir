module @jit_ragged_dot attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<1x1xbf16>, %arg1: tensor<1x1x1xbf16>, %arg2: tensor<1xi32>) -> (tensor<1x1xbf16> {jax.result_info = "result"}) {
    %0 = "chlo.ragged_dot"(%arg0, %arg1, %arg2) <{precision_config = [#chlo<precision DEFAULT>, #chlo<precision DEFAULT>], ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>}> : (tensor<1x1xbf16>, tensor<1x1x1xbf16>, tensor<1xi32>) -> tensor<1x1xbf16>
    return %0 : tensor<1x1xbf16>
  }
}
