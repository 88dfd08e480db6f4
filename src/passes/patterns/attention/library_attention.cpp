#include "passes/patterns/attention/library_attention.h"

#include <algorithm>
#include <bit>
#include <future>
#include <span>

#include "index/op_maps.h"
#include "ir/routine_op.h"
#include "passes/patterns/attention/head_layout.h"
#include "passes/patterns/attention/library_checks.h"
#include "passes/patterns/attention/magnitudes.h"

namespace reprise::passes {
namespace {

// A library's results are narrow. So a product in f32 must be rounded at once, after views at most:
// this gives those ops, or nothing.
std::optional<std::vector<const Op*>> steps_to_narrow(const Sink& sink, DType narrow,
                                                      const Users& users) {
  std::vector<const Op*> steps;
  for (const Value* value = sink.op->result(); value->type.dtype != narrow;) {
    const auto own = users.find(value);
    if (own == users.end() || own->second.size() != 1) return std::nullopt;
    const Op* user = steps.emplace_back(own->second[0]);
    value = user->result();
    if (!is_view(user->kind) && (user->kind != OpKind::kConvert || value->type.dtype != narrow))
      return std::nullopt;
  }
  return steps;
}

class CallWriter {
 public:
  CallWriter(const Scores& scores, const PlainAttention& attention, size_t head_axes)
      : attention_(attention), layout_(scores.axes, attention, head_axes) {
    const size_t queries = attention.side;
    const size_t keys = 1 - queries;
    const std::array<Matrix, 2>* backward = attention.gradient_factors;
    inputs_ = {{&(*attention.factors)[queries], queries},
               {&(*attention.factors)[keys], keys},
               {backward != nullptr ? &(*backward)[keys] : &*attention.output->matrix, keys}};
    if (backward != nullptr) inputs_.push_back({&(*backward)[queries], queries});
    for (Input& input : inputs_) {
      input.view = layout_.dense_view(*input.matrix, input.side);
      if (const auto found = layout_.find_view(*input.matrix, input.side))
        std::tie(input.stored, input.view) = *found;
    }
  }

  int64_t copies() const { return std::ranges::count(inputs_, nullptr, &Input::stored); }

  // Also that no gradient's call would wait for itself.
  bool is_one_attention(const std::unordered_map<const Op*, size_t>& positions) {
    using enum AttentionCall::Tensor;
    const auto takes = [&](const Sink* sink, AttentionCall::Tensor tensor) {
      return sink == nullptr ||
             (tensor < inputs_.size() &&
              source_of(inputs_[tensor]) == source_of({&*sink->matrix, 1 - sink->side}));
    };
    for (const Sink* sink : attention_.gradients) {
      for (const Input& input : inputs_) {
        const auto made = positions.find(source_of(input).value->op);
        if (sink != nullptr && made != positions.end() && made->second >= positions.at(sink->op))
          return false;
      }
    }
    const auto is_alike = [&](const Input& one) {
      return one.matrix->value->type.dtype == dtype();
    };
    return std::ranges::all_of(inputs_, is_alike) && takes(attention_.output, kValues) &&
           takes(attention_.gradients[0], kKeys) && takes(attention_.gradients[1], kQueries) &&
           takes(attention_.gradients[2], kOutputGradient);
  }

  void write(Builder& builder, const Users& users, Target& target, ValueMap& replacements) {
    const std::array sinks{attention_.output, attention_.gradients[0], attention_.gradients[1],
                           attention_.gradients[2]};
    const auto is_narrowed = [&](const Sink* sink) {
      return sink == nullptr || steps_to_narrow(*sink, dtype(), users);
    };
    if (!std::ranges::all_of(sinks, is_narrowed)) return;
    const bool has_gradient = attention_.gradient_factors != nullptr;
    const Routine forward = routine(RoutineKind::kAttention);
    const Routine backward = routine(RoutineKind::kAttentionGradient);
    // A library compiles each for about a second.
    std::future<std::optional<int64_t>> asking;
    if (has_gradient) {
      asking = std::async(std::launch::async, [&] { return target.scratch_for(backward); });
    }
    const std::optional<int64_t> scratch = target.scratch_for(forward);
    const std::optional<int64_t> more_scratch = has_gradient ? asking.get() : 0;
    if (!scratch || !more_scratch) return;

    Values operands;
    for (const Input& input : inputs_) {
      operands.push_back(input.stored != nullptr
                             ? input.stored
                             : layout_.copy(builder, *input.matrix, input.side));
    }
    Values results =
        add_routine(builder, forward, {operands[0], operands[1], operands[2]}, *scratch);
    Value* is_suspect = builder.map(OpKind::kOr, {output_is_suspect(builder, forward, results),
                                                  inputs_are_suspect(builder, forward)});
    results[0] = or_exact(builder, forward, is_suspect, {sinks.data(), 1}, {results[0]})[0];
    if (has_gradient) {
      operands.insert(operands.end(), results.begin(), results.end());
      Values gradients = add_routine(builder, backward, operands, *more_scratch);
      is_suspect = builder.map(OpKind::kOr,
                               {is_suspect, gradients_are_suspect(builder, backward, gradients)});
      gradients = or_exact(builder, backward, is_suspect, std::span(sinks).subspan(1), gradients);
      results = {results[0], gradients[0], gradients[1], gradients[2]};
    }
    for (size_t i = 0; i < sinks.size(); ++i) {
      if (sinks[i] == nullptr) continue;
      Value* value =
          layout_.as_product(builder, results[i], *sinks[i], forward.attention.heads_first);
      const Value* replaced = sinks[i]->op->result();
      replacements[replaced] = builder.convert(value, replaced->type.dtype);
      // The same steps in the narrow type, so that they can cancel.
      const std::vector<const Op*> steps = steps_to_narrow(*sinks[i], dtype(), users).value();
      for (const Op* step : steps) {
        replaced = step->result();
        if (is_view(step->kind)) {
          value = builder.add_one(step->kind, {value}, {dtype(), replaced->type.dims},
                                  step->attributes);
        } else {
          replacements[replaced] = value;
        }
      }
    }
  }

