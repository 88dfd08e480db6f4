#include <set>

#include "base/text.h"
#include "ir/collectives.h"
#include "ir/verifier_checker.h"

namespace reprise::verifier {
namespace {

void expect_distinct(const Checker& check, const Dims& ranks, std::string_view where) {
  std::set<int64_t> seen;
  for (const int64_t rank : ranks) {
    if (!seen.insert(rank).second) check.fail(strf("rank {} is twice among the {}", rank, where));
  }
}

void expect_all_ranks(const Checker& check) {
  const Dims& ranks = check.list("groups");
  expect_distinct(check, ranks, "groups");
  check.expect_equal("the number of devices in the groups", check.ranks(), std::ssize(ranks));
}

int64_t group_size(const Checker& check) {
  expect_all_ranks(check);
  const Dims& sizes = check.list("group_sizes");
  if (!all_are(sizes, sizes[0])) check.fail("the groups differ in size");
  return sizes[0];
}

// The reducer may work in a wider type than the operand's.
TensorType reduced_type(const Checker& check) {
  const TensorType scalar{check.result().dtype, {}};
  check.expect_region(0, "the reducer", {scalar, scalar}, {scalar});
  return {scalar.dtype, check.operand(0).dims};
}

TensorType split(const Checker& check, TensorType type, std::string_view axis) {
  int64_t& size = type.dims[check.integer(axis, 0, type.rank() - 1)];
  const int64_t pieces = group_size(check);
  if (size % pieces != 0) {
    check.fail(strf("a dimension of {} does not split among {} devices", size, pieces));
  }
  size /= pieces;
  return type;
}

TensorType joined(const Checker& check, TensorType type, std::string_view axis) {
  int64_t& size = type.dims[check.integer(axis, 0, type.rank() - 1)];
  if (__builtin_mul_overflow(size, group_size(check), &size)) check.fail("the result is too large");
  return type;
}

void check_permute(const Checker& check) {
  Dims sources;
  Dims targets;
  for (const Dims& pair : groups_of(check.op())) {
    check.expect_equal("the size of a pair", 2, std::ssize(pair));
    sources.push_back(pair[0]);
    targets.push_back(pair[1]);
  }
  expect_distinct(check, sources, "sources");
  expect_distinct(check, targets, "targets");
}

void check_tile(const Checker& check, const TensorType& whole, const TensorType& tile) {
  const Sharding sharding = sharding_of(check.op());
  if (tile_type(whole, sharding) == tile) return;
  check.fail(
      strf("{} in [{}] tiles is not {}", whole.str(), join(sharding.tiles, ", "), tile.str()));
}

TensorType result_type(const Checker& check) {
  switch (check.op().kind) {
    case OpKind::kAllGather:
      return joined(check, check.operand(0), "all_gather_dim");
    case OpKind::kAllReduce:
    case OpKind::kCollectiveReduce:
      expect_all_ranks(check);
      return reduced_type(check);
    case OpKind::kAllToAll:
      return joined(check, split(check, check.operand(0), "split_dimension"), "concat_dimension");
    case OpKind::kReduceScatter:
      return split(check, reduced_type(check), "scatter_dimension");
    case OpKind::kCollectiveBroadcast:
      expect_distinct(check, check.list("groups"), "groups");
      if (check.operand_count() > 1) check.expect_operand(1, {DType::kI32, {}});
      return check.operand(0);
    case OpKind::kCollectivePermute:
      check_permute(check);
      return check.operand(0);
    case OpKind::kFromShards:
      check_tile(check, check.result(), check.operand(0));
      return check.result();
    case OpKind::kToShard:
      check_tile(check, check.operand(0), check.result());
      return check.result();
    default:
      return {DType::kU32, {}};
  }
}

}  // namespace

bool check_collective(const Checker& check) {
  if (!has_trait(check.op().kind, kAmongDevices)) return false;
  check.expect_results({result_type(check)});
  return true;
}

}  // namespace reprise::verifier
