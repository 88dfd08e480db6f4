#include "fusion/stored_values.h"

#include <algorithm>
#include <unordered_map>

#include "index/op_maps.h"
#include "ir/contraction.h"
#include "ir/flash_attention.h"
#include "ir/pipelined_dot.h"
#include "ir/queries.h"
#include "ir/streamed_dot.h"
#include "stages/elements/windowed_elements.h"
#include "stages/stage_kinds.h"

namespace reprise::fusion {
namespace {

// One thread reduces a column up to this long on its own.
constexpr int64_t kShortColumn = 16;
// Limits on one fused expression, which bound the size of a kernel and the depth of recursion.
constexpr int64_t kMostCost = 500;
constexpr size_t kMostLeaves = 64;
// A contraction evaluates each operand many times over: rhs at least while earlier kernels run.
constexpr int64_t kMostLhsCost = 6;
constexpr int64_t kMostRhsCost = 24;
constexpr int64_t kMostFactorizedCost = 64;
constexpr size_t kManyPieces = 4;

bool is_tensor_core_product(OpKind kind) {
  return kind == OpKind::kContraction || kind == OpKind::kStreamedDot ||
         kind == OpKind::kPipelinedDot;
}

// How a value is used, looking through ops that cost nothing.
struct Demand {
  double uses = 0;
  // Evaluations of its elements, if it is not stored.
  double elements = 0;
  // Some user reads its elements in another order, so cannot share a stage with it.
  bool rearranged = false;
  bool inside_loop = false;
  // A contraction reads it, directly or through ops that only choose an address.
  bool addressed = false;
  // Flash attention reads it, and would rather compute a little than wait for memory.
  bool feeds_attention = false;
};

// The fused expression that a value stands for.
struct Expression {
  int64_t cost = 0;
  ValueList leaves;
  // Over a long window, of which `cost` counts one element.
  bool has_loop = false;
};

// Storing the operand of such an op is never worse than storing its result.
bool is_free(const Op& op) {
  return is_view(op.kind) || op.kind == OpKind::kPart ||
         (op.kind == OpKind::kConvert && op.result()->type.bytes() >= op.operands[0]->type.bytes());
}

bool is_always_stored(const Op& op) {
  return is_thunk(op.kind) || stages::own_stage_of(op.kind) || op.results.size() > 1 ||
         stages::is_constant_data(op.result()) || parallel_reduction(op) ||
         op.attributes.has("held") || op.attributes.has("alone");
}

// How many elements of an operand the op evaluates.
double elements_read(const Op& op, const Value* operand) {
  const auto count = [](const Value* value) { return static_cast<double>(value->type.elements()); };
  switch (op.kind) {
    case OpKind::kConcatenate:
      return count(operand);
    case OpKind::kPad:
      return operand == op.operands[0] ? std::min(count(operand), count(op.result()))
                                       : count(op.result());
    case OpKind::kDynamicUpdateSlice:
      return count(op.operands[1]);
    case OpKind::kScatter:
      return count(op.operands.back());
    default:
      if (stages::own_stage_of(op.kind)) return count(operand);
      return count(op.result()) * static_cast<double>(stages::window_size(op));
  }
}

// As values_read_by(), but with a tensor once for each place at which the op evaluates it.
ValueList evaluations_by(const Op& op) {
  ValueList values = stages::values_read_by(op);
  if (has_trait(op.kind, kElementwise) || op.kind == OpKind::kReduce) return values;
  ValueSet seen;
  for (size_t i = overwritten_operands(op); i < op.operands.size(); ++i) {
    const Value* operand = op.operands[i];
    // A scalar is evaluated once, unless that happens in each branch of a concatenation.
    const bool is_shared = operand->type.elements() == 1 && op.kind != OpKind::kConcatenate;
    if (!seen.insert(operand).second && !is_shared) values.push_back(operand);
  }
  return values;
}

class Chooser {
 public:
  Chooser(const Region& body, const FusionOptions& options) : options_(options) {
    measure(body, false);
    choose(body);
    find_private_values(body);
  }

