#include "ir/routine_op.h"

#include <string>

namespace reprise::inline ir {
namespace {

template <typename AnyRoutine, typename Visit>
void for_each_number(AnyRoutine& routine, const Visit& visit) {
  visit("kind", routine.kind);
  visit("dtype", routine.dtype);
  visit("batch", routine.batch);
  visit("rows", routine.rows);
  visit("columns", routine.columns);
  visit("reflectors", routine.reflectors);
  visit("lower", routine.lower);
  visit("unit_diagonal", routine.unit_diagonal);
  visit("full_matrices", routine.full_matrices);
  visit("has_vectors", routine.has_vectors);
  if (!routine.is_attention()) return;
  auto& attention = routine.attention;
  visit("heads", attention.heads);
  visit("key_heads", attention.key_heads);
  visit("features", attention.features);
  visit("value_features", attention.value_features);
  visit("scale", attention.scale_bits);
  visit("most_behind", attention.most_behind);
  visit("most_ahead", attention.most_ahead);
  visit("heads_first", attention.heads_first);
}

}  // namespace

Values add_routine(Builder& builder, const Routine& routine, const Values& operands,
                   int64_t scratch_bytes) {
  Attributes attributes{{"lengths", routine.lengths},
                        {"scratch_bytes", scratch_bytes},
                        {"in_place", int64_t{routine.overwrites_operand()}}};
  for_each_number(routine, [&](const char* name, auto number) {
    attributes.set(name, static_cast<int64_t>(number));
  });
  Dims views;
  for (const HeadsView& view : routine.attention.views)
    views = concat(concat(views, {view.offset}), view.strides);
  attributes.set("views", views);
  return builder.add(OpKind::kRoutine, operands, routine.result_types(), attributes);
}

Routine routine_of(const Op& op) {
  Routine routine{.lengths = op.attributes.dims("lengths")};
  for_each_number(routine, [&]<typename Number>(const char* name, Number& number) {
    number = static_cast<Number>(op.attributes.integer(name));
  });
  const Dims& views = op.attributes.dims("views");
  for (auto view = views.begin(); view != views.end(); view += 4)
    routine.attention.views.push_back({*view, {view + 1, view + 4}});
  return routine;
}

RoutineKind fft_kind(const Op& op) {
  const std::string& name = op.attributes.text("fft_type");
  if (name == "FFT") return RoutineKind::kFft;
  if (name == "IFFT") return RoutineKind::kInverseFft;
  return name == "RFFT" ? RoutineKind::kRealFft : RoutineKind::kInverseRealFft;
}

}  // namespace reprise::inline ir
