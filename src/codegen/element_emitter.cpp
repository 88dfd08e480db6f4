#include "codegen/element_emitter.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "codegen/indexed_elements.h"
#include "codegen/scalar_ops.h"
#include "codegen/stored_values.h"
#include "codegen/windowed_elements.h"
#include "index/op_maps.h"
#include "ir/queries.h"

namespace reprise {
namespace {

Tuple column(const std::vector<Lanes>& lanes, size_t lane) {
  Tuple tuple;
  for (const Lanes& one : lanes) tuple.push_back(one[lane]);
  return tuple;
}

}  // namespace

ElementEmitter::ElementEmitter(CodeWriter& code, const Stage& stage, const PrivateValues& privates)
    : code_(code), stage_(stage), privates_(privates) {
  for (size_t i = 0; i < stage.inputs.size(); ++i)
    input_pointers_[stage.inputs[i]] = strf("in{}", i);
}

std::string ElementEmitter::output_pointer(const Value* output) const {
  const auto found = std::find(stage_.outputs.begin(), stage_.outputs.end(), output);
  expect(found != stage_.outputs.end(), "a store to a value that is no output");
  return strf("out{}", found - stage_.outputs.begin());
}

std::string ElementEmitter::parameters() const {
  std::vector<std::string> list;
  for (const Value* input : stage_.inputs) {
    list.push_back(
        strf("const {}* {}", storage_type(input->type.dtype), input_pointers_.at(input)));
  }
  for (const Value* output : stage_.outputs) {
    list.push_back(strf("{}* {}", storage_type(output->type.dtype), output_pointer(output)));
  }
  return join(list, ", ");
}

void ElementEmitter::fix(const Value* value, std::string name) { fixed_[value] = std::move(name); }

Indices ElementEmitter::places_in_memory(const Value* value, Indices offsets) {
  const auto held = stage_.by_head.find(value);
  if (held == stage_.by_head.end()) return offsets;
  const auto [outer, length, inner] = held->second;
  for (Index& offset : offsets) {
    const Indices at = delinearize(offset, {outer, length, inner});
    heads_touched_.insert(at[0] * inner + at[2]);
    offset = at[1];
  }
  return offsets;
}

Lanes ElementEmitter::values(const Value* value, const Indices& offsets) {
  Lanes lanes(offsets.size());
  const auto fixed = fixed_.find(value);
  const Array* splat = known_splat(value);
  if (fixed != fixed_.end() || splat != nullptr) {
    std::fill(lanes.begin(), lanes.end(), splat != nullptr ? literal(*splat) : fixed->second);
    return lanes;
  }

  Indices missing;
  for (const Index& offset : offsets) {
    if (code_.recall(value, offset) == nullptr &&
        std::find(missing.begin(), missing.end(), offset) == missing.end()) {
      missing.push_back(offset);
    }
  }
  if (const auto input = input_pointers_.find(value); input != input_pointers_.end()) {
    const Indices places = places_in_memory(value, missing);
    for (size_t i = 0; i < missing.size(); ++i) {
      code_.remember(value, missing[i], code_.load(input->second, value->type.dtype, places[i]));
    }
  } else if (!missing.empty()) {
    expect(value->op != nullptr, "a stage reads an argument that is not among its inputs");
    const std::vector<Lanes> results = compute(*value->op, missing);
    for (size_t i = 0; i < results.size(); ++i) {
      for (size_t lane = 0; lane < missing.size(); ++lane) {
        code_.remember(value->op->result(i), missing[lane], results[i][lane]);
      }
    }
  }
  for (size_t lane = 0; lane < offsets.size(); ++lane)
    lanes[lane] = *code_.recall(value, offsets[lane]);
  return lanes;
}

std::string ElementEmitter::value(const Value* value, const Index& offset) {
  return values(value, {offset})[0];
}

Tuple ElementEmitter::scalars(const Op& op, size_t first) {
  Tuple tuple;
  for (size_t i = first; i < op.operands.size(); ++i) tuple.push_back(value(op.operands[i]));
  return tuple;
}

std::vector<Lanes> ElementEmitter::compute(const Op& op, const Indices& offsets) {
  if (is_view(op.kind)) return {operand(op, 0, offsets)};
  for (size_t i = 0; i < op.operands.size() && has_trait(op.kind, kElementwise); ++i) {
    if (privates_.contractible.contains(op.operands[i]))
      return {compute_contracted(op, i, offsets)};
  }
  if (has_trait(op.kind, kElementwise)) return {compute_map(op, offsets)};
  if (is_indexed(op.kind)) return {indexed_elements(*this, op, offsets)};
  const std::vector<Tuple> tuples = windowed_elements(*this, op, offsets);
  std::vector<Lanes> results;
  for (size_t i = 0; i < op.results.size(); ++i) results.push_back(column(tuples, i));
  return results;
}

Lanes ElementEmitter::operand(const Op& op, size_t i, const Indices& offsets) {
  Indices mapped;
  for (const Index& offset : offsets) mapped.push_back(operand_offset(op, i, offset));
  return values(op.operands[i], mapped);
}

Lanes ElementEmitter::compute_map(const Op& op, const Indices& offsets) {
  std::vector<Lanes> operands;
  for (size_t i = 0; i < op.operands.size(); ++i) operands.push_back(operand(op, i, offsets));
  const char* type = register_type(op.result()->type.dtype);
  Lanes lanes;
  for (size_t lane = 0; lane < offsets.size(); ++lane) {
    const Tuple x = column(operands, lane);
    code_.charge(static_cast<double>(op_cost(op) - 1));
    lanes.push_back(code_.let(type, privates_.coarse.contains(op.result())
                                        ? coarse_elementwise(op, x)
                                        : elementwise(op, x)));
  }
  return lanes;
}

Lanes ElementEmitter::compute_contracted(const Op& op, size_t product, const Indices& offsets) {
  const DType dtype = op.result()->type.dtype;
  const Lanes a = operand(*op.operands[product]->op, 0, offsets);
  const Lanes b = operand(*op.operands[product]->op, 1, offsets);
  const Lanes c = operand(op, 1 - product, offsets);
  const std::string sign = op.kind == OpKind::kSubtract ? "-" : "";
  Lanes lanes;
  for (size_t i = 0; i < offsets.size(); ++i) {
    lanes.push_back(code_.let(register_type(dtype),
                              product == 0 ? fused_multiply_add(dtype, a[i], b[i], sign + c[i])
                                           : fused_multiply_add(dtype, sign + a[i], b[i], c[i])));
  }
  return lanes;
}

Tuple ElementEmitter::apply(const Region& region, const Tuple& arguments) {
  Tuple results;
  code_.forgetting([&] {
    for (size_t i = 0; i < arguments.size(); ++i) {
      code_.remember(region.arguments[i].get(), 0, arguments[i]);
    }
    for (const Value* result : region.results) results.push_back(value(result));
  });
  return results;
}

void ElementEmitter::fold(const Op& reduce, const Indices& offsets, std::vector<Tuple>& states) {
  const Value* first = reduce.operands[0];
  if (privates_.contractible.contains(first)) {
    const DType dtype = first->type.dtype;
    const Lanes a = operand(*first->op, 0, offsets);
    const Lanes b = operand(*first->op, 1, offsets);
    for (size_t i = 0; i < offsets.size(); ++i) {
      std::string& sum = states[i % states.size()][0];
      sum = code_.let(register_type(dtype), fused_multiply_add(dtype, a[i], b[i], sum));
    }
    return;
  }
  std::vector<Lanes> inputs;
  for (size_t i = 0; i < reduce.results.size(); ++i)
    inputs.push_back(values(reduce.operands[i], offsets));
  for (size_t i = 0; i < offsets.size(); ++i) {
    Tuple& state = states[i % states.size()];
    for (const Lanes& input : inputs) state.push_back(input[i]);
    state = apply(reduce.regions[0], state);
  }
}

std::vector<std::string> ElementEmitter::sample(const Value* tensor,
                                                const std::vector<Sample>& samples,
                                                const Dims& dilations, Lanes& lanes) {
  struct Branch {
    std::vector<size_t> lanes;
    Indices offsets;
  };
  const Dims& dims = tensor->type.dims;
  std::map<std::string, Branch> branches;
  std::vector<std::string> conditions;
  for (size_t lane = 0; lane < samples.size(); ++lane) {
    std::string condition = tensor->type.elements() == 0 ? "false" : samples[lane].wanted;
    Indices at = samples[lane].position;
    for (size_t axis = 0; axis < dims.size() && condition != "false"; ++axis) {
      const int64_t last = (dims[axis] - 1) * dilations[axis];
      condition = both(condition, code_.within(at[axis], 0, last));
      if (condition == "false") break;
      condition = both(condition, code_.within(floor_mod(at[axis], dilations[axis]), 0, 0));
      at[axis] = floor_div(narrowed(at[axis], 0, last), dilations[axis]);
    }
    if (condition != "false") {
      branches[condition].lanes.push_back(lane);
      branches[condition].offsets.push_back(linearize(at, dims));
    }
    conditions.push_back(condition);
  }

  for (const auto& entry : branches) {
    const std::string& condition = entry.first;
    const Branch& branch = entry.second;
    if (!condition.empty()) {
      for (const size_t lane : branch.lanes) {
        lanes[lane] = code_.variable(register_type(tensor->type.dtype), lanes[lane]);
      }
    }
    code_.when(condition, [&] {
      const Lanes found = values(tensor, branch.offsets);
      for (size_t i = 0; i < found.size(); ++i) {
        if (condition.empty()) {
          lanes[branch.lanes[i]] = found[i];
        } else {
          code_.assign(lanes[branch.lanes[i]], found[i]);
        }
      }
    });
  }
  return conditions;
}

Index ElementEmitter::clamp(DType dtype, const std::string& integer, int64_t last) {
  const char* wide = is_unsigned(dtype) ? "ull" : "ll";
  return code_.index(strf("{0} <= 0 ? 0 : {0} >= {1}{2} ? {1} : {0}", integer, last, wide),
                     last + 1);
}

Accumulators::Accumulators(CodeWriter& code, const std::vector<TensorType>& types,
                           const Tuple& initial, size_t count)
    : code_(&code), types_(types), variables_(count) {
  for (Tuple& variables : variables_) {
    for (size_t i = 0; i < types.size(); ++i) {
      variables.push_back(code.variable(register_type(types[i].dtype), initial[i]));
    }
  }
}

std::vector<Tuple> Accumulators::read() const {
  std::vector<Tuple> tuples = variables_;
  for (Tuple& tuple : tuples) {
    for (size_t i = 0; i < tuple.size(); ++i) {
      tuple[i] = code_->snapshot(register_type(types_[i].dtype), tuple[i]);
    }
  }
  return tuples;
}

void Accumulators::write(const std::vector<Tuple>& tuples, const std::string& condition) const {
  code_->when(condition, [&] {
    for (size_t t = 0; t < tuples.size(); ++t) {
      for (size_t i = 0; i < types_.size(); ++i) code_->assign(variables_[t][i], tuples[t][i]);
    }
  });
}

}  // namespace reprise
