// Stages that are kernels elsewhere, as steps of a loop kernel.
#include <gmock/gmock.h>

#include "device/nvrtc.h"
#include "formats/programs/stablehlo_text.h"
#include "loops/samples.h"
#include "reference/interpreter.h"
#include "runtime/executable.h"
#include "support/device_test.h"
#include "support/programs.h"
#include "support/rungs.h"

namespace reprise {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::StartsWith;

class StagesInLoops : public DeviceTest {
 protected:
  // Returns the source of the loop's kernel, which gives the interpreter's results.
  std::string check(const TestProgram& program) {
    HopperTarget target;
    if (!on_host()) target.card = device().machine();
    const Module module = formats::parse_stablehlo(program.text, "loop.mlir");
    const Plan plan = compiler::compile(
        module, target, {.loop_rung = LoopRung::kBlock, .contractions = Contractions::kGenerated});
    EXPECT_THAT(loop_notes(plan), Contains(StartsWith(note_of(LoopRung::kBlock))));
    EXPECT_TRUE(equal_results(Executable(device(), plan).run(program.arguments),
                              reference::interpret(module, program.arguments)));
    std::string source;
    for (const Kernel& kernel : plan.kernels) {
      if (kernel.name.starts_with("loop_")) source += kernel.source;
    }
    if (on_host() && nvrtc_available()) {
      EXPECT_FALSE(compile_to_cubin(plan.prelude + source, 90).empty());
    }
    return source;
  }

  // Small whole numbers, so that every sum is exact in any order and type.
  static TestProgram layers(DType dtype, int64_t batch, int64_t width, int64_t hidden, bool sorts) {
    LoopWriter w;
    const Tensor first = w.whole_numbers({dtype, {width, hidden}}, -1, 1);
    const Tensor second = w.whole_numbers({dtype, {width, hidden}}, -1, 1);
    const Tensor start = w.whole_numbers({dtype, {batch, width}}, -2, 2);
    return w.finish(w.repeat(3, {start}, [&](auto&, const Tensors& now) {
      const Tensor inner = w.map("remainder", w.dot(now[0], 1, first, 0), 3);
      const Tensor next = w.map("remainder", w.dot(inner, 1, second, 1), 3);
      return sorts ? w.sort({next}, 1) : Tensors{next};
    }));
  }
};
REPRISE_ON_EVERY_DEVICE(StagesInLoops);

TEST_P(StagesInLoops, ProductsOnTensorCores) {
  for (const TestProgram& program :
       {layers(DType::kBF16, 32, 64, 96, false), layers(DType::kF16, 19, 40, 24, false),
        layers(DType::kF32, 48, 32, 72, false)}) {
    EXPECT_THAT(check(program), HasSubstr("rp_multiply<"));
  }
}

TEST_P(StagesInLoops, AProductAndASort) {
  EXPECT_THAT(check(layers(DType::kBF16, 16, 48, 32, true)), HasSubstr("rp_multiply<"));
}

// Its passes insist on blocks of their own size.
TEST_P(StagesInLoops, AMergeSort) { check(shuffling(1, 4500)); }

}  // namespace
}  // namespace reprise
