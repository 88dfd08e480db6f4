// Each collective on host devices, and through NCCL on as many GPUs as there are. The programs are
// built as IR, since a reader drops a collective among one device.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "collectives/ranks.h"
#include "device/devices.h"
#include "ir/builder.h"
#include "ir/collectives.h"
#include "plan/walk.h"

namespace reprise {
namespace {

using Numbers = std::vector<double>;

// Of each rank's operand, there is a piece of this length for each rank.
constexpr int64_t kPiece = 5;

Numbers numbers_of(const Array& array) {
  Numbers numbers(array.elements());
  for (int64_t i = 0; i < array.elements(); ++i) numbers[i] = array.number(i);
  return numbers;
}

class Transports : public ::testing::TestWithParam<std::string> {
 protected:
  struct Collective {
    OpKind kind;
    Groups groups;
    int64_t result_elements;
    // Element i of a rank's result.
    std::function<double(int64_t rank, int64_t i)> expected;
    DType dtype = DType::kF32;
    OpKind reducer = OpKind::kAdd;
  };

  void SetUp() override {
    if (on_gpus() && describe_cuda_devices().empty()) GTEST_SKIP() << "needs a GPU";
    ranks_ = std::make_unique<Ranks>(on_gpus() ? Ranks::of_all_gpus()
                                               : Ranks::of_host(GetParam().back() - '0'));
  }

  static bool on_gpus() { return GetParam() == "cuda"; }
  int64_t count() const { return ranks_->size(); }
  int64_t length() const { return count() * kPiece; }
  // The order of a group counts, so it is not that of the ranks.
  Dims backwards() const {
    Dims ranks = iota_dims(count());
    std::ranges::reverse(ranks);
    return ranks;
  }

  // Small, so that sums are exact in every type.
  double operand(int64_t rank, int64_t i) const {
    return static_cast<double>((3 * rank + i + turn_) % 11);
  }
  double sum(const Dims& group, int64_t i) const {
    double total = 0;
    for (const int64_t rank : group) total += operand(rank, i);
    return total;
  }

  Module module_with(const std::function<Values(Builder&, Value*)>& make,
                     DType dtype = DType::kF32) const {
    Module module{.grid = {count(), 1}};
    Region& body = module.functions.emplace_back(Function{"main"}).body;
    Builder builder(body);
    body.results = make(builder, body.add_argument({dtype, {length()}}));
    return module;
  }

  static Value* add(Builder& builder, const Collective& op, Value* value) {
    std::vector<Region> regions;
    if (op.kind == OpKind::kAllReduce || op.kind == OpKind::kReduceScatter)
      regions.push_back(combiner_region(op.reducer, op.dtype));
    Attributes axes;
    for (const char* name :
         {"all_gather_dim", "scatter_dimension", "split_dimension", "concat_dimension"}) {
      axes.set(name, int64_t{0});
    }
    return builder.add(op.kind, {value}, {{op.dtype, {op.result_elements}}},
                       with_groups(op.groups, axes), std::move(regions))[0];
  }

  std::vector<Arrays> operands(DType dtype = DType::kF32) const {
    std::vector<Arrays> all(count());
    for (int64_t rank = 0; rank < count(); ++rank) {
      Array& array = all[rank].emplace_back(TensorType{dtype, {length()}});
      for (int64_t i = 0; i < length(); ++i) array.set_number(i, operand(rank, i));
    }
    return all;
  }

  // Once from the argument straight to a result, and once between two kernels.
  void expect_right(const Collective& op) {
    const Module module = module_with(
        [&](Builder& builder, Value* x) {
          Value* between = add(builder, op, builder.map(OpKind::kAbs, {x}));
          return Values{add(builder, op, x), builder.map(OpKind::kNegate, {between})};
        },
        op.dtype);
    for (const Mode mode : {Mode::kAuto, Mode::kStreams}) {
      std::vector<Executable> executables = ranks_->load(module, {.mode = mode});
      ASSERT_TRUE(has_collectives(executables[0].plan()));
      const int64_t launched = graph_counts(ranks_->device(0)).launched;
      for (turn_ = 0; turn_ < kTurns; ++turn_)
        expect_results(op, ranks_->run(executables, operands(op.dtype)));
      EXPECT_EQ(graph_counts(ranks_->device(0)).launched - launched,
                on_gpus() && mode == Mode::kAuto ? kTurns : 0);
    }
  }