  StoredValues take() { return std::move(result_); }

 private:
  bool is_stored(const Value* value) const { return result_.values.contains(value); }
  void store(const Value* value) { result_.values.insert(storage_of(value)); }

  // Consumers first.
  void measure(const Region& region, bool is_loop) {
    for (const auto& argument : region.arguments) store(argument.get());
    for (const Value* result : region.results) store(result);
    for (size_t i = region.ops.size(); i-- > 0;) {
      const Op& op = *region.ops[i];
      if (is_always_stored(op)) {
        for (const auto& result : op.results) store(result.get());
      }
      if (is_control_flow(op.kind)) {
        for (const Region& nested : op.regions) measure(nested, op.kind == OpKind::kLoop);
      }
      const size_t in_memory = is_thunk(op.kind) ? op.operands.size() : overwritten_operands(op);
      for (size_t j = 0; j < in_memory; ++j) store(op.operands[j]);
      if (!is_thunk(op.kind)) pass_demand_on(op);
    }
    if (is_loop) {
      for (const Value* value : captured_values(region)) demands_[value].inside_loop = true;
    }
  }

  void pass_demand_on(const Op& op) {
    const Demand own = demands_[op.result()];
    const bool keeps_order = has_trait(op.kind, kElementwise) || op.kind == OpKind::kReshape ||
                             op.kind == OpKind::kBroadcastInDim || parallel_reduction(op);
    const bool transparent = is_free(op) && !is_stored(op.result());
    // Behind a slice or a gather, only some of its elements may be evaluated at all.
    const double share = is_stored(op.result())
                             ? 1
                             : std::min(own.elements / as_real(op.result()->type.elements()), 1.0);
    for (const Value* operand : evaluations_by(op)) {
      if (stages::is_constant_data(operand)) store(operand);
      Demand& demand = demands_[operand];
      demand.uses += transparent ? own.uses : 1;
      demand.elements += transparent ? own.elements : share * elements_read(op, operand);
      demand.rearranged |= !keeps_order || (transparent && own.rearranged);
      demand.inside_loop |= transparent && own.inside_loop;
      demand.feeds_attention |=
          op.kind == OpKind::kFlashAttention || (own.feeds_attention && !is_stored(op.result()));
      demand.addressed |= is_tensor_core_product(op.kind) || op.kind == OpKind::kFlashAttention ||
                          (own.addressed && is_addressable(op));
    }
  }

  // Producers first.
  void choose(const Region& region) {
    for (const auto& op : region.ops) {
      if (is_control_flow(op->kind)) {
        for (const Region& nested : op->regions) choose(nested);
      }
      if (is_thunk(op->kind)) continue;
      if (overwritten_operands(*op) > 0) store_what_reads_the_overwritten(*op);
      if (op->kind == OpKind::kContraction) {
        store_what_is_dear_to_repeat(op->operands[0], kMostLhsCost);
        store_what_is_dear_to_repeat(op->operands[1], kMostRhsCost);
      }
      if (op->kind == OpKind::kTiledDot) {
        for (const Value* operand : op->operands)
          store_what_is_dear_to_repeat(operand, kMostLhsCost);
      }
      // A small scan has few threads, and each would evaluate a whole piece.
      if (op->kind == OpKind::kScanPieces &&
          op->operands[0]->type.elements() <= options_.small_stage)
        store_what_is_dear_to_repeat(op->operands[0], kMostLhsCost);
      if (op->kind == OpKind::kConcatenate) store_pieces_with_their_inputs(*op);
      if (op->kind == OpKind::kFactorize) store_dear_pieces(op->operands[0]);
      if (op->kind == OpKind::kStreamedDot) {
        const int64_t operands_of_a_matrix = 1 + StreamedDot::of(*op).tables();
        for (int64_t i = 0; i < std::ssize(op->operands); ++i) {
          const bool is_table = i > 0 && (i - 1) % operands_of_a_matrix > 0;
          store_what_is_dear_to_repeat(op->operands[i], is_table ? kMostRhsCost : 0);
        }
        continue;
      }
      if (op->kind == OpKind::kPipelinedDot) {
        const size_t first_factor = PipelinedDot::of(*op).first_factor();
        for (size_t i = 0; i < op->operands.size(); ++i)
          store_what_is_dear_to_repeat(op->operands[i], i < first_factor ? 0 : kMostLhsCost);
        continue;
      }
      if (op->kind == OpKind::kFlashAttention) {
        store_what_attention_reads(*op);
        continue;
      }
      Expression expression = combine(*op);
      while ((expression.cost > kMostCost || expression.leaves.size() > kMostLeaves) &&
             store_costliest_operand(*op)) {
        expression = combine(*op);
      }
      if (!is_stored(op->result()) && !is_free(*op) && !is_worth_fusing(op->result(), expression)) {
        store(op->result());
      }
      if (!is_stored(op->result())) expressions_[op->result()] = std::move(expression);
    }
  }

