#include "passes/loops/division.h"

#include <algorithm>
#include <utility>

#include "index/op_maps.h"
#include "ir/queries.h"

namespace reprise::passes {
namespace {

// Up to this many rows beyond its own, a part would rather repeat its neighbours' work than wait.
constexpr int64_t kMostHaloRows = 32;
// A team shares a reduction of this many elements even if nothing else divides it.
constexpr int64_t kHeavyReduction = 1 << 14;
// A product with this few terms, such as of points' coordinates, is larger than its factors.
constexpr int64_t kShortSum = 16;

// The smallest window that covers them all.
Need hull(const Needs& needs) {
  Need all = needs.empty() ? std::nullopt : needs[0];
  for (const Need& need : needs) {
    if (!all || !need || !all->is_aligned_with(*need)) return std::nullopt;
    const int64_t end = std::max(all->first + all->extent, need->first + need->extent);
    all->first = std::min(all->first, need->first);
    all->extent = end - all->first;
  }
  return all;
}

// Of equally long ones, the last.
int64_t longest_axis(const Dims& dims, const Dims& axes) {
  return *std::max_element(axes.rbegin(), axes.rend(),
                           [&](int64_t a, int64_t b) { return dims[a] < dims[b]; });
}

// Goes forwards to find the axis that each value can be split along without an exchange, and then
// backwards to find the rows that its users need.
class Divider {
 public:
  Divider(const LoopFunction& function, const SplitAxes& matches, const Level& level,
          Coupling coupling)
      : function_(function),
        matches_(matches),
        level_(level),
        is_team_(coupling == Coupling::kTeam),
        stacks_(stack_values(function)),
        out_{level, coupling} {}

  std::optional<Division> divide() {
    inherit(function_.body);
    gather_needs(function_.body);
    for (size_t i = 0; i < function_.stacks; ++i) check_stack(function_.body.arguments[i].get());
    if (!possible_ || (!is_team_ && !out_.exchanged.empty())) return std::nullopt;
    return std::move(out_);
  }

 private:
  std::optional<int64_t> axis_of(const Value* value) const {
    const auto found = axes_.find(value);
    return found == axes_.end() ? std::nullopt : std::optional(found->second);
  }

  bool divides(const TensorType& type, int64_t axis) const {
    return type.dims[axis] % level_.parts == 0;
  }

  // A stack that is read may be split only as its readers are. Any other may take any axis that
  // all its updates span.
  void choose_stack_axis(const Value* stack) {
    const auto is_updated = [&](const Op& op) {
      return op.kind == OpKind::kDynamicUpdateSlice && origin_of(op.result()) == stack;
    };
    Dims spanned = iota_dims(stack->type.rank());
    for_each_op(function_.body, [&](const Op& op) {
      if (!is_updated(op)) return;
      std::erase_if(spanned, [&](int64_t axis) {
        return op.operands[1]->type.dims[axis] != stack->type.dims[axis] ||
               !divides(stack->type, axis);
      });
    });
    const auto match = matches_.find(stack);
    if (match != matches_.end() && contains(spanned, match->second)) {
      stack_axes_[stack] = match->second;
    } else if (is_team_ && !spanned.empty()) {
      stack_axes_[stack] = longest_axis(stack->type.dims, spanned);
    }
  }

  // The function's argument that a value of a stack descends from.
  const Value* origin_of(const Value* value) {
    if (!stacks_.contains(value)) return nullptr;
    if (value->op != nullptr) return origin_of(value->op->operands[value->index]);
    const auto carried = carried_from_.find(value);
    return carried == carried_from_.end() ? value : origin_of(carried->second);
  }

  Need stack_rows(const Value* value) {
    const auto axis = stack_axes_.find(origin_of(value));
    if (axis == stack_axes_.end()) return std::nullopt;
    return own_rows(value->type, axis->second, level_);
  }

  void adopt_match(const Value* value, const Value* model) {
    if (stacks_.contains(value)) {
      if (const Need rows = stack_rows(value)) axes_[value] = rows->axis;
    } else if (const auto match = matches_.find(model); match != matches_.end()) {
      axes_[value] = match->second;
      out_.rows[value] = own_rows(value->type, match->second, level_);
      // A lane beyond the end might never leave its loop.
      possible_ &= is_team_ || divides(value->type, match->second);
    }
  }

