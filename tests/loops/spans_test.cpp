#include <gmock/gmock.h>

#include "formats/programs/stablehlo_text.h"
#include "support/device_test.h"
#include "support/loop_writer.h"
#include "support/programs.h"
#include "support/rungs.h"

namespace reprise {
namespace {

constexpr int64_t kTurns = 128;

class Spans : public DeviceTest {
 protected:
  // Each turn multiplies the entry `shift` after its counter. All products together take just
  // more than the device keeps in its cache.
  bool is_split(int64_t entries, int64_t shift, bool backwards) {
    const int64_t rows = device().costs().cached_bytes() / (kTurns * 1024 * 4) + 1;
    LoopWriter w;
    const Tensor inputs = w.integers({entries, rows, 1});
    const Tensor weights = w.integers({1, 1024});
    const auto turn = [&](const Tensor& i, const Tensors& now) {
      const Tensor product = w.dot(w.entry(inputs, w.map("add", i, shift)), 1, weights, 0);
      const Tensor state = w.map("add", {w.map("multiply", now[0], 3), w.rows(product, 1, 7, 8)});
      return Tensors{state, w.with_entry(now[1], i, state)};
    };
    const TestProgram program = w.finish(
        w.repeat(kTurns, {w.zeros({rows, 8}), w.zeros({kTurns, rows, 8})}, turn, backwards));
    const Module module = formats::parse_stablehlo(program.text, "spans.mlir");
    EXPECT_TRUE(equals_reference(module, program.arguments, device()));
    return loop_notes(compiler::compile(module, device())).at(0).starts_with("spans");
  }
};

TEST_P(Spans, HoldTheProductsOfALongLoopInTurn) {
  EXPECT_TRUE(is_split(kTurns + 5, 3, false));
  EXPECT_TRUE(is_split(kTurns, 0, true));
}

TEST_P(Spans, AreNotMadeWhereAPositionIsClamped) { EXPECT_FALSE(is_split(kTurns, 3, false)); }

REPRISE_ON_EVERY_DEVICE(Spans);

}  // namespace
}  // namespace reprise