 private:
  struct Input {
    const Matrix* matrix = nullptr;
    size_t side = 0;
    // Null if it must be copied.
    Value* stored = nullptr;
    HeadsView view;
  };

  DType dtype() const { return inputs_[0].matrix->value->type.dtype; }
  Located source_of(const Input& input) { return layout_.trace(*input.matrix, input.side).back(); }

  // What no result would show: scores that outweigh an added mask, and keys that no query sees.
  Value* inputs_are_suspect(Builder& builder, const Routine& routine) const {
    using enum AttentionCall::Tensor;
    const bool has_unseen_keys = routine.rows + attention_.most_ahead < routine.columns;
    Value* any = builder.splat({DType::kBool, {}}, 0);
    for (const auto tensor : {kQueries, kKeys, kValues}) {
      const bool lifts = attention_.adds_mask && tensor != kValues;
      if (!lifts && (!has_unseen_keys || tensor == kQueries)) continue;
      const Matrix& matrix = *inputs_[tensor].matrix;
      const double bound = lifts ? most_feature(matrix.features()) : kMostFinite;
      any =
          builder.map(OpKind::kOr, {any, any_of(builder, {exceeds(builder, matrix.value, bound)})});
    }
    return any;
  }

  // A call's results, or if they are suspect what the program's own ops give. Those that have no
  // sink stay.
  Values or_exact(Builder& builder, const Routine& routine, Value* is_suspect,
                  std::span<const Sink* const> sinks, const Values& results) {
    if (std::ranges::count(sinks, nullptr) == std::ssize(sinks)) return results;
    ValueSet sources;
    // Only the call's own, since the output may be its own gradient.
    for (size_t i = 0; i < routine.attention.views.size(); ++i)
      sources.insert(source_of(inputs_[i]).value);
    const auto given = [&](Value* value) {
      return value->op == nullptr || sources.contains(value) ? value : nullptr;
    };
    Region exact;
    Builder inside(exact);
    ValueMap copies;
    exact.results = results;
    for (size_t i = 0; i < sinks.size(); ++i) {
      if (sinks[i] == nullptr) continue;
      exact.results[i] =
          layout_.as_result(inside, inside.again(sinks[i]->op->result(), copies, given), *sinks[i],
                            routine.attention.heads_first, results[i]->type);
    }
    return builder.choose(is_suspect, results, std::move(exact), {{"is_fallback", int64_t{1}}});
  }

  Routine routine(RoutineKind kind) const {
    const Dims queries = layout_.sizes(attention_.side);
    const Dims keys = layout_.sizes(1 - attention_.side);
    const Dims& strides = inputs_[0].view.strides;
    AttentionCall call{.heads = queries[1],
                       .key_heads = keys[1],
                       .features = inputs_[0].matrix->features(),
                       .value_features = inputs_[2].matrix->features(),
                       .scale_bits = std::bit_cast<uint32_t>(static_cast<float>(attention_.scale)),
                       .most_behind = attention_.most_behind,
                       .most_ahead = attention_.most_ahead,
                       .heads_first = strides[1] > strides[2]};
    for (const Input& input : inputs_) call.views.push_back(input.view);
    if (kind == RoutineKind::kAttention) call.views.resize(3);
    return {.kind = kind,
            .dtype = dtype(),
            .batch = queries[0],
            .rows = queries[2],
            .columns = keys[2],
            .attention = call};
  }

  const PlainAttention& attention_;
  HeadLayout layout_;
  // In the order of the calls' operands.
  std::vector<Input> inputs_;
};

}  // namespace

void add_library_attention(Builder& builder, const Scores& scores, const PlainAttention& attention,
                           const Users& users,
                           const std::unordered_map<const Op*, size_t>& positions, Target& target,
                           ValueMap& replacements) {
  if (attention.output == nullptr && attention.gradient_factors == nullptr) return;
  // Axes of size one are gone, so a single axis of the batch may be one of heads or not.
  CallWriter with_heads(scores, attention, std::min<size_t>(scores.axes.batch.size(), 1));
  CallWriter without(scores, attention, 0);
  CallWriter& writer = with_heads.copies() <= without.copies() ? with_heads : without;
  if (writer.is_one_attention(positions)) writer.write(builder, users, target, replacements);
}

}  // namespace reprise::passes
