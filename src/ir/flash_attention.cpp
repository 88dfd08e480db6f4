#include "ir/flash_attention.h"

#include <algorithm>

namespace reprise::inline ir {
namespace {

constexpr int64_t kNoCombiner = -1;

}  // namespace

std::optional<size_t> FlashAttention::online_maximum() const {
  const bool is_online = origins.back().kind == Origin::Kind::kExponential;
  return is_online ? std::optional(origins.back().index) : std::nullopt;
}

ValueList FlashAttention::column_matrices(const Values& operands) const {
  ValueList matrices;
  const auto add = [&](const Value* matrix) {
    if (std::ranges::count(matrices, matrix) == 0) matrices.push_back(matrix);
  };
  for (const auto& [kind, index] : origins) {
    if (kind == Origin::Kind::kProduct) add(operands[index + 1]);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i].combiner && !is_transposed(operands[i])) add(operands[i]);
  }
  return matrices;
}

size_t FlashAttention::keys() const {
  return std::ranges::find(origins, Origin::Kind::kProduct, &Origin::kind)->index + 1;
}

size_t FlashAttention::values() const {
  return std::ranges::find_if(results, [](auto& one) { return !one.combiner; }) - results.begin();
}

std::vector<size_t> FlashAttention::tables() const {
  std::vector<size_t> operands;
  for (const auto& [kind, index] : origins) {
    if (kind == Origin::Kind::kTensor) operands.push_back(index);
  }
  for (const Quantised& matrix : quantised)
    operands.insert(operands.end(), matrix.factors.begin(), matrix.factors.end());
  if (visits) operands.push_back(visits->operand);
  return operands;
}

ValueList kept_terms(const FlashAttention& attention, const Region& region) {
  ValueSet early;
  ValueSet late;
  for (const auto& argument : region.arguments) {
    const bool is_late =
        attention.origins[argument->index].kind == FlashAttention::Origin::Kind::kReduction;
    (is_late ? late : early).insert(argument.get());
  }
  ValueList kept;
  const auto keep = [&](const Value* value) {
    if (!early.contains(value) || std::ranges::count(kept, value) > 0) return;
    if (value->op != nullptr ||
        attention.origins[value->index].kind != FlashAttention::Origin::Kind::kTensor) {
      kept.push_back(value);
    }
  };
  for (const auto& op : region.ops) {
    const auto reads = [&](const ValueSet& values) {
      return std::ranges::any_of(op->operands, [&](auto* one) { return values.contains(one); });
    };
    if (reads(late)) {
      late.insert(op->result());
      std::ranges::for_each(op->operands, keep);
    } else if (reads(early)) {
      early.insert(op->result());
    }
  }
  for (size_t i = 0; i < region.results.size(); ++i) {
    if (!attention.results[i].combiner) keep(region.results[i]);
  }
  return kept;
}

Attributes to_attributes(const FlashAttention& attention) {
  Dims combiners;
  Dims strides;
  Dims manners;
  for (const FlashAttention::Result& result : attention.results) {
    combiners.push_back(result.combiner ? static_cast<int64_t>(*result.combiner) : kNoCombiner);
    strides = concat(strides, result.strides);
    manners = concat(manners, {static_cast<int64_t>(result.factor.value_or(0)),
                               static_cast<int64_t>(result.kept.value_or(0)), result.selects_last,
                               result.has_wide_terms});
  }
  Dims origins;
  for (const auto& [kind, index] : attention.origins) {
    origins = concat(origins, {static_cast<int64_t>(kind), static_cast<int64_t>(index)});
  }
  Dims quantised;
  for (const auto& [codes, factors] : attention.quantised) {
    quantised = concat(quantised, {static_cast<int64_t>(codes), std::ssize(factors)});
    quantised.insert(quantised.end(), factors.begin(), factors.end());
  }
  const FlashAttention::Tiles& tiles = attention.tiles;
  Attributes attributes{
      {"sizes", Dims{attention.batch, attention.rows, attention.columns}},
      {"row_dims", attention.row_dims},
      {"combiners", combiners},
      {"strides", strides},
      {"origins", origins},
      {"quantised", quantised},
      {"decoding", Dims{attention.split, attention.warps, attention.slots}},
      {"manners", manners},
      {"tiles", Dims{tiles.groups, tiles.columns, tiles.resident, tiles.slots, tiles.parts,
                     tiles.by_groups, tiles.heads_together, tiles.last_first}}};
  if (attention.floor) attributes.set("floor", static_cast<int64_t>(*attention.floor));
  if (!attention.visits) return attributes;
  Dims visits = {static_cast<int64_t>(attention.visits->operand)};
  for (const auto& [argument, value] : attention.visits->shown)
    visits = concat(visits, {static_cast<int64_t>(argument), value});
  attributes.set("visits", visits);
  attributes.set("hides_scores", int64_t{attention.visits->hides_scores});
  attributes.set("dark_below", Array::scalar(DType::kF64, attention.visits->dark_below));
  return attributes;
}

FlashAttention flash_attention_of(const Op& op) {
  const Dims& sizes = op.attributes.dims("sizes");
  FlashAttention attention{sizes[0], sizes[1], sizes[2], op.attributes.dims("row_dims")};
  auto strides = op.attributes.dims("strides").begin();
  auto manner = op.attributes.dims("manners").begin();
  for (const int64_t combiner : op.attributes.dims("combiners")) {
    FlashAttention::Result& result = attention.results.emplace_back();
    if (combiner != kNoCombiner) result.combiner = static_cast<OpKind>(combiner);
    result.strides = {strides, strides + std::ssize(attention.row_dims)};
    strides += std::ssize(attention.row_dims);
    if (manner[0] > 0) result.factor = manner[0];
    if (manner[1] > 0) result.kept = manner[1];
    result.selects_last = manner[2] != 0;
    result.has_wide_terms = manner[3] != 0;
    manner += 4;
  }
  const Dims& origins = op.attributes.dims("origins");
  for (size_t i = 0; i < origins.size(); i += 2) {
    attention.origins.push_back({static_cast<FlashAttention::Origin::Kind>(origins[i]),
                                 static_cast<size_t>(origins[i + 1])});
  }
  const Dims& decoding = op.attributes.dims("decoding");
  attention.split = decoding[0];
  attention.warps = decoding[1];
  attention.slots = decoding[2];
  const Dims& quantised = op.attributes.dims("quantised");
  for (auto next = quantised.begin(); next != quantised.end(); next += 2 + next[1])
    attention.quantised.push_back({static_cast<size_t>(next[0]), {next + 2, next + 2 + next[1]}});
  const Dims& tiles = op.attributes.dims("tiles");
  attention.tiles = {tiles[0], tiles[1],      tiles[2], tiles[3],
                     tiles[4], tiles[5] != 0, tiles[6], tiles[7] != 0};
  if (op.attributes.has("floor")) attention.floor = op.attributes.integer("floor");
  if (!op.attributes.has("visits")) return attention;
  const Dims& visits = op.attributes.dims("visits");
  attention.visits = {static_cast<size_t>(visits[0]),
                      {},
                      op.attributes.array("dark_below").number(0),
                      op.attributes.integer("hides_scores") != 0};
  for (size_t i = 1; i < visits.size(); i += 2) attention.visits->shown[visits[i]] = visits[i + 1];
  return attention;
}

}  // namespace reprise::inline ir
