#include "stages/attend/cluster_totals.h"

#include "kernel/scalar_ops.h"
#include "stages/contract/staging.h"

namespace reprise::stages {

Expr ClusterTotals::total_at(const Expr& shared, size_t result, int half) {
  const int64_t threads = writer_.thread().max() + 1;
  const Index place = writer_.thread() + (2 * static_cast<int64_t>(result) + half) * threads;
  return expr("((u64*)({} + {}))[{}]", shared, sizes_.totals_offset, writer_.code.value_of(place));
}

void ClusterTotals::show(size_t result, DType dtype, const Exprs& rows) {
  for (const int half : {0, 1})
    writer_.code.assign(total_at("worker.shared", result, half),
                        to_bits(carrier_of(dtype), rows[half]));
}

Expr ClusterTotals::join(size_t result, int half, DType dtype,
                         const std::function<Expr(const Expr&, const Expr&)>& combine) {
  Exprs totals;
  for (int64_t part = 0; part < parts_; ++part) {
    const Expr bits =
        writer_.code.snapshot(storage_bytes(dtype) > 4 ? "u64" : "u32",
                              total_at(expr("rp_shared_of(worker, {})", part), result, half));
    totals.push_back(
        writer_.code.snapshot(register_type(dtype), from_bits(carrier_of(dtype), bits)));
  }
  return fold_pairwise(totals, combine);
}

Expr ClusterTotals::fragment_offset(const Index& number) {
  const int64_t threads = writer_.thread().max() + 1;
  return offset_value(writer_.code, (number * threads + writer_.thread()) * kRunBytes);
}

void ClusterTotals::show_fragment(int64_t number, const Expr& sums) {
  writer_.code.assign(expr("*(RpSums*)(worker.shared + {})", fragment_offset(number)), sums);
}

Expr ClusterTotals::add_up_fragment(const Index& number) {
  return writer_.code.snapshot(
      "RpSums", expr("rp_add_up_parts<{}>(worker, {})", parts_, fragment_offset(number)));
}

}  // namespace reprise::stages