  Expression expression_of(const Value* value) const {
    if (known_splat(value) != nullptr) return {};
    return is_stored(value) ? Expression{1, {value}} : expressions_.at(value);
  }

  Expression combine(const Op& op) const {
    Expression sum;
    for (const Value* operand : evaluations_by(op)) {
      const Expression part = expression_of(operand);
      sum.cost += part.cost;
      sum.has_loop |= part.has_loop;
      for (const Value* leaf : part.leaves) {
        if (std::find(sum.leaves.begin(), sum.leaves.end(), leaf) == sum.leaves.end()) {
          sum.leaves.push_back(leaf);
        }
      }
    }
    const int64_t copies = parallel_reduction(op) ? 1 : stages::unrolled_copies(op);
    sum.cost = (sum.cost + stages::op_cost(op)) * copies;
    sum.has_loop |= copies < stages::window_size(op);
    return sum;
  }

  // The value itself, or the smaller one that it merely repeats or widens.
  const Value* core_of(const Value* value) const {
    while (!is_stored(value) && is_free(*value->op) &&
           (value->op->kind == OpKind::kReshape ||
            value->type.bytes() > value->op->operands[0]->type.bytes())) {
      value = value->op->operands[0];
    }
    return value;
  }

  bool store_costliest_operand(const Op& op) {
    const Value* costliest = nullptr;
    int64_t most = 1;
    for (const Value* operand : stages::values_read_by(op)) {
      const int64_t cost = expression_of(core_of(operand)).cost;
      if (cost > most) costliest = operand;
      most = std::max(most, cost);
    }
    if (costliest == nullptr) return false;
    const Value* core = core_of(costliest);
    store(core);
    for (; costliest != core; costliest = costliest->op->operands[0])
      expressions_[costliest] = {2, {core}};
    return true;
  }

  // An update that read its own target could not be made in place.
  void store_what_reads_the_overwritten(const Op& op) {
    for (size_t i = overwritten_operands(op); i < op.operands.size(); ++i) {
      for (size_t j = 0; j < overwritten_operands(op); ++j) {
        const ValueList leaves = expression_of(op.operands[i]).leaves;
        if (std::find(leaves.begin(), leaves.end(), storage_of(op.operands[j])) != leaves.end()) {
          store(op.operands[i]);
        }
      }
    }
  }

