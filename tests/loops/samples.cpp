#include "loops/samples.h"

namespace reprise {

TestProgram ensemble(const Dims& lanes, int64_t turns) {
  LoopWriter w;
  return w.finish(w.repeat(turns, {w.integers(concat({2}, lanes))}, [&](auto&, const Tensors& now) {
    const Tensor place = w.rows(now[0], 0, 0, 1);
    const Tensor speed = w.rows(now[0], 0, 1, 1);
    const Tensor pull = w.map("subtract", {w.map("multiply", {place, speed}), place});
    return Tensors{w.map("add", {now[0], w.concatenate({speed, pull}, 0)})};
  }));
}

TestProgram collatz_steps(int64_t lanes) {
  LoopWriter w;
  const TensorType type{DType::kI32, {lanes}};
  return w.finish(w.loop_while_any(
      [&](const Tensors& now) { return w.compare("GT", now[0], w.splat(type, 1)); },
      {w.whole_numbers(type, 0, 26), w.zeros({lanes})},
      [&](const Tensors& now) {
        const Tensor is_odd = w.compare("EQ", w.map("and", now[0], 1), w.splat(type, 1));
        return Tensors{w.map("select", {is_odd, w.map("add", w.map("multiply", now[0], 3), 1),
                                        w.map("divide", now[0], 2)}),
                       w.map("add", now[1], 1)};
      }));
}

TestProgram recurrent_network(int64_t batch, int64_t width, int64_t turns) {
  LoopWriter w;
  const Tensor inputs = w.integers({turns, batch, width});
  const Tensor weights = w.integers({2 * width, 4 * width});
  return w.finish(w.repeat(
      turns, {w.zeros({batch, width}), w.zeros(inputs.dims())},
      [&](const Tensor& i, const Tensors& now) {
        const Tensor gates = w.dot(w.concatenate({w.entry(inputs, i), now[0]}, 1), 1, weights, 0);
        Tensor state = now[0];
        for (int64_t gate = 0; gate < 4; ++gate) {
          state =
              w.map(gate % 2 == 0 ? "add" : "xor", {state, w.rows(gates, 1, gate * width, width)});
        }
        return Tensors{state, w.with_entry(now[1], i, state)};
      }));
}

TestProgram gradient_of_recurrence(int64_t batch, int64_t width, int64_t turns) {
  LoopWriter w;
  const Tensor states = w.integers({turns, batch, width});
  const Tensor weights = w.integers({width, width});
  return w.finish(w.repeat(
      turns, {w.integers({batch, width}), w.zeros({width, width}), w.zeros({width})},
      [&](const Tensor& i, const Tensors& now) {
        const Tensor state = w.entry(states, i);
        const Tensor slope = w.map("multiply", {now[0], state});
        const Tensor of_bias = w.sum(w.reshape(w.sum(slope, {0}), {1, width}), {0});
        return Tensors{w.dot(slope, 1, weights, 1),
                       w.map("add", {now[1], w.transpose(w.dot(slope, 0, state, 0), {1, 0})}),
                       w.map("add", {now[2], of_bias})};
      },
      true));
}

TestProgram alternating_reductions(int64_t rows, int64_t columns, int64_t turns) {
  LoopWriter w;
  const Dims dims = {rows, columns};
  const Tensor x = w.integers({rows, 3});
  const Tensor y = w.integers({columns, 3});
  const Tensor costs = w.dot(x, 1, y, 1);
  const auto slack = [&](const Tensor& f, const Tensor& g, const Tensor& of) {
    return w.map("xor", {w.map("add", {w.broadcast(f, dims, {0}), w.broadcast(g, dims, {1})}), of});
  };
  const auto turn = [&](const Tensor& i, const Tensors& now) {
    const Tensor g = w.sum(slack(now[0], now[1], costs), {0});
    const Tensor f = w.sum(slack(now[0], g, costs), {1});
    const auto measure = [&] {
      const Tensor errors = w.sum(slack(f, g, w.dot(x, 1, y, 1)), {0});
      return Tensors{w.sum(w.map("and", errors, 1023), {0})};
    };
    return Tensors{f, g,
                   w.choose(w.map("and", i, 1), {[&] { return Tensors{now[2]}; }, measure})[0]};
  };
  return w.finish(w.repeat(turns, {w.integers({rows}), w.integers({columns}), w.zeros({})}, turn));
}

namespace {

Tensor neighbours(LoopWriter& w, const Tensor& x) {
  return w.map("add", {w.map("add", {w.shift(x, 0, 1), w.shift(x, 0, -1)}),
                       w.map("add", {w.shift(x, 1, 1), w.shift(x, 1, -1)})});
}

}  // namespace

TestProgram stencil(int64_t side, int64_t turns) {
  LoopWriter w;
  const Tensor source = w.integers({side, side});
  return w.finish(w.repeat(turns, {w.integers({side, side})}, [&](auto&, const Tensors& now) {
    return Tensors{w.map("subtract", {w.map("add", {neighbours(w, now[0]), source}), now[0]})};
  }));
}

TestProgram periodic_stencil(int64_t side, int64_t turns) {
  LoopWriter w;
  const Tensor source = w.integers({side, side});
  return w.finish(w.repeat(turns, {w.integers({side, side})}, [&](auto&, const Tensors& now) {
    Tensor sum = w.map("add", {w.iota(source.type, 0), w.roll(source, 0, 1)});
    for (const int64_t axis : {0, 1})
      sum = w.map("xor", {sum, w.map("add", {w.roll(now[0], axis, 1), w.roll(now[0], axis, -1)})});
    return Tensors{sum};
  }));
}

TestProgram relaxation_until_settled(int64_t side) {
  LoopWriter w;
  return w.finish(
      w.loop_while([&](const Tensors& now) { return w.compare("GT", now[1], w.zeros({})); },
                   {w.whole_numbers({DType::kI32, {side, side}}, 0, 50), w.scalar(DType::kI32, 1)},
                   [&](const Tensors& now) {
                     const Tensor next = w.map("divide", neighbours(w, now[0]), 5);
                     return Tensors{next, w.sum(next, {0, 1})};
                   }));
}

TestProgram resampling(int64_t particles, int64_t turns) {
  LoopWriter w;
  return w.finish(w.repeat(
      turns, {w.integers({particles}), w.zeros({turns})}, [&](const Tensor& i, const Tensors& now) {
        const Tensor weights = w.map("and", now[0], 7);
        const Tensor marks = w.scan("add", weights, w.zeros({}), 0);
        const Tensor parents = w.reshape(w.map("remainder", marks, particles), {particles, 1});
        return Tensors{w.map("add", {w.gather(now[0], parents), w.iota(marks.type, 0)}),
                       w.scatter_entry(now[1], i, w.sum(weights, {0}))};
      }));
}

TestProgram shuffling(int64_t rows, int64_t length) {
  LoopWriter w;
  const Tensor start = w.whole_numbers({DType::kI32, {rows, length}}, -500, 500);
  return w.finish(w.repeat(3, {start}, [&](auto&, const Tensors& now) {
    const Tensor keys = w.convert(w.map("and", w.map("multiply", now[0], 37), 63), DType::kBF16);
    return Tensors{w.map("add", {w.sort({keys, now[0]}, 1)[1], w.iota(start.type, 1)})};
  }));
}

TestProgram endless_unless_zero(int64_t lanes, bool coupled) {
  LoopWriter w;
  const Tensor endless = w.whole_numbers({DType::kI32, {}}, 1, 1);
  return w.finish(w.loop_while(
      [&](const Tensors& now) {
        return w.map("or", {w.compare("NE", endless, w.zeros({})),
                            w.compare("LT", now[0], w.scalar(DType::kI32, 3))});
      },
      {w.zeros({}), w.integers({lanes})},
      [&](const Tensors& now) {
        const Tensor push = coupled ? w.shift(now[1], 0, 1) : w.map("multiply", now[1], 3);
        return Tensors{w.map("add", now[0], 1), w.map("add", {now[1], push})};
      }));
}

}  // namespace reprise