  void inherit(const Region& region) {
    if (&region == &function_.body) {
      for_each_op(region, [&](const Op& op) {
        for (size_t i = 0; op.kind == OpKind::kLoop && i < op.operands.size(); ++i) {
          carried_from_[op.regions[0].arguments[i].get()] = op.operands[i];
        }
      });
      for (size_t i = 0; i < function_.stacks; ++i) choose_stack_axis(region.arguments[i].get());
    }
    for (const auto& op : region.ops) {
      if (is_control_flow(op->kind) || stacks_.contains(op->result())) {
        for (const auto& result : op->results) adopt_match(result.get(), result.get());
        for (const Region& nested : op->regions) {
          for (const auto& argument : nested.arguments) {
            adopt_match(argument.get(), op->result(argument->index));
          }
          inherit(nested);
        }
        continue;
      }
      std::optional<int64_t> axis = inherited_axis(*op, axes_, level_);
      if (!axis) axis = axis_of_heavy_reduction(*op);
      for (size_t i = 0; axis && i < op->results.size(); ++i) axes_[op->result(i)] = *axis;
      if (axis && is_team_ && is_outer_product(*op)) outer_products_.insert(op->result());
    }
  }

  // Whether all that is split in a map comes from smaller values, as in u[:, None] * K. Exchanging
  // those is cheaper than exchanging the result, so its users may choose its axis.
  bool is_outer_product(const Op& op) const {
    const int64_t made = op.result()->type.elements();
    const int64_t read = op.operands[0]->type.elements();
    if (op.kind == OpKind::kBroadcastInDim && made > read) return true;
    const bool is_short_sum = op.kind == OpKind::kReduce && read <= kShortSum * made;
    return (has_operand_map(op.kind) || is_short_sum) &&
           std::ranges::all_of(op.operands, [&](const Value* operand) {
             return !axis_of(operand) || outer_products_.contains(operand);
           });
  }

  bool is_heavy(const Op& op) const {
    return is_team_ && op.kind == OpKind::kReduce &&
           op.operands[0]->type.elements() >= kHeavyReduction;
  }

  // Exchanging a product's operand is cheaper than exchanging a partial result from each part.
  std::optional<int64_t> axis_of_heavy_reduction(const Op& op) const {
    const TensorType& type = op.result()->type;
    if (!is_heavy(op) || type.rank() == 0) return std::nullopt;
    const int64_t axis = longest_axis(type.dims, iota_dims(type.rank()));
    return type.dims[axis] >= std::max<int64_t>(level_.parts, 16) ? std::optional(axis)
                                                                  : std::nullopt;
  }

  void need(const Value* value, const Need& rows) {
    if (value->op == nullptr || !is_taken_as_needed(*value->op)) {
      needs_[value].push_back(rows);
    } else if (!value->op->operands.empty()) {
      const auto through = rows ? operand_needs(*value->op, *rows) : std::nullopt;
      need(value->op->operands[0], through ? (*through)[0] : std::nullopt);
    }
  }

  // Once all its users are known.
  void settle(const Value* value) {
    if (stacks_.contains(value)) return check_stack(value);
    const Need rows = out_.rows_of(value);
    if (!rows) return;
    Needs wanted = needs_[value];
    wanted.push_back(rows);
    const Need all = hull(wanted);
    if (all == rows) return;
    const bool is_near =
        all && all->first >= -rows->step && all->first + all->extent <= 2 * rows->step;
    out_.exchanged[value] = is_near ? all : std::nullopt;
  }

  // Nothing orders one part's reads and another's writes of a stack.
  void check_stack(const Value* value) {
    const Need rows = stack_rows(value);
    for (const Need& wanted : needs_[value]) possible_ &= rows && wanted && rows->covers(*wanted);
  }

  void gather_needs(const Region& region) {
    // NOLINTNEXTLINE(modernize-loop-convert): clang 14 cannot parse libstdc++'s views.
    for (auto op = region.ops.rbegin(); op != region.ops.rend(); ++op) {
      if (is_taken_as_needed(**op)) continue;
      if (is_control_flow((*op)->kind)) {
        gather_control_flow(**op);
      } else if (stacks_.contains((*op)->result())) {
        gather_write(**op, stack_rows((*op)->result()), 1);
      } else if ((*op)->kind == OpKind::kShare) {
        const Value* last = (*op)->operands[0];
        const Need rows = out_.rows_of(last);
        gather_write(**op, rows && divides(last->type, rows->axis) ? rows : std::nullopt, 0);
      } else {
        gather_computation(**op);
      }
      for (const auto& result : (*op)->results) settle(result.get());
    }
  }