  // A map that can share the stage of what it reads costs nothing to store.
  void store_what_is_dear_to_repeat(const Value* operand, int64_t affordable) {
    if (is_stored(operand) || known_splat(operand) != nullptr) return;
    if (operand->op->attributes.has("recomputed") ||
        (affordable > 0 && demands_[operand].feeds_attention && is_of_positions(operand)))
      return;
    if (is_addressable(*operand->op)) {
      for (const Value* piece : operand->op->operands)
        store_what_is_dear_to_repeat(piece, affordable);
      return;
    }
    const Expression expression = expression_of(operand);
    const auto has_stage = [](const Value* leaf) {
      return leaf->op != nullptr &&
             (is_tensor_core_product(leaf->op->kind) || parallel_reduction(*leaf->op));
    };
    if (expression.cost > affordable || std::ranges::any_of(expression.leaves, has_stage)) {
      store(operand);
    }
  }

  // A factorization has few threads, and gives a whole right-hand side to one of them.
  void store_dear_pieces(const Value* operand) {
    const Expression expression = expression_of(operand);
    if (expression.cost <= kMostFactorizedCost && !expression.has_loop) return;
    const Op& op = *operand->op;
    if (!is_view(op.kind) && op.kind != OpKind::kConcatenate) return store(operand);
    for (const Value* piece : op.operands) store_dear_pieces(piece);
  }

  // A warp goes through the branches of many short pieces one by one, and waits for the loads of
  // each that computes. A piece that can share the stage of what it reads is better stored there.
  void store_pieces_with_their_inputs(const Op& concatenation) {
    if (options_.on_chip || concatenation.operands.size() < kManyPieces ||
        concatenation.result()->type.elements() > options_.small_stage) {
      return;
    }
    for (const Value* operand : concatenation.operands) {
      const Value* piece = core_of(operand);
      if (is_stored(piece) || !has_trait(piece->op->kind, kElementwise)) continue;
      const auto is_its_input = [&](const Value* leaf) {
        return leaf->op != nullptr && has_trait(leaf->op->kind, kElementwise) &&
               leaf->type.elements() == piece->type.elements();
      };
      if (std::ranges::none_of(expression_of(piece).leaves, is_its_input)) continue;
      store(piece);
      for (; operand != piece; operand = operand->op->operands[0])
        expressions_[operand] = {1, {piece}};
    }
  }

  // Every block copies the matrices, and every round reads the other tensors.
  void store_what_attention_reads(const Op& op) {
    const FlashAttention attention = flash_attention_of(op);
    const std::vector<size_t> tables = attention.tables();
    for (size_t i = 0; i < op.operands.size(); ++i) {
      // With tiles, a tensor that is the same for all rows is copied as they are.
      const bool may_compute = std::ranges::count(tables, i) > 0 &&
                               (attention.tiles.groups == 0 || op.operands[i]->type.dims[1] > 1);
      store_what_is_dear_to_repeat(op.operands[i], may_compute ? kMostLhsCost : 0);
    }
  }

  bool is_worth_fusing(const Value* value, const Expression& expression) {
    const Demand& demand = demands_[value];
    if (value->op->operands.empty() || (demand.addressed && is_addressable(*value->op)))
      return true;
    if (value->op->attributes.has("recomputed") ||
        (demand.feeds_attention && is_of_positions(value)))
      return true;
    const auto is_its_contraction = [&](const Value* leaf) {
      return defined_by(leaf, OpKind::kContraction) != nullptr &&
             leaf->type.elements() == value->type.elements();
    };
    if (demand.rearranged && std::ranges::any_of(expression.leaves, is_its_contraction))
      return false;
    const auto elements = static_cast<double>(value->type.elements());
    const auto cost = static_cast<double>(expression.cost);
    int64_t bytes_read = 0;
    for (const Value* leaf : expression.leaves) {
      bytes_read +=
          std::min(leaf->type.elements(), value->type.elements()) * storage_bytes(leaf->type.dtype);
    }
    const bool reads_no_more = bytes_read <= value->type.bytes() + value->type.bytes() / 2;
    if (demand.inside_loop) return cost <= 2 && reads_no_more;
    if (cost * demand.uses > kMostCost && demand.uses > 1) return false;
    if (demand.elements <= elements) return true;

    const bool repeats_little = (demand.elements - elements) * cost <= options_.free_instructions;
    const bool is_broadcast = demand.elements > demand.uses * elements;
    // About what a GPU computes in the time that storing and loading the element would take.
    const double affordable = 12.0 * std::max(storage_bytes(value->type.dtype), 2);
    if (is_broadcast) {
      const bool is_cheaper_again = reads_no_more && !options_.on_chip &&
                                    (demand.elements / elements - 1) * cost <= affordable;
      return cost <= 2 || (repeats_little && cost <= 64) || is_cheaper_again;
    }
    // A gather of a few elements repeats only those.
    const double repeated = std::min(demand.elements / elements - 1, 1.0);
    return (reads_no_more && repeated * cost <= affordable && !options_.on_chip) ||
           (demand.rearranged && repeats_little && cost <= 160);
  }

