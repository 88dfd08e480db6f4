#include "reference/interpreter.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "ir/collectives.h"
#include "ir/expand/expand.h"
#include "reference/body.h"
#include "reference/contraction.h"
#include "reference/elementwise.h"
#include "reference/indexing.h"
#include "reference/linear_algebra.h"
#include "reference/movement.h"
#include "reference/reduction.h"
#include "reference/sorting.h"

namespace reprise::reference {
namespace {

using Arrays = std::vector<Array>;

void add_uses(const Op& op, Values& uses) {
  uses.insert(uses.end(), op.operands.begin(), op.operands.end());
  for (const Region& region : op.regions) {
    for (const auto& nested : region.ops) add_uses(*nested, uses);
    uses.insert(uses.end(), region.results.begin(), region.results.end());
  }
}

// When a region's own values can be freed.
struct Lifetimes {
  // For each op, those that nothing needs after it.
  std::vector<Values> last_uses;
  // Results and unused arguments.
  std::unordered_set<const Value*> until_end;
};

Lifetimes find_lifetimes(const Region& region) {
  std::unordered_set<const Value*> unclaimed;
  for (const auto& argument : region.arguments) unclaimed.insert(argument.get());
  for (const auto& op : region.ops) {
    for (const auto& result : op->results) unclaimed.insert(result.get());
  }
  Lifetimes lifetimes{.last_uses = std::vector<Values>(region.ops.size())};
  for (const Value* result : region.results) {
    if (unclaimed.erase(result) != 0) lifetimes.until_end.insert(result);
  }
  for (size_t i = region.ops.size(); i-- > 0;) {
    Values uses = region.ops[i]->result_values();
    add_uses(*region.ops[i], uses);
    for (Value* value : uses) {
      if (unclaimed.erase(value) != 0) lifetimes.last_uses[i].push_back(value);
    }
  }
  lifetimes.until_end.merge(unclaimed);
  return lifetimes;
}

// The others run as the compiler's expansions, or outside.
bool has_own_rule(const Op& op) {
  switch (op.kind) {
    case OpKind::kBatchNormGrad:
    case OpKind::kBatchNormInference:
    case OpKind::kBatchNormTraining:
    case OpKind::kChloScan:
    case OpKind::kMap:
    case OpKind::kNextAfter:
    case OpKind::kRaggedDot:
    case OpKind::kRngBitGenerator:
    case OpKind::kUniformDequantize:
    case OpKind::kUniformQuantize:
      return false;
    default:
      return !has_trait(op.kind, kEffect);
  }
}

// The verifier refuses recursion, so one table holds the values of all running functions.
class Interpreter {
 public:
  Interpreter(const Module& module, InterpreterHooks hooks)
      : module_(module), hooks_(std::move(hooks)) {
    for (const Function& function : module.functions) functions_[function.name] = &function.body;
  }

  Arrays run(const Region& region, Arrays arguments) {
    if (!lifetimes_.contains(&region)) lifetimes_[&region] = find_lifetimes(region);
    const Lifetimes& lifetimes = lifetimes_[&region];
    for (size_t i = 0; i < arguments.size(); ++i) {
      values_[region.arguments[i].get()] = std::move(arguments[i]);
    }
    for (size_t i = 0; i < region.ops.size(); ++i) {
      step(*region.ops[i]);
      for (const Value* value : lifetimes.last_uses[i]) values_.erase(value);
    }
    Arrays results = look_up(region.results);
    for (const Value* value : lifetimes.until_end) values_.erase(value);
    return results;
  }

  Arrays evaluate(const Op& op, Arrays operands) {
    switch (op.kind) {
      case OpKind::kCall:
        return run(*functions_.at(op.attributes.text("callee")), std::move(operands));
      case OpKind::kIf:
        return run(op.regions[operands[0].integer(0) != 0 ? 0 : 1], {});
      case OpKind::kCase: {
        const int64_t index = operands[0].integer(0);
        const bool in_range = index >= 0 && index < std::ssize(op.regions);
        return run(in_range ? op.regions[index] : op.regions.back(), {});
      }
      case OpKind::kWhile:
        while (run(op.regions[0], operands)[0].integer(0) != 0) {
          operands = run(op.regions[1], std::move(operands));
        }
        return operands;
      case OpKind::kReduce:
        return reduce(op, operands, body(op.regions[0]));
      case OpKind::kReduceWindow:
        return reduce_window(op, operands, body(op.regions[0]));
      case OpKind::kScatter:
        return scatter(op, operands, body(op.regions[0]));
      case OpKind::kSelectAndScatter:
        return {select_and_scatter(op, operands, body(op.regions[0]), body(op.regions[1]))};
      case OpKind::kSort:
        return sort(op, operands, body(op.regions[0]));
      case OpKind::kCheck:
        return {};
      default:
        return has_own_rule(op) ? interpret_op(op, operands) : expand(op, std::move(operands));
    }
  }

 private:
  Arrays look_up(const Values& values) const {
    Arrays arrays;
    arrays.reserve(values.size());
    for (const Value* value : values) arrays.push_back(values_.at(value));
    return arrays;
  }