  void expect_results(const Collective& op, const std::vector<Arrays>& results) const {
    for (int64_t rank = 0; rank < count(); ++rank) {
      Numbers expected(op.result_elements);
      for (int64_t i = 0; i < op.result_elements; ++i) expected[i] = op.expected(rank, i);
      EXPECT_EQ(numbers_of(results[rank][0]), expected) << "rank " << rank;
      for (double& number : expected) number = -number;
      EXPECT_EQ(numbers_of(results[rank][1]), expected) << "rank " << rank;
    }
  }

  Collective all_reduce(DType dtype = DType::kF32) const {
    return {OpKind::kAllReduce,
            {backwards()},
            length(),
            [this](int64_t /*rank*/, int64_t i) { return sum(backwards(), i); },
            dtype};
  }

  static constexpr int64_t kTurns = 3;

  std::unique_ptr<Ranks> ranks_;
  int64_t turn_ = 0;
};

INSTANTIATE_TEST_SUITE_P(Devices, Transports, ::testing::Values("host1", "host3", "cuda"),
                         [](const auto& test) { return test.param; });

TEST_P(Transports, AllReduce) {
  for (const DType dtype : {DType::kF32, DType::kF64, DType::kF16, DType::kBF16, DType::kI8,
                            DType::kI16, DType::kI32, DType::kI64}) {
    SCOPED_TRACE(dtype_name(dtype));
    expect_right(all_reduce(dtype));
  }
}

TEST_P(Transports, AllReduceInGroupsOfUnequalSize) {
  // On one GPU the second group is empty, which still makes NCCL split its communicator.
  const Groups groups = {{0}, other_axes(count(), {0})};
  expect_right({OpKind::kAllReduce, groups, length(),
                [&](int64_t rank, int64_t i) { return sum(groups[rank == 0 ? 0 : 1], i); }});
}

TEST_P(Transports, AllGather) {
  expect_right(
      {OpKind::kAllGather, {backwards()}, count() * length(), [&](int64_t /*rank*/, int64_t i) {
         return operand(backwards()[i / length()], i % length());
       }});
}

TEST_P(Transports, ReduceScatter) {
  expect_right({OpKind::kReduceScatter, {backwards()}, kPiece, [&](int64_t rank, int64_t i) {
                  return sum(backwards(), backwards()[rank] * kPiece + i);
                }});
}

TEST_P(Transports, AllToAll) {
  expect_right({OpKind::kAllToAll, {backwards()}, length(), [&](int64_t rank, int64_t i) {
                  return operand(backwards()[i / kPiece], backwards()[rank] * kPiece + i % kPiece);
                }});
}

TEST_P(Transports, Broadcast) {
  // Rank 1 is left out.
  Dims group = backwards();
  std::erase(group, 1);
  expect_right({OpKind::kCollectiveBroadcast, {group}, length(), [&](int64_t rank, int64_t i) {
                  return rank == 1 ? 0 : operand(group[0], i);
                }});
}

TEST_P(Transports, Permute) {
  // A ring, in which nobody sends to rank 1.
  const auto source_of = [&](int64_t rank) { return (rank + 1) % count(); };
  Groups pairs;
  for (const int64_t rank : other_axes(count(), {1})) pairs.push_back({source_of(rank), rank});
  expect_right({OpKind::kCollectivePermute, pairs, length(), [&](int64_t rank, int64_t i) {
                  return rank == 1 ? 0 : operand(source_of(rank), i);
                }});
}

TEST_P(Transports, EachKnowsItsRank) {
  std::vector<Executable> executables =
      ranks_->load(module_with([](Builder& builder, Value* /*x*/) {
        return Values{builder.add_one(OpKind::kReplicaId, {}, {DType::kU32, {}})};
      }));
  const std::vector<Arrays> results = ranks_->run(executables, operands());
  for (int64_t rank = 0; rank < count(); ++rank) EXPECT_EQ(results[rank][0].integer(0), rank);
}

TEST_P(Transports, AMaximumKeepsANaN) {
  Collective op = all_reduce();
  op.reducer = OpKind::kMaximum;
  std::vector<Executable> executables = ranks_->load(
      module_with([&](Builder& builder, Value* x) { return Values{add(builder, op, x)}; }));
  std::vector<Arrays> arguments = operands();
  arguments[count() / 2][0].set_number(1, std::nan(""));
  double largest = 0;
  for (const int64_t rank : backwards()) largest = std::max(largest, operand(rank, 0));
  for (const Arrays& results : ranks_->run(executables, arguments)) {
    EXPECT_EQ(results[0].number(0), largest);
    EXPECT_TRUE(std::isnan(results[0].number(1)));
  }
}

TEST_P(Transports, BuffersMayMoveOnOneRankAlone) {
  const Collective op = all_reduce();
  std::vector<Executable> executables = ranks_->load(module_with([&](Builder& builder, Value* x) {
    Value* reduced = add(builder, op, builder.map(OpKind::kAbs, {x}));
    return Values{reduced, builder.map(OpKind::kNegate, {reduced})};
  }));
  // More than there are graphs in the cache. They keep their memory, so the next gets other.
  std::vector<BoundCall> earlier;
  for (turn_ = 0; turn_ < 24; ++turn_) {
    std::vector<Arrays> results(count());
    ranks_->on_each([&](int rank) {
      BoundCall call = executables[rank].bind(operands()[rank]);
      call.launch();
      results[rank] = call.results();
      if (rank == 0) earlier.push_back(executables[0].bind(operands()[0]));
    });
    expect_results(op, results);
  }
  EXPECT_EQ(executables[0].counters().fallbacks, 0);
}

TEST_P(Transports, InALoop) {
  const Collective op = all_reduce();
  // The second is too long to be unrolled into a graph.
  for (const int64_t trips : {3, 5000}) {
    std::vector<Executable> executables = ranks_->load(module_with([&](Builder& builder, Value* x) {
      const TensorType counter{DType::kI32, {}};
      std::vector<Region> regions(2);
      for (Region& region : regions) {
        region.add_argument(counter);
        region.add_argument(x->type);
      }
      Builder test(regions[0]);
      regions[0].results = {test.compare("LT", regions[0].arguments[0].get(),
                                         test.splat(counter, static_cast<double>(trips)))};
      Builder turn(regions[1]);
      regions[1].results = {
          turn.map(OpKind::kAdd, {regions[1].arguments[0].get(), turn.splat(counter, 1)}),
          turn.map(OpKind::kAdd, {regions[1].arguments[1].get(), add(turn, op, x)})};
      return Values{builder.add(OpKind::kWhile, {builder.splat(counter, 0), x}, {counter, x->type},
                                {}, std::move(regions))[1]};
    }));
    ASSERT_EQ(needs_streams(executables[0].plan()), trips > 3);
    if (trips > 3) continue;
    const int64_t launched = graph_counts(ranks_->device(0)).launched;
    for (turn_ = 0; turn_ < kTurns; ++turn_) {
      const std::vector<Arrays> results = ranks_->run(executables, operands());
      for (int64_t rank = 0; rank < count(); ++rank) {
        for (int64_t i = 0; i < length(); ++i)
          EXPECT_EQ(results[rank][0].number(i), operand(rank, i) + trips * sum(backwards(), i));
      }
    }
    EXPECT_EQ(graph_counts(ranks_->device(0)).launched - launched, on_gpus() ? kTurns : 0);
  }
}

TEST_P(Transports, APeerThatNeverJoinsIsAnError) {
  Device& device = ranks_->device(0);
  EXPECT_THAT(
      [&] {
        device.join_communicator({device.new_communicator_id(), 0, 2, 0.5});
      },
      ::testing::ThrowsMessage<RunError>(::testing::HasSubstr("did not join within 0.5 s")));
}

}  // namespace
}  // namespace reprise
