#include "stages/pipeline/tile_ring.h"

namespace reprise::stages {
namespace {

void copy_step(const TileRing& ring, const Expr& step, const Expr& steps,
               const TileRing::Visit& fill) {
  CodeWriter& code = ring.writer.code;
  code.when(expr("{} < {}", step, steps), [&] {
    const Index own = code.index(step, ring.most_steps);
    fill(own, floor_mod(own, ring.slots) * ring.slot_bytes);
  });
  code.call("rp_close_copies()");
}

}  // namespace

void TileRing::start(const Expr& steps, const Visit& fill) const {
  CodeWriter& code = writer.code;
  code.loop(
      ahead, [&](const Index& step) { copy_step(*this, code.value_of(step), steps, fill); },
      Unroll::kNever);
}

void TileRing::take(const Expr& steps, const Visit& fill, const Visit& multiply,
                    const Visit& meanwhile) const {
  CodeWriter& code = writer.code;
  const Expr counter = code.variable("i32", "0");
  const auto turn = [&] {
    const Expr step = code.snapshot("i32", counter);
    const auto copy = [&] { copy_step(*this, expr("{} + {}", step, ahead), steps, fill); };
    code.call(expr("{}<{}>()", by_groups ? "rp_await_phase" : "rp_await_copies", ahead - 1));
    writer.barrier();
    // Whichever of the two runs in the background starts first.
    if (!by_groups) copy();
    const Index own = code.index(step, most_steps);
    const Index slot = floor_mod(own, slots) * slot_bytes;
    multiply(own, slot);
    if (by_groups) copy();
    meanwhile(own, slot);
    if (by_groups) code.call(expr("rp_await_products_but<{}>()", slots - ahead - 1));
    code.assign(counter, expr("{} + 1", step));
  };
  code.loop_while(expr("{} < {}", counter, steps), static_cast<double>(most_steps), turn,
                  Unroll::kNever);
}

}  // namespace reprise::stages