  void step(const Op& op) {
    Arrays operands = look_up(op.operands);
    if (hooks_.before && body_depth_ == 0) hooks_.before(op, operands);
    Arrays results = evaluate(op, std::move(operands));
    if (hooks_.after && body_depth_ == 0) hooks_.after(op, results);
    for (size_t i = 0; i < results.size(); ++i) values_[op.result(i)] = std::move(results[i]);
  }

  Arrays expand(const Op& op, Arrays operands) {
    if (!expansions_.contains(&op)) expansions_[&op] = expanded_region(op);
    if (const std::optional<Region>& region = expansions_[&op]) {
      ++body_depth_;
      Arrays results = run(*region, std::move(operands));
      --body_depth_;
      return results;
    }
    if (hooks_.external) return hooks_.external(op, operands);
    const std::string what = op.kind == OpKind::kCustomCall
                                 ? "the custom call @" + op.attributes.text("call_target_name")
                                 : std::string(op_info(op.kind).name);
    throw InputError(strf("{}: {} is not supported here", module_.where(op.location), what));
  }

  Body body(const Region& region) {
    if (Body fast = scalar_body(region, [&](const Value* value) { return values_.at(value); })) {
      return fast;
    }
    return [this, &region](const Cell* arguments, Cell* results) {
      Arrays scalars;
      for (const auto& argument : region.arguments) {
        Elements(scalars.emplace_back(argument->type)).set(0, arguments[argument->index]);
      }
      ++body_depth_;
      scalars = run(region, std::move(scalars));
      --body_depth_;
      for (size_t i = 0; i < scalars.size(); ++i) results[i] = Elements(scalars[i])[0];
    };
  }

  const Module& module_;
  InterpreterHooks hooks_;
  int body_depth_ = 0;
  std::unordered_map<std::string, const Region*> functions_;
  std::unordered_map<const Region*, Lifetimes> lifetimes_;
  std::unordered_map<const Op*, std::optional<Region>> expansions_;
  std::unordered_map<const Value*, Array> values_;
};

Array evaluate_single(const Op& op, const Arrays& operands) {
  if (has_trait(op.kind, kElementwise)) return elementwise(op, operands);
  const TensorType& type = op.result()->type;
  const Attributes& attributes = op.attributes;
  switch (op.kind) {
    case OpKind::kBroadcastInDim:
      return broadcast_in_dim(operands[0], type.dims, attributes.dims("broadcast_dimensions"));
    case OpKind::kCholesky:
      return cholesky(op, operands[0]);
    case OpKind::kConcatenate:
      return concatenate(op, operands);
    case OpKind::kConstant: {
      const Array& value = attributes.array("value");
      return value.type() == type ? value : splat(value, type.dims);
    }
    case OpKind::kConvolution:
      return convolution(op, operands[0], operands[1]);
    case OpKind::kDotGeneral:
      return dot_general(op, operands[0], operands[1]);
    case OpKind::kDynamicSlice:
      return dynamic_slice(op, operands);
    case OpKind::kDynamicUpdateSlice:
      return dynamic_update_slice(operands);
    case OpKind::kFft:
      return fft(op, operands[0]);
    case OpKind::kGather:
      return gather(op, operands[0], operands[1]);
    case OpKind::kIota:
      return iota(type, attributes.integer("iota_dimension"));
    case OpKind::kPad:
      return pad(op, operands[0], operands[1]);
    case OpKind::kReshape:
      return operands[0].reshaped(type.dims);
    case OpKind::kReverse:
      return reverse(operands[0], attributes.dims("dimensions"));
    case OpKind::kSlice:
      return slice(op, operands[0]);
    case OpKind::kTranspose:
      return transpose(operands[0], attributes.dims("permutation"));
    case OpKind::kTriangularSolve:
      return triangular_solve(op, operands[0], operands[1]);
    default:
      throw InternalError(strf("cannot interpret {} on its own", op_info(op.kind).name));
  }
}

}  // namespace

std::vector<Array> interpret(const Module& module, const std::vector<Array>& arguments,
                             const InterpreterHooks& hooks) {
  expect(module.is_static(), "a module was interpreted before its shapes were refined");
  if (uses_several_devices(module)) {
    throw InputError(strf("{}: it is for {} devices, and the interpreter is one", module.file,
                          module.grid.ranks()));
  }
  const Region& body = module.entry().body;
  if (arguments.size() != body.arguments.size()) {
    throw InputError(strf("{}: expected {} arguments, found {}", module.file, body.arguments.size(),
                          arguments.size()));
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].type() != body.arguments[i]->type) {
      throw InputError(strf("{}: expected {} for argument {}, found {}", module.file,
                            body.arguments[i]->type.str(), i, arguments[i].type().str()));
    }
  }
  return Interpreter(module, hooks).run(body, arguments);
}

std::vector<Array> interpret_op(const Op& op, const std::vector<Array>& operands) {
  if (op.kind == OpKind::kOptimizationBarrier) return operands;
  if (op.kind == OpKind::kTopK) return top_k(op, operands[0]);
  if (op.kind == OpKind::kReduce || op.kind == OpKind::kReduceWindow ||
      op.kind == OpKind::kScatter || op.kind == OpKind::kSort) {
    return Interpreter(Module(), {}).evaluate(op, operands);
  }
  return {evaluate_single(op, operands)};
}

}  // namespace reprise::reference
