#include "ir/builder.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "ir/queries.h"

namespace reprise::inline ir {
namespace {

void remap(Values& values, const ValueMap& map) {
  for (Value*& value : values) {
    if (const auto found = map.find(value); found != map.end()) value = found->second;
  }
}

Values copy_ops(Builder& builder, const Region& region, const Values& arguments, ValueMap& map);

Region copy_region(const Region& region, ValueMap& map) {
  Region copy;
  for (const auto& argument : region.arguments) copy.add_argument(argument->type);
  Builder builder(copy);
  copy.results = copy_ops(builder, region, copy.argument_values(), map);
  return copy;
}

Values copy_ops(Builder& builder, const Region& region, const Values& arguments, ValueMap& map) {
  for (size_t i = 0; i < arguments.size(); ++i) map[region.arguments[i].get()] = arguments[i];
  for (const auto& op : region.ops) builder.copy(*op, map);
  Values results = region.results;
  remap(results, map);
  return results;
}

void rewrite_region(Region& region, const Rule& rule, Reach reach, ValueMap& map) {
  Builder builder(region, &rule);
  std::vector<const Value*> replaced;
  for (auto& op : std::exchange(region.ops, {})) {
    remap(op->operands, map);
    for (Region& nested : op->regions) {
      if (reach == Reach::kEveryRegion ||
          (reach == Reach::kTensorRegions && is_control_flow(op->kind))) {
        rewrite_region(nested, rule, reach, map);
      } else {
        replace_uses(nested, map);
      }
    }
    const Values before = op->result_values();
    const Values after = builder.insert(std::move(op));
    for (size_t i = 0; i < before.size(); ++i) {
      if (before[i] == after[i]) continue;
      map[before[i]] = after[i];
      replaced.push_back(before[i]);
    }
  }
  remap(region.results, map);
  // These values die with the builder, and new ones may get their addresses.
  for (const Value* value : replaced) map.erase(value);
}

}  // namespace

bool Builder::has_added(const Op& op) const {
  return std::any_of(region_.ops.rbegin(), region_.ops.rend(),
                     [&](const auto& own) { return own.get() == &op; });
}

Values Builder::insert(std::unique_ptr<Op> op) {
  if (rule_ != nullptr) {
    const Location outer = std::exchange(location_, op->location);
    std::optional<Values> replacement = (*rule_)(*this, *op);
    location_ = outer;
    if (replacement) {
      expect(types_of(*replacement) == types_of(op->result_values()), "a rewrite changed a type");
      replaced_.push_back(std::move(op));
      return std::move(*replacement);
    }
  }
  return region_.ops.emplace_back(std::move(op))->result_values();
}

Values Builder::add(OpKind kind, Values operands, const std::vector<TensorType>& types,
                    Attributes attributes, std::vector<Region> regions) {
  Region holder;
  holder.append(kind, std::move(operands), types, std::move(attributes), location_)->regions =
      std::move(regions);
  return insert(std::move(holder.ops[0]));
}

Value* Builder::add_one(OpKind kind, Values operands, const TensorType& type,
                        Attributes attributes) {
  return add(kind, std::move(operands), {type}, std::move(attributes))[0];
}

Values Builder::splice(const Region& region, const Values& arguments) {
  ValueMap map;
  const Location outer = location_;
  Values results = copy_ops(*this, region, arguments, map);
  location_ = outer;
  return results;
}

void Builder::copy(const Op& op, ValueMap& map) {
  Values operands = op.operands;
  remap(operands, map);
  std::vector<Region> regions;
  for (const Region& nested : op.regions) regions.push_back(copy_region(nested, map));
  set_location(op.location);
  const Values results =
      add(op.kind, operands, types_of(op.result_values()), op.attributes, std::move(regions));
  for (size_t i = 0; i < results.size(); ++i) {
    map[op.result(i)] = results[i];
    if (results[i]->name.empty()) results[i]->name = op.result(i)->name;
  }
}

Value* Builder::again(Value* value, ValueMap& known, const std::function<Value*(Value*)>& given) {
  if (const auto found = known.find(value); found != known.end()) return found->second;
  if (Value* own = given(value)) return known[value] = own;
  const Op& op = *value->op;
  for (Value* used : values_used_by(op)) again(used, known, given);
  copy(op, known);
  return known.at(value);
}

Values Builder::choose(Value* condition, const Values& otherwise, Region then,
                       Attributes attributes) {
  std::vector<Region> regions(1);
  regions[0].results = otherwise;
  regions.push_back(std::move(then));
  return add(OpKind::kCase, {convert(condition, DType::kI32)}, types_of(otherwise),
             std::move(attributes), std::move(regions));
}

Value* Builder::constant(const Array& array) {
  return add_one(OpKind::kConstant, {}, array.type(), {{"value", array}});
}

Value* Builder::splat(const Array& scalar, const Dims& dims) {
  return add_one(OpKind::kConstant, {}, {scalar.dtype(), dims}, {{"value", scalar.reshaped({})}});
}

Value* Builder::splat(const TensorType& type, double number) {
  return splat(Array::scalar(type.dtype, number), type.dims);
}

Value* Builder::iota(const TensorType& type, int64_t axis) {
  return add_one(OpKind::kIota, {}, type, {{"iota_dimension", axis}});
}

Value* Builder::map(OpKind kind, const Values& operands) {
  return add_one(kind, operands, operands.back()->type);
}

Value* Builder::compare(const char* direction, Value* a, Value* b, bool total_order) {
  return add_one(OpKind::kCompare, {a, b}, {DType::kBool, a->type.dims},
                 {{"comparison_direction", std::string(direction)},
                  {"total_order", static_cast<int64_t>(total_order)}});
}

Value* Builder::convert(Value* value, DType dtype) {
  if (value->type.dtype == dtype) return value;
  return add_one(OpKind::kConvert, {value}, {dtype, value->type.dims});
}

Value* Builder::bitcast(Value* value, DType dtype) {
  if (value->type.dtype == dtype) return value;
  return add_one(OpKind::kBitcastConvert, {value}, {dtype, value->type.dims});
}

Value* Builder::sum(Value* terms, const Dims& axes) {
  const DType dtype = terms->type.dtype;
  return reduce({terms, splat({dtype, {}}, 0)}, axes, combiner_region(OpKind::kAdd, dtype))[0];
}

Value* Builder::held(Value* value) {
  return add_one(OpKind::kConvert, {value}, value->type, {{"held", int64_t{1}}});
}

Value* Builder::same_view(const Op& view, Value* operand) {
  if (operand == nullptr) return nullptr;
  return add_one(view.kind, {operand}, {operand->type.dtype, view.result()->type.dims},
                 view.attributes);
}

Value* Builder::reshape(Value* value, const Dims& dims) {
  if (value->type.dims == dims) return value;
  return add_one(OpKind::kReshape, {value}, {value->type.dtype, dims});
}

Value* Builder::transpose(Value* value, const Dims& permutation) {
  if (std::is_sorted(permutation.begin(), permutation.end())) return value;
  return add_one(OpKind::kTranspose, {value},
                 {value->type.dtype, pick(value->type.dims, permutation)},
                 {{"permutation", permutation}});
}

Value* Builder::broadcast(Value* value, const Dims& dims, const Dims& axes) {
  if (value->type.dims == dims && std::is_sorted(axes.begin(), axes.end())) return value;
  return add_one(OpKind::kBroadcastInDim, {value}, {value->type.dtype, dims},
                 {{"broadcast_dimensions", axes}});
}

Value* Builder::reverse(Value* value, const Dims& axes) {
  if (axes.empty()) return value;
  return add_one(OpKind::kReverse, {value}, value->type, {{"dimensions", axes}});
}

Value* Builder::slice(Value* value, const Dims& starts, const Dims& sizes) {
  if (value->type.dims == sizes) return value;
  Dims limits = starts;
  for (size_t axis = 0; axis < limits.size(); ++axis) limits[axis] += sizes[axis];
  return add_one(
      OpKind::kSlice, {value}, {value->type.dtype, sizes},
      {{"start_indices", starts}, {"limit_indices", limits}, {"strides", Dims(sizes.size(), 1)}});
}

Value* Builder::pad(Value* value, Value* fill, const Dims& low, const Dims& high, Dims interior) {
  interior.resize(low.size());
  if (all_are(low, 0) && all_are(high, 0) && all_are(interior, 0)) return value;
  TensorType type = value->type;
  for (size_t axis = 0; axis < low.size(); ++axis) {
    int64_t& size = type.dims[axis];
    size += low[axis] + high[axis] + std::max<int64_t>(size - 1, 0) * interior[axis];
  }
  return add_one(
      OpKind::kPad, {value, fill}, type,
      {{"edge_padding_low", low}, {"edge_padding_high", high}, {"interior_padding", interior}});
}

Value* Builder::concatenate(const Values& pieces, int64_t axis) {
  if (pieces.size() == 1) return pieces[0];
  TensorType type = pieces[0]->type;
  for (size_t i = 1; i < pieces.size(); ++i) type.dims[axis] += pieces[i]->type.dims[axis];
  return add_one(OpKind::kConcatenate, pieces, type, {{"dimension", axis}});
}

Value* Builder::take(Value* values, Value* positions, int64_t axis) {
  const Dims& own = positions->type.dims;
  Dims sizes = values->type.dims;
  Dims dims = sizes;
  sizes[axis] = 1;
  dims.insert(dims.erase(dims.begin() + axis), own.begin(), own.end());
  Dims batch_axes = iota_dims(std::ssize(own));
  for (int64_t& batch_axis : batch_axes) batch_axis += axis;
  return add_one(OpKind::kGather, {values, positions}, {values->type.dtype, dims},
                 {{"offset_dims", other_axes(std::ssize(dims), batch_axes)},
                  {"collapsed_slice_dims", Dims{axis}},
                  {"operand_batching_dims", Dims{}},
                  {"start_indices_batching_dims", Dims{}},
                  {"start_index_map", Dims{axis}},
                  {"index_vector_dim", positions->type.rank()},
                  {"slice_sizes", sizes}});
}

Value* Builder::take_in_rows(Value* values, int64_t axis, Value* positions) {
  const Dims& own = positions->type.dims;
  Dims sizes = values->type.dims;
  Dims dims = sizes;
  sizes[0] = sizes[axis] = 1;
  dims.insert(dims.erase(dims.begin() + axis), own.begin() + 1, own.end());
  Dims batch_axes = iota_dims(std::ssize(own));
  for (size_t i = 1; i < own.size(); ++i) batch_axes[i] += axis - 1;
  return add_one(OpKind::kGather, {values, positions}, {values->type.dtype, dims},
                 {{"offset_dims", other_axes(std::ssize(dims), batch_axes)},
                  {"collapsed_slice_dims", Dims{axis}},
                  {"operand_batching_dims", Dims{0}},
                  {"start_indices_batching_dims", Dims{0}},
                  {"start_index_map", Dims{axis}},
                  {"index_vector_dim", positions->type.rank()},
                  {"slice_sizes", sizes}});
}

Value* Builder::dot(Value* lhs, Value* rhs, DType dtype, Attributes attributes) {
  const auto free_sizes = [&](const Value* operand, const std::string& side) {
    const Dims used = concat(attributes.dims(side + "_batching_dimensions"),
                             attributes.dims(side + "_contracting_dimensions"));
    return pick(operand->type.dims, other_axes(operand->type.rank(), used));
  };
  const Dims batch = pick(lhs->type.dims, attributes.dims("lhs_batching_dimensions"));
  const Dims dims = concat(concat(batch, free_sizes(lhs, "lhs")), free_sizes(rhs, "rhs"));
  return add_one(OpKind::kDotGeneral, {lhs, rhs}, {dtype, dims}, std::move(attributes));
}

Values Builder::reduce(const Values& operands, const Dims& axes, Region reducer, Attributes extra) {
  const TensorType& input = operands[0]->type;
  const Dims kept = pick(input.dims, other_axes(input.rank(), axes));
  std::vector<TensorType> types;
  for (const Value* result : reducer.results) types.push_back({result->type.dtype, kept});
  extra.set("dimensions", axes);
  std::vector<Region> regions;
  regions.push_back(std::move(reducer));
  return add(OpKind::kReduce, operands, types, std::move(extra), std::move(regions));
}

Values Builder::reduce_in_order(const Values& operands, const Dims& axes, Region reducer) {
  Dims dims = operands[0]->type.dims;
  const Dims ones(dims.size(), 1);
  const Dims none(dims.size(), 0);
  Dims window = ones;
  for (const int64_t axis : axes) std::swap(window[axis], dims[axis]);
  std::vector<TensorType> types;
  for (const Value* result : reducer.results) types.push_back({result->type.dtype, dims});
  std::vector<Region> regions;
  regions.push_back(std::move(reducer));
  return add(OpKind::kReduceWindow, operands, types,
             {{"window_dimensions", window},
              {"window_strides", ones},
              {"base_dilations", ones},
              {"window_dilations", ones},
              {"padding_low", none},
              {"padding_high", none}},
             std::move(regions));
}

Region clone_region(const Region& region, ValueMap renamed) { return copy_region(region, renamed); }

Region combiner_region(OpKind kind, DType dtype) {
  Region region;
  Value* a = region.add_argument({dtype, {}});
  Value* b = region.add_argument({dtype, {}});
  region.results = {Builder(region).map(kind, {a, b})};
  return region;
}

void rewrite(Region& region, const Rule& rule, Reach reach) {
  ValueMap map;
  rewrite_region(region, rule, reach, map);
}

void restore_order(Region& region) {
  std::unordered_map<const Op*, std::unique_ptr<Op>> unplaced;
  std::vector<const Op*> pending;
  for (; !region.ops.empty(); region.ops.pop_back()) {
    pending.push_back(region.ops.back().get());
    unplaced[pending.back()] = std::move(region.ops.back());
  }
  std::unordered_set<const Op*> waiting;
  while (!pending.empty()) {
    const Op* op = pending.back();
    const size_t count = pending.size();
    if (unplaced.contains(op)) {
      for (const Value* value : values_used_by(*op)) {
        if (unplaced.contains(value->op)) pending.push_back(value->op);
      }
      if (pending.size() > count) {
        expect(waiting.insert(op).second, "an op depends on its own result");
        continue;
      }
      region.ops.push_back(std::move(unplaced.extract(op).mapped()));
    }
    pending.pop_back();
  }
}

void for_each_body(Region& region, const std::function<void(Region&)>& visit) {
  visit(region);
  for (const auto& op : region.ops) {
    if (!is_control_flow(op->kind)) continue;
    for (Region& nested : op->regions) for_each_body(nested, visit);
  }
}

void replace_uses(Region& region, const ValueMap& replacements) {
  for (const auto& op : region.ops) {
    remap(op->operands, replacements);
    for (Region& nested : op->regions) replace_uses(nested, replacements);
  }
  remap(region.results, replacements);
}

}  // namespace reprise::inline ir
