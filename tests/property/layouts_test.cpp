#include <gtest/gtest.h>

#include "device/devices.h"
#include "formats/programs/stablehlo_text.h"
#include "ir/builder.h"
#include "ir/printer.h"
#include "ir/queries.h"
#include "passes/layout/short_axes.h"
#include "passes/passes.h"
#include "property/steps.h"
#include "reference/interpreter.h"
#include "runtime/executable.h"
#include "support/dice.h"
#include "support/loop_writer.h"
#include "support/programs.h"
#include "support/seeds.h"
#include "support/targets.h"

namespace reprise::property {
namespace {

TestProgram any_program(uint64_t seed) {
  return seed % 4 == 0 ? random_loop_program(seed) : random_program(seed);
}

// Gathers, concatenations and views, all within the lanes of the first axis.
TestProgram moves_within_lanes(uint64_t seed) {
  LoopWriter w(seed);
  const int64_t lanes = w.dice.between(2, 5);
  Tensors pool = {w.integers({lanes, 4}), w.integers({lanes, 1}), w.integers({lanes, 6})};
  for (int step = 0; step < 6; ++step) {
    Tensor all = w.concatenate({pool.back(), w.dice.one_of(pool), w.dice.one_of(pool)}, 1);
    const int64_t length = all.dims()[1];
    if (w.dice.percent(30)) all = w.reverse(all, {w.dice.percent(80) ? 1 : 0});
    if (length % 2 == 0 && w.dice.percent(50))
      all = w.reshape(w.transpose(w.reshape(all, {lanes, 2, length / 2}), {0, 2, 1}), all.dims());
    Dims places(w.dice.between(1, 7));
    for (int64_t& place : places) place = w.dice.between(-1, length);
    pool.push_back(w.op(
        "gather", {all, w.table(places)}, {DType::kI32, {lanes, std::ssize(places)}}, kUnbounded,
        {"dimension_numbers = #stablehlo.gather<offset_dims = [0], collapsed_slice_dims = [1], "
         "start_index_map = [1], index_vector_dim = 1>",
         array_attribute("slice_sizes", {lanes, 1})}));
    if (w.dice.percent(20)) pool.back() = w.map("add", pool.back(), 1);
  }
  return w.finish({pool.back(), pool[5]});
}

// Changes random programs halfway through the pipeline, where the passes of loop kernels get them.
void expect_same_results(const std::function<void(Region&, Dice&)>& change,
                         TestProgram (*write)(uint64_t) = any_program) {
  const std::vector<uint64_t> seeds = chosen_seeds(32);
  size_t compared = 0;
  for (const uint64_t seed : seeds) {
    const TestProgram program = write(seed);
    const Module module = formats::parse_stablehlo(program.text, "random.mlir");
    Module changed{.file = "changed"};
    changed.functions.push_back({changed.entry_name});
    Region& body = changed.functions[0].body;
    const auto keep = [&](const compiler::FinishedPass& pass) {
      if (pass.name == "make_loop_kernels") body = clone_region(*pass.body);
    };
    LargeTarget target;
    compiler::compile(module, target, {.loop_rung = LoopRung::kGraph, .after_pass = keep});
    const Region& entry = module.entry().body;
    // Legalizing has changed a type.
    if (types_of(body.argument_values()) != types_of(entry.argument_values()) ||
        types_of(body.results) != types_of(entry.results)) {
      continue;
    }
    Dice dice(seed);
    change(body, dice);
    const Plan plan = compiler::compile_around_loop_kernels(changed, {}, target, {});
    EXPECT_TRUE(equal_results(Executable(*open_host_device(), plan).run(program.arguments),
                              reference::interpret(module, program.arguments)))
        << "REPRISE_SEED_FIRST=" << seed << " REPRISE_SEED_COUNT=1\n"
        << program.text;
    ++compared;
  }
  EXPECT_GE(compared, seeds.size() / 2);
}

TEST(Layouts, AnyShortAxesMayBeUnrolled) {
  expect_same_results([](Region& body, Dice& dice) {
    passes::ShortAxes axes;
    const int chance = dice.one_of({50, 90, 100});
    for_each_op(body, [&](const Op& op) {
      for (const auto& result : op.results) {
        const Dims& dims = result->type.dims;
        for (const int64_t axis : dice.some_axes(std::ssize(dims), chance)) {
          Dims& chosen = axes[result.get()];
          if (dims[axis] > 1 && product(pick(dims, chosen)) * dims[axis] <= 12)
            chosen.push_back(axis);
        }
      }
    });
    body = passes::unroll_axes(body, axes);
    passes::simplify(body);
    passes::eliminate_dead_code(body);
  });
}

TEST(Layouts, TransposesMayBeLifted) {
  expect_same_results([](Region& body, Dice& /*dice*/) { passes::lift_transposes(body); });
}

TEST(Layouts, MovesWithinLanesMayBeComposed) {
  int composed = 0;
  const auto compose = [&](Region& body, Dice& /*dice*/) {
    const std::string before = print(body);
    passes::compose_moves(body);
    composed += print(body) != before ? 1 : 0;
  };
  expect_same_results(compose, moves_within_lanes);
  EXPECT_GT(composed, 0);
}

}  // namespace
}  // namespace reprise::property
