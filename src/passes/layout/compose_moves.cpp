#include <algorithm>
#include <map>
#include <unordered_map>

#include "index/op_maps.h"
#include "ir/axis_rules.h"
#include "ir/builder.h"
#include "ir/queries.h"
#include "passes/cleanup/fold_constants.h"
#include "passes/passes.h"
#include "reference/interpreter.h"

namespace reprise::passes {
namespace {

// Each lane's elements are followed one by one, and each source is a branch.
constexpr int64_t kMostElementsOfALane = 256;
constexpr size_t kMostMovedSources = 32;
constexpr size_t kManySources = 6;

int64_t elements_of_a_lane(const Value* value) {
  return value->type.elements() / value->type.dims[0];
}

size_t moved_operands(const Op& op) { return op.kind == OpKind::kGather ? 1 : op.operands.size(); }

// Whether it only moves elements within each row along the first axis, in a way that is known.
bool is_move(const Op* op) {
  if (op == nullptr || !(is_view(op->kind) || op->kind == OpKind::kConcatenate ||
                         (op->kind == OpKind::kGather && known_constant(op->operands[1])))) {
    return false;
  }
  const TensorType& type = op->result()->type;
  if (type.rank() == 0 || type.elements() == 0 ||
      elements_of_a_lane(op->result()) > kMostElementsOfALane) {
    return false;
  }
  for (size_t i = 0; i < moved_operands(*op); ++i) {
    const Value* operand = op->operands[i];
    if (operand->type.rank() == 0 || operand->type.dims[0] != type.dims[0] ||
        elements_of_a_lane(operand) > kMostElementsOfALane) {
      return false;
    }
    if (op->kind == OpKind::kReshape) continue;
    const auto [kind, axis, stride, first] = axis_source(*op, 0, i);
    if (kind != AxisSource::Kind::kRow || axis != 0 || stride != 1 || first != 0) return false;
  }
  return op->kind != OpKind::kGather || axis_source(*op, 0, 1).kind == AxisSource::Kind::kWhole;
}

class Composer {
 public:
  // Null unless the value is a gather of moves that branch or look up tables themselves.
  Value* compose(Builder& builder, const Op& op) {
    if (op.kind != OpKind::kGather || !is_move(&op) || depth_of(op.operands[0]) < 2) return nullptr;
    const Array places = follow(op);
    std::map<int64_t, int64_t> starts;
    for (int64_t i = 0; i < places.elements(); ++i)
      starts.emplace(places.integer(i) / kMostElementsOfALane, 0);
    if (starts.size() > kMostMovedSources) return nullptr;

    const TensorType& type = op.result()->type;
    Values pieces;
    int64_t length = 0;
    for (auto& [source, start] : starts) {
      const int64_t own = elements_of_a_lane(sources_[source]);
      pieces.push_back(builder.reshape(sources_[source], {type.dims[0], own}));
      start = length;
      length += own;
    }
    Array table({DType::kI32, {places.elements()}});
    for (int64_t i = 0; i < places.elements(); ++i) {
      const int64_t place = places.integer(i);
      table.set_bits(i, starts.at(place / kMostElementsOfALane) + place % kMostElementsOfALane);
    }
    Value* joined = builder.concatenate(pieces, 1);
    Value* picked = builder.take(joined, builder.constant(table), 1);
    if (pieces.size() >= kManySources) picked->op->attributes.set("alone", int64_t{1});
    return builder.reshape(picked, type.dims);
  }

 private:
  // The most concatenations and gathers on a way back to the sources. A gather counts as two.
  int depth_of(const Value* value) {
    if (const auto known = depths_.find(value); known != depths_.end()) return known->second;
    const Op* op = value->op;
    int depth = 0;
    if (!is_move(op)) return depth;
    for (size_t i = 0; i < moved_operands(*op); ++i)
      depth = std::max(depth, depth_of(op->operands[i]));
    return depths_[value] = depth + (op->kind == OpKind::kGather ? 2 : is_view(op->kind) ? 0 : 1);
  }

  // For each element of one lane: its source's number and its place there, in one integer.
  Array places_of(Value* value) {
    if (const auto known = places_.find(value); known != places_.end()) return known->second;
    if (is_move(value->op)) return places_[value] = follow(*value->op);
    Array places(of_one_lane(value));
    for (int64_t i = 0; i < places.elements(); ++i)
      places.set_bits(i, std::ssize(sources_) * kMostElementsOfALane + i);
    sources_.push_back(value);
    return places_[value] = places;
  }

  Array follow(const Op& op) {
    Region lane;
    std::vector<Array> operands;
    for (size_t i = 0; i < op.operands.size(); ++i) {
      operands.push_back(i < moved_operands(op) ? places_of(op.operands[i])
                                                : expanded_constant(op.operands[i]));
      lane.add_argument(operands.back().type());
    }
    const Op* narrowed = lane.append(op.kind, lane.argument_values(), {of_one_lane(op.result())},
                                     with_rows(op, 0, 1));
    return reference::interpret_op(*narrowed, operands)[0];
  }

  static TensorType of_one_lane(const Value* value) {
    TensorType type{DType::kI32, value->type.dims};
    type.dims[0] = 1;
    return type;
  }

  Values sources_;
  std::unordered_map<const Value*, Array> places_;
  std::unordered_map<const Value*, int> depths_;
};

}  // namespace

void compose_moves(Region& body) {
  Composer composer;
  rewrite(body, [&](Builder& builder, Op& op) -> std::optional<Values> {
    Value* composed = composer.compose(builder, op);
    return composed != nullptr ? std::optional(Values{composed}) : std::nullopt;
  });
}

}  // namespace reprise::passes