  void gather_control_flow(const Op& op) {
    for (const Region& region : op.regions) {
      for (const auto& result : op.results) {
        const Value* next = region.results[result->index];
        if (!stacks_.contains(result.get())) {
          need(next, out_.rows_of(result.get()));
        } else {
          possible_ &= origin_of(next) == origin_of(result.get());
        }
      }
      gather_needs(region);
      for (const auto& argument : region.arguments) settle(argument.get());
    }
    for (size_t i = 0; i < op.operands.size(); ++i) {
      if (op.kind == OpKind::kCase) {
        need(op.operands[i], std::nullopt);
      } else if (!stacks_.contains(op.result(i))) {
        need(op.operands[i], out_.rows_of(op.result(i)));
      }
    }
  }

  // Without rows, every part writes the same values in the same order, so the last write is right.
  void gather_write(const Op& op, const Need& rows, size_t source) {
    if (rows) out_.written[&op] = *rows;
    for (size_t i = source; i < op.operands.size(); ++i) {
      need(op.operands[i], i == source ? rows : std::nullopt);
    }
  }

  Need choose_rows(const Op& op) {
    Needs wanted;
    for (const auto& result : op.results) {
      wanted.insert(wanted.end(), needs_[result.get()].begin(), needs_[result.get()].end());
    }
    const TensorType& type = op.result()->type;
    const std::optional<int64_t> axis = axis_of(op.result());
    const Need all = hull(wanted);
    if (all && all->extent < type.dims[all->axis] && operand_needs(op, *all)) {
      const int64_t halo = is_heavy(op) ? 0 : kMostHaloRows;
      const bool is_near = all->extent <= all->step + halo;
      if (!axis || (is_near && (axis == all->axis || outer_products_.contains(op.result()))))
        return all;
    }
    return axis ? Need(own_rows(type, *axis, level_)) : std::nullopt;
  }

  std::optional<int64_t> partial_axis(const Op& op) const {
    if (op.kind != OpKind::kReduce) return std::nullopt;
    Dims reduced = op.attributes.dims("dimensions");
    const Dims& dims = op.operands[0]->type.dims;
    std::sort(reduced.begin(), reduced.end());
    std::erase_if(reduced, [&](int64_t axis) { return dims[axis] == 1; });
    // Only pieces of the outermost axis keep the elements' order.
    if (!op.attributes.has("commutative") && !reduced.empty()) reduced.resize(1);
    for (const Value* operand : op.operands) {
      const auto axis = axis_of(operand);
      if (axis && contains(reduced, *axis)) return axis;
    }
    if (!is_heavy(op) || reduced.empty() || dims[reduced[0]] < level_.parts) return std::nullopt;
    return reduced[0];
  }

  void gather_computation(const Op& op) {
    for (const Value* captured : captured_values(op)) need(captured, std::nullopt);
    Needs needs(op.operands.size());
    if (const Need rows = choose_rows(op)) {
      for (const auto& result : op.results) out_.rows[result.get()] = *rows;
      needs = *operand_needs(op, *rows);
    } else if (const auto axis = partial_axis(op)) {
      const Window own = out_.partial[&op] = own_rows(op.operands[0]->type, *axis, level_);
      possible_ &= is_team_ || op.attributes.has("any_lane");
      std::fill_n(needs.begin(), op.results.size(), own);
    }
    for (size_t i = 0; i < needs.size(); ++i) need(op.operands[i], needs[i]);
  }

  const LoopFunction& function_;
  const SplitAxes& matches_;
  Level level_;
  bool is_team_;
  std::unordered_set<const Value*> stacks_;
  std::unordered_map<const Value*, const Value*> carried_from_;
  SplitAxes stack_axes_;
  SplitAxes axes_;
  std::unordered_set<const Value*> outer_products_;
  std::unordered_map<const Value*, Needs> needs_;
  bool possible_ = true;
  Division out_;
};

}  // namespace

Need Division::rows_of(const Value* value) const {
  const auto found = rows.find(value);
  return found == rows.end() ? std::nullopt : Need(found->second);
}

void Division::widen(int64_t span) {
  const auto widen_all = [&](auto& windows) {
    for (auto& [key, window] : windows) window.extent += (span - 1) * window.step;
  };
  widen_all(rows);
  widen_all(partial);
  widen_all(written);
  level.parts -= span - 1;
  level.span = span;
}

bool is_taken_as_needed(const Op& op) {
  return is_view(op.kind) || op.kind == OpKind::kPart || op.kind == OpKind::kIota ||
         op.kind == OpKind::kConstant;
}

std::optional<Division> divide(const LoopFunction& function, const SplitAxes& matches,
                               const Level& level, Coupling coupling) {
  return Divider(function, matches, level, coupling).divide();
}

}  // namespace reprise::passes
