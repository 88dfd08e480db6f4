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
  const bool is_staggered = !is_late.empty();
  const Expr is_early = is_staggered ? expr("!({})", is_late) : Expr();
  const Expr lead = is_staggered ? expr("{} + ({})", ahead, is_late) : expr("{}", ahead);
  const auto meet = [&] {
    code.call(expr("{}<{}>()", by_groups ? "rp_await_phase" : "rp_await_copies", ahead - 1));
    writer.barrier();
  };
  // The late group meets the other for a step when it has started to multiply the one before.
  const auto meet_late = [&] {
    code.call("rp_await_products_but<1>()");
    meet();
  };
  if (is_staggered) {
    code.when(is_late, [&] {
      meet();
      copy_step(*this, expr("{}", ahead), steps, fill);
    });
  }
  const auto turn = [&] {
    const Expr step = code.snapshot("i32", counter);
    const auto copy = [&] { copy_step(*this, expr("{} + {}", step, lead), steps, fill); };
    code.when(is_early, meet);
    // Whichever of the two runs in the background starts first.
    if (!by_groups) copy();
    const Index own = code.index(step, most_steps);
    const Index slot = floor_mod(own, slots) * slot_bytes;
    multiply(own, slot);
    if (is_staggered) code.when(is_late, meet_late);
    if (by_groups) copy();
    meanwhile(own, slot);
    if (by_groups) code.call(expr("rp_await_products_but<{}>()", slots - ahead - 1));
    code.assign(counter, expr("{} + 1", step));
  };
  code.loop_while(expr("{} < {}", counter, steps), static_cast<double>(most_steps), turn,
                  Unroll::kNever);
  if (is_staggered) code.when(is_early, meet);
}

}  // namespace reprise::stages