  // Other kernels compute the same terms, and must get the same bits.
  void mark_attention_terms(const Region& terms) {
    for (const auto& op : terms.ops) {
      result_.privates.contractible.erase(op->result());
      if ((op->kind == OpKind::kDivide || op->kind == OpKind::kExponential) &&
          op->result()->type.dtype == DType::kF32) {
        result_.privates.coarse.insert(op->result());
      }
    }
  }

  void find_private_values(const Region& body) {
    UseCounts uses = count_uses(body);
    const auto is_private = [&](const Value* value, OpKind kind) {
      return defined_by(value, kind) != nullptr && value->type.dtype >= DType::kF32 &&
             uses[value] == 1 && !is_stored(value);
    };
    for_each_op(body, [&](const Op& op) {
      if (op.kind == OpKind::kFlashAttention) return mark_attention_terms(op.regions[0]);
      if (op.attributes.has("coarse")) result_.privates.coarse.insert(op.result());
      const bool sums =
          op.kind == OpKind::kReduce && simple_combiner(op.regions[0]) == OpKind::kAdd;
      const bool adds = op.kind == OpKind::kAdd || op.kind == OpKind::kSubtract;
      const bool narrows = op.kind == OpKind::kConvert && is_narrow_float(op.result()->type.dtype);
      for (const Value* operand : op.operands) {
        if ((adds || (sums && operand == op.operands[0])) &&
            is_private(operand, OpKind::kMultiply)) {
          result_.privates.contractible.insert(operand);
        }
        if (narrows && operand->type.dtype == DType::kF32 && is_private(operand, OpKind::kDivide)) {
          result_.privates.coarse.insert(operand);
        }
      }
    });
  }

  FusionOptions options_;
  StoredValues result_;
  std::unordered_map<const Value*, Demand> demands_;
  std::unordered_map<const Value*, Expression> expressions_;
};

}  // namespace

// Small stages run far below the card's rate: an eighth of it is typical.
FusionOptions FusionOptions::for_kernels(const CostModel& costs) {
  return {.free_instructions = costs.prices().kernel / costs.spread(8, 0),
          .small_stage = costs.elements_of_a_launch()};
}

StoredValues choose_stored_values(const Region& body, const FusionOptions& options) {
  return Chooser(body, options).take();
}

std::optional<ReductionShape> parallel_reduction(const Op& op) {
  if (op.kind != OpKind::kReduce || !op.attributes.has("commutative")) return std::nullopt;
  const std::optional<ReductionShape> shape = reduction_shape(op);
  if (!shape || shape->reduced <= (shape->inner == 1 ? 1 : kShortColumn)) return std::nullopt;
  return shape;
}

bool is_thunk(OpKind kind) {
  if (has_trait(kind, kEffect)) return true;
  return is_control_flow(kind) || kind == OpKind::kMatmul || kind == OpKind::kLoopKernel ||
         kind == OpKind::kLibraryConvolution || kind == OpKind::kRoutine || kind == OpKind::kMove;
}

}  // namespace reprise::fusion
