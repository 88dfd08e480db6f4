#pragma once

#include <algorithm>

#include "kernel/scalar_ops.h"
#include "stages/stage_writer.h"

namespace reprise::stages {

// What the stages that reduce have in common.
class ReduceStage {
 protected:
  explicit ReduceStage(StageWriter& writer)
      : writer_(writer), code_(writer.code), emitter_(writer.emitter), stage_(writer.stage) {
    for (const Value* output : stage_.outputs) {
      (is_per_element(*output->op) ? element_outputs_ : reduced_outputs_).push_back(output);
    }
  }

  static DType result_type(const Op& op, size_t i) { return op.result(i)->type.dtype; }

  bool is_per_element(const Op& op) const {
    return op.result()->type.elements() == stage_.elements;
  }

  bool is_reduction(const Op& op) const {
    return std::find(stage_.reductions.begin(), stage_.reductions.end(), &op) !=
           stage_.reductions.end();
  }

  std::vector<Accumulators> start(const std::vector<const Op*>& reductions, size_t states) {
    std::vector<Accumulators> accumulators;
    for (const Op* op : reductions) {
      accumulators.emplace_back(code_, types_of(op->result_values()), initial(*op), states);
    }
    return accumulators;
  }

  Tuple initial(const Op& op) { return emitter_.scalars(op, op.results.size()); }

  void accumulate(const std::vector<const Op*>& reductions,
                  const std::vector<Accumulators>& accumulators,
                  const std::vector<Indices>& offsets, const Exprs& valid) {
    for (size_t i = 0; i < offsets.size(); ++i) {
      for (size_t r = 0; r < reductions.size(); ++r) {
        std::vector<Tuple> states = accumulators[r].read();
        emitter_.fold(*reductions[r], offsets[i], states);
        accumulators[r].write(states, valid[i]);
      }
    }
  }

  // A thread past the end loads the last elements too, unless their owner may be overwriting them.
  void visit(const std::vector<const Op*>& reductions,
             const std::vector<Accumulators>& accumulators, const std::vector<Indices>& offsets,
             const Exprs& valid, bool writes) {
    const auto take = [&](const std::vector<Indices>& own, const Exprs& conditions) {
      accumulate(reductions, accumulators, own, conditions);
      if (writes) writer_.write_outputs(element_outputs_, own, conditions);
    };
    if (!writer_.site.is_in_place || element_outputs_.empty() ||
        std::ranges::all_of(valid, &Expr::empty)) {
      return take(offsets, valid);
    }
    for (size_t i = 0; i < offsets.size(); ++i)
      code_.when(valid[i], [&] { take({offsets[i]}, {""}); });
  }

  Tuple combine(const Op& op, Tuple a, const Tuple& b) {
    a.insert(a.end(), b.begin(), b.end());
    return emitter_.apply(op.regions[0], a);
  }

  // Among lanes that differ in the bits from `first_mask` up to `end_mask`. The reducer commutes,
  // so all of them end with the same bits.
  Tuple combine_lanes(const Op& op, Tuple state, int64_t first_mask, int64_t end_mask) {
    for (int64_t mask = first_mask; mask < end_mask; mask *= 2) {
      Tuple other;
      for (size_t i = 0; i < state.size(); ++i) {
        other.push_back(writer_.shuffle(result_type(op, i), state[i], mask));
      }
      state = combine(op, state, other);
    }
    return state;
  }

  Tuple allocate(const Op& op, int64_t count) {
    Tuple arrays;
    for (size_t i = 0; i < op.results.size(); ++i) {
      arrays.push_back(writer_.allocate_shared(result_type(op, i), count));
    }
    return arrays;
  }

  void put(const Tuple& arrays, const Index& slot, const Tuple& state) {
    for (size_t i = 0; i < arrays.size(); ++i) {
      code_.assign(expr("{}[{}]", arrays[i], code_.value_of(slot)), state[i]);
    }
  }

  Tuple get(const Op& op, const Tuple& arrays, const Place& slot) {
    Tuple state;
    for (size_t i = 0; i < arrays.size(); ++i) {
      Expr cell = expr("{}[{}]", arrays[i], code_.value_of(slot.position));
      if (!slot.valid.empty()) cell = expr("{} ? {} : {}", slot.valid, cell, initial(op)[i]);
      state.push_back(code_.snapshot(register_type(result_type(op, i)), cell));
    }
    return state;
  }

  void fix_results(const Op& op, const Tuple& state) {
    for (size_t i = 0; i < state.size(); ++i) emitter_.fix(op.result(i), state[i]);
  }

  StageWriter& writer_;
  CodeWriter& code_;
  ElementEmitter& emitter_;
  const Stage& stage_;
  ValueList element_outputs_;
  ValueList reduced_outputs_;
};

}  // namespace reprise::stages
