#include "passes/patterns/attention/joined_scores.h"

#include <algorithm>
#include <map>

#include "ir/builder.h"

namespace reprise::passes {
namespace {

constexpr size_t kMostPieces = 4;
// Back to the pad or the concatenation that is the gradient of the slices.
constexpr int kMostStepsToAPad = 8;

class JoinedScores {
 public:
  JoinedScores(const Op& join, Builder& builder)
      : join_(join), axis_(join.attributes.integer("dimension")), builder_(builder) {
    for (const Value* piece : join.operands)
      starts_.push_back(starts_.back() + piece->type.dims[axis_]);
  }

  // Whether all that follows from the join, element by element, ends in ops that can take pieces.
  bool find_ends(const Users& users, const UseCounts& uses) {
    for (ValueList pending = {join_.result()}; !pending.empty();) {
      const Value* value = pending.back();
      pending.pop_back();
      if (!whole_.insert(value).second) continue;
      if (!users.contains(value) || std::ssize(users.at(value)) != uses.at(value)) return false;
      for (const Op* user : users.at(value)) {
        if (has_trait(user->kind, kElementwise)) {
          pending.push_back(user->result());
        } else if (!reduces_rows(*user) && !piece_taken_by(*user)) {
          return false;
        } else if (std::ranges::count(ends_, user) == 0) {
          ends_.push_back(user);
        }
      }
    }
    return true;
  }

  void replace_ends(ValueMap& replacements) {
    for (const Op* end : ends_) {
      builder_.set_location(end->location);
      const std::optional<size_t> taken = piece_taken_by(*end);
      replacements[end->result()] = taken ? piece(end->operands[0], *taken) : reduced(*end);
    }
  }

 private:
  // Each piece starts from the initial value.
  bool reduces_rows(const Op& op) const {
    if (op.kind != OpKind::kReduce || op.attributes.dims("dimensions") != Dims{axis_}) return false;
    const std::optional<OpKind> combiner = simple_combiner(op.regions[0]);
    return combiner == OpKind::kMaximum ||
           (combiner == OpKind::kAdd && is_splat_of(op.operands[1], 0));
  }

  Dims start_of(size_t i) const {
    Dims start(join_.result()->type.dims.size());
    start[axis_] = starts_[i];
    return start;
  }

  // The piece that lies there and has the shape of this tensor.
  std::optional<size_t> piece_at(const Dims& start, const Value* tensor) const {
    for (size_t i = 0; i < join_.operands.size(); ++i) {
      if (start == start_of(i) && tensor->type.dims == join_.operands[i]->type.dims) return i;
    }
    return std::nullopt;
  }

  std::optional<size_t> piece_taken_by(const Op& op) const {
    if (op.kind != OpKind::kSlice || product(op.attributes.dims("strides")) != 1)
      return std::nullopt;
    return piece_at(op.attributes.dims("start_indices"), op.result());
  }

  std::optional<size_t> piece_padded_by(const Op& op) const {
    if (op.kind != OpKind::kPad || std::ranges::max(op.attributes.dims("interior_padding")) > 0)
      return std::nullopt;
    return piece_at(op.attributes.dims("edge_padding_low"), op.operands[0]);
  }

  bool joins_alike(const Op& op) const {
    const auto dims_of = [](const Value* value) { return value->type.dims; };
    return op.kind == OpKind::kConcatenate &&
           std::ranges::equal(op.operands, join_.operands, {}, dims_of, dims_of);
  }

  Value* piece(Value* value, size_t i, int steps = kMostStepsToAPad) {
    if (value->type.rank() == 0) return value;
    Value*& known = pieces_[{value, i}];
    if (known != nullptr) return known;
    const Dims& dims = join_.operands[i]->type.dims;
    const Op* op = value->op;
    if (op != nullptr && joins_alike(*op)) return known = op->operands[i];
    if (const auto padded = op != nullptr ? piece_padded_by(*op) : std::nullopt)
      return known = padded == i ? op->operands[0] : builder_.broadcast(op->operands[1], dims);
    if (op == nullptr || !has_trait(op->kind, kElementwise) ||
        (steps == 0 && !whole_.contains(value)))
      return known = builder_.slice(value, start_of(i), dims);
    Values operands;
    for (Value* operand : op->operands)
      operands.push_back(piece(operand, i, whole_.contains(value) ? kMostStepsToAPad : steps - 1));
    return known = builder_.add_one(op->kind, operands, {value->type.dtype, dims}, op->attributes);
  }

  Value* reduced(const Op& reduce) {
    Value* total = nullptr;
    for (size_t i = 0; i < join_.operands.size(); ++i) {
      Value* own = builder_.reduce({piece(reduce.operands[0], i), reduce.operands[1]}, {axis_},
                                   clone_region(reduce.regions[0]), reduce.attributes)[0];
      total = total == nullptr
                  ? own
                  : builder_.map(simple_combiner(reduce.regions[0]).value(), {total, own});
    }
    return total;
  }

  const Op& join_;
  int64_t axis_;
  Builder& builder_;
  Dims starts_ = {0};
  ValueSet whole_;
  std::vector<const Op*> ends_;
  std::map<std::pair<const Value*, size_t>, Value*> pieces_;
};

}  // namespace

bool split_joined_scores(Region& region, const std::unordered_set<const Op*>& joins,
                         const Users& users) {
  if (joins.empty()) return false;
  const UseCounts uses = count_uses(region);
  std::vector<const Op*> in_order;
  for (const auto& op : region.ops) {
    if (joins.contains(op.get()) && op->operands.size() <= kMostPieces)
      in_order.push_back(op.get());
  }
  Builder builder(region);
  ValueMap replacements;
  for (const Op* join : in_order) {
    JoinedScores scores(*join, builder);
    if (scores.find_ends(users, uses)) scores.replace_ends(replacements);
  }
  replace_uses(region, replacements);
  restore_order(region);
  return !replacements.empty();
}

}  // namespace reprise::passes
