#include "compiler/loops/rung_trial.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.h"
#include "compiler/loops/estimates.h"
#include "index/op_maps.h"
#include "ir/printer.h"
#include "ir/queries.h"
#include "ir/views.h"

namespace reprise::compiler {
namespace {

// A trial this long hides its launch. One that would be longer than the second is not worth it.
constexpr double kTrialUs = 500;
constexpr double kLongestTrialUs = 50'000;
// Up to here a loop takes all its turns, so that the kernel is built only once.
constexpr double kWholeLoopUs = 5'000;
// The turns must outlast the copies of their first state by this much.
constexpr double kTurnsOverCopies = 8;

// The loop as a program of its own, with its constants and views.
Region alone(const Op& loop, const std::vector<bool>& wanted) {
  Region body;
  Builder builder(body);
  ValueMap known;
  const auto as_argument = [&](Value* value) -> Value* {
    const Op* op = value->op;
    const bool comes_along = op != nullptr && (is_view(op->kind) || op->kind == OpKind::kIota ||
                                               op->kind == OpKind::kConstant);
    return comes_along ? nullptr : body.add_argument(value->type);
  };
  for (Value* used : values_used_by(loop)) builder.again(used, known, as_argument);
  builder.copy(loop, known);
  for (const auto& result : loop.results) {
    if (wanted[result->index]) body.results.push_back(known.at(result.get()));
  }
  return body;
}

// On random data, a loop might end at once or never. So each takes the turns that estimates assume.
void fix_turns(kernel::Tasks& tasks, double unknown_turns) {
  for (kernel::Task& task : tasks) {
    if (task.kind == kernel::Task::Kind::kLeaveUnless)
      task.trip_count = static_cast<int64_t>(unknown_turns);
    for (kernel::Tasks& body : task.bodies) fix_turns(body, kUnknownInnerTurns);
  }
}

// The test stays, since a turn of the graph must wait for it.
Values with_fixed_turns(Builder& builder, Op& loop, double turns) {
  const TensorType count{DType::kI32, {}};
  Region& turn = loop.regions[0];
  Builder inside(turn);
  Value* taken = inside.map(OpKind::kAdd, {turn.add_argument(count), inside.splat(count, 1)});
  Value* never = inside.compare("LT", taken, inside.splat(count, 0));
  turn.results[0] =
      inside.map(OpKind::kOr, {inside.compare("LT", taken, inside.splat(count, turns)),
                               inside.map(OpKind::kAnd, {turn.results[0], never})});
  turn.results.push_back(taken);
  Values operands = loop.operands;
  operands[0] = builder.splat(operands[0]->type, 1);
  operands.push_back(builder.splat(count, 0));
  loop.attributes.set("has_fixed_turns", int64_t{1});
  Values results = builder.add(OpKind::kLoop, operands, types_of(operands), loop.attributes,
                               std::move(loop.regions));
  results.pop_back();
  return results;
}

class Trial {
 public:
  Trial(const Op& loop, const std::vector<bool>& wanted, const std::vector<LoopKernel>& inner)
      : body_(alone(loop, wanted)), wanted_(wanted), inner_(inner), all_(expected_turns(loop)) {}

  const Region& body() const { return body_; }

  // False if no trial is both short and telling.
  bool choose_turns(const Op& loop, double whole_us, const CostModel& costs) {
    double bytes = 0;
    for (const Value* operand : loop.operands) bytes += as_real(operand->type.bytes());
    const double least_us = std::max(kTrialUs, kTurnsOverCopies * costs.through_memory(2 * bytes));
    turns_ = is_counted(loop) && whole_us <= kWholeLoopUs
                 ? all_
                 : std::min(all_, std::ceil(all_ * least_us / whole_us));
    return whole_us * turns_ / all_ <= kLongestTrialUs;
  }

  Plan compile(const Rung& rung, Target& target, bool is_deterministic) const {
    Region body = clone_region(body_);
    const Op* outer = body.ops.back().get();
    std::vector<Kernel> kernels;
    const auto place = [&](Builder& builder, Op& op) -> std::optional<Values> {
      const bool is_outer = &op == outer;
      if (rung.candidate != nullptr ? !is_outer : !op.attributes.has("chosen")) return {};
      const LoopKernel chosen =
          is_outer ? LoopKernel{rung.candidate, wanted_} : inner_[op.attributes.integer("chosen")];
      kernel::KernelProgram program = chosen.candidate->kernel.program;
      for (kernel::Task& task : program.tasks) {
        if (task.kind != kernel::Task::Kind::kLoop) continue;
        fix_turns(task.bodies[0], is_outer ? turns_ : kUnknownInnerTurns);
        // Its turns may be several of the loop's each.
        if (is_outer && task.trip_count)
          task.trip_count = std::ceil(as_real(*task.trip_count) * turns_ / all_);
      }
      return place_loop_kernel(builder, op, chosen, program, target.multiprocessors(), kernels);
    };
    rewrite(body, place);
    if (rung.candidate == nullptr) fix_turns_of_graph(body, outer);
    Module module{.file = "loop"};
    module.functions.push_back({module.entry_name, std::move(body)});
    return compile_around_loop_kernels(module, kernels, target,
                                       {.deterministic = is_deterministic});
  }

 private:
  void fix_turns_of_graph(Region& body, const Op* outer) const {
    rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
      if (op.kind != OpKind::kLoop || op.attributes.has("has_fixed_turns")) return std::nullopt;
      if (!is_counted(op))
        return with_fixed_turns(builder, op, &op == outer ? turns_ : kUnknownInnerTurns);
      if (&op == outer) op.attributes.set("trip_count", static_cast<int64_t>(turns_));
      return std::nullopt;
    });
  }

  Region body_;
  const std::vector<bool>& wanted_;
  const std::vector<LoopKernel>& inner_;
  double all_;
  double turns_ = 0;
};

}  // namespace

size_t time_rungs(const Op& loop, const std::vector<bool>& wanted, const std::vector<Rung>& rungs,
                  const std::vector<LoopKernel>& inner, const LoopSetting& setting) {
  Trial trial(loop, wanted, inner);
  PlanProblem problem{.text = print(trial.body()),
                      .inputs = types_of(trial.body().argument_values()),
                      .outputs = types_of(trial.body().results),
                      .ways_agree = false};
  if (std::ranges::count(problem.inputs, DType::kToken, &TensorType::dtype) > 0 ||
      !trial.choose_turns(loop, rungs[0].microseconds, setting.target.costs())) {
    return 0;
  }
  problem.name = strf("loop of {} -> {}", counted(std::ssize(loop.regions[0].ops), "op"),
                      problem.outputs.empty() ? "()" : print({problem.outputs[0]}));
  for (const Rung& rung : rungs) problem.text += problem.ways.emplace_back(rung.name);
  const auto place_of = [&](const std::string& way) -> size_t {
    return std::ranges::find(rungs, way, &Rung::name) - rungs.begin();
  };
  problem.compile = [&](const std::string& way, Target& untuned) {
    return trial.compile(rungs[place_of(way)], untuned, setting.is_deterministic);
  };
  const size_t quickest = place_of(setting.target.choose_way(problem));
  // A stored choice may have been edited.
  return quickest < rungs.size() ? quickest : 0;
}

}  // namespace reprise::compiler
