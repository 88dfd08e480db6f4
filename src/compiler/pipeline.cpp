#include "compiler/pipeline.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "compiler/attention_trial.h"
#include "compiler/loops/loop_kernels.h"
#include "compiler/unrolled_axes.h"
#include "index/op_maps.h"
#include "ir/queries.h"
#include "passes/cleanup/inline_calls.h"
#include "passes/collectives/collectives.h"
#include "passes/legalize/legalize.h"
#include "passes/loops/loops.h"
#include "passes/lower/offloading.h"
#include "passes/lower/pipeline_ragged_dots.h"
#include "passes/lower/pipelined_epilogues.h"
#include "passes/lower/pipelined_weights.h"
#include "passes/passes.h"
#include "stages/elements/indexed_elements.h"

namespace reprise::compiler {
namespace {

using namespace passes;

void clean_up(Region& body) {
  simplify(body);
  eliminate_common_subexpressions(body);
  eliminate_dead_code(body);
}

// A reducer or a comparator runs inside one thread.
void check_scalar_regions(const Region& body, const Module& module) {
  for_each_op(body, [&](const Op& outer) {
    if (is_control_flow(outer.kind)) return;
    for (const Region& region : outer.regions) {
      for (const auto& op : region.ops) {
        if (has_operand_map(op->kind) || is_indexed(op->kind) || op->kind == OpKind::kConstant ||
            op->kind == OpKind::kReduce || op->kind == OpKind::kOptimizationBarrier) {
          continue;
        }
        throw InputError(strf("{}: {} inside the region of {} is not supported",
                              module.where(op->location), op_info(op->kind).name,
                              op_info(outer.kind).name));
      }
    }
  });
}

RoutineOffer routines_of(Target& target) {
  const Machine machine = target.machine();
  return {[&](const Routine& routine) { return target.scratch_for(routine); },
          machine.quick_barriers ? machine.shared_bytes : 0};
}

void generate_ragged_dots(Lowering& it) {
  if (!it.contractions.are_generated()) return;
  pipeline_ragged_dots(it.body, it.target.machine(), [&](const PipelinedDot& dot) {
    return it.contractions.beats_expansion(dot);
  });
}

void fuse_convolution_epilogues(Lowering& it) {
  fuse_epilogues(it.body, OpKind::kLibraryConvolution, it.target, std::ref(it.contractions),
                 [&](const Contraction& one) { return it.contractions.spares_steps(one); });
}

void split_sums_of_matmuls(Lowering& it) {
  for (const Contraction& one : products_with_rhs_to_prepare(it.body))
    it.contractions.spare_preparing(one);
  split_long_sums(it.body, [&](const Contraction& one) { return it.contractions.split(one); });
}

void unpack_weights_in_products(Lowering& it) {
  if (!it.contractions.are_generated()) return;
  pipeline_quantised_dots(
      it.body, it.target.machine(),
      [&](const PipelinedDot& dot, int64_t users) { return it.contractions.unpacks(dot, users); });
}

void fuse_maps_into_products(Lowering& it) {
  if (!it.contractions.are_generated()) return;
  pipeline_dots_before_maps(it.body, [&](const PipelinedDot& dot, DType result) {
    return it.contractions.spares_a_pass(dot, result);
  });
}

void fuse_matmul_epilogues(Lowering& it) {
  fuse_epilogues(it.body, OpKind::kMatmul, it.target, std::ref(it.contractions));
}

void restate_large_attention(Lowering& it) {
  const std::optional<int64_t> least_rows = it.contractions.least_flash_rows();
  // Fewer scores take no longer than the launch of a kernel that would pad their factors.
  if (!least_rows ||
      !restate_attention(it.body, *least_rows == 0 ? 0 : it.target.costs().elements_of_a_launch()))
    return;
  lower_unit_reductions(it.body);
  clean_up(it.body);
}

void recompute_scores(Lowering& it) {
  const std::optional<int64_t> least_rows = it.contractions.least_flash_rows();
  if (least_rows && recompute_stacked_scores(it.body, *least_rows)) clean_up(it.body);
}

void call_library_for_attention(Lowering& it) {
  it.attention = find_attention(it.body, it.contractions.least_flash_rows().has_value());
  const std::optional<int64_t> least_rows = it.contractions.least_library_attention_rows();
  if (!least_rows || it.attention.empty()) return;
  LibraryAttention policy{*least_rows, !it.options.deterministic};
  if (const std::optional<bool> wanted = it.options.attends_by_library) {
    if (!*wanted) return;
    policy.is_quicker = [](const Region& /*alone*/, bool /*by_estimate*/) { return true; };
  } else if (it.target.compares_variants()) {
    policy.is_quicker = [&](Region alone, bool by_estimate) {
      return library_attends_sooner(std::move(alone), by_estimate, it.target);
    };
  }
  use_library_attention(it.body, it.target, policy);
  eliminate_dead_code(it.body);
}

void fuse_large_attention(Lowering& it) {
  const std::optional<int64_t> least_rows = it.contractions.least_flash_rows();
  if (!least_rows) return;
  use_flash_attention(it.body, it.target.machine(), *least_rows);
  // The transposes behind a kernel's results merge, so that dots can look through them.
  it.attention.empty() ? eliminate_dead_code(it.body) : clean_up(it.body);
}

void stream_large_dots(Lowering& it) {
  if (const std::optional<int64_t> least = it.contractions.least_streamed_weights())
    stream_dots(it.body, it.target.machine(), *least);
}

void form_loop_kernels(Lowering& it) {
  const auto lower = [&](Region& body, Target& target) {
    ContractionChoices contractions(
        target, target.machine().tensor_cores ? Contractions::kGenerated : Contractions::kLibrary);
    Lowering inner{it.module, target, it.options, contractions, std::move(body)};
    inner.is_in_loop_kernel = true;
    for (const Pass& pass : pipeline()) {
      if (pass.lowers_to_stages) pass.run(inner);
    }
    body = std::move(inner.body);
  };
  it.loop_kernels = make_loop_kernels(
      it.body, {it.target, lower, it.options.loop_rung,
                it.options.contractions == Contractions::kGenerated, it.options.deterministic});
}

constexpr Pass in_loop_kernels_too(Pass pass) { return {pass.name, pass.run, true}; }

// A pass is named as its function is. `it` is the Lowering.
#define REPRISE_PASS_AS(name, ...)            \
  Pass {                                      \
#name, [](Lowering & it) { __VA_ARGS__; } \
  }
#define REPRISE_PASS(name, ...) REPRISE_PASS_AS(name, name(it.body __VA_OPT__(, ) __VA_ARGS__))
#define REPRISE_PASS_IF(condition, name, ...) \
  REPRISE_PASS_AS(name, if (condition) name(it.body __VA_OPT__(, ) __VA_ARGS__))

// clang-format off
constexpr std::array kPipeline{
    REPRISE_PASS_AS(inline_calls, it.body = inline_calls(it.module, &it.origins.calls)),
    REPRISE_PASS(drop_idle_placements, !it.module.arguments_on_host.empty()),
    REPRISE_PASS(form_reduce_scatters, it.module.grid),
    REPRISE_PASS_IF(!it.options.fold_constants, hide_constants),
    REPRISE_PASS(lower_collectives, it.module.grid),
    Pass{"pipeline_ragged_dots", generate_ragged_dots},
    REPRISE_PASS(legalize, routines_of(it.target)),
    REPRISE_PASS(clean_up),  // Trip counts and invariant carries show only once constants fold.
    REPRISE_PASS(lower_control_flow),
    REPRISE_PASS(quieten_loops, it.target.machine()),
    REPRISE_PASS(batch_feeds),
    REPRISE_PASS(pack_nibbles, it.options.packs_signature),  // Once loops capture their weights.
    REPRISE_PASS_IF(it.options.fold_constants, fold_tables),
    REPRISE_PASS(hoist_invariants),  // While dots and convolutions are still single ops.
    REPRISE_PASS(clean_up),
    REPRISE_PASS(check_scalar_regions, it.module),

    REPRISE_PASS(invert_permutations),
    REPRISE_PASS(promote_accumulators),
    REPRISE_PASS(simplify),  // Folds the conversions of initial values, which the next two read.
    REPRISE_PASS(lower_scans, it.target.machine()),
    REPRISE_PASS(update_instead_of_scattering),
    REPRISE_PASS(gather_instead_of_scattering, it.target.costs()),
    REPRISE_PASS(defer_sums, it.target.costs()),
    REPRISE_PASS(eliminate_dead_code),
    REPRISE_PASS(batch_sliced_products, it.target.costs()),
    REPRISE_PASS(lower_bitcasts),
    REPRISE_PASS(lower_powers),

    REPRISE_PASS_IF(it.contractions.are_generated(), generate_thin_convolutions, it.target),
    REPRISE_PASS(lower_convolutions, it.target),
    REPRISE_PASS(keep_channels_last),
    REPRISE_PASS(clean_up),  // Cancels the transposes between a convolution and its epilogue.
    Pass{"fuse_convolution_epilogues", fuse_convolution_epilogues},
    REPRISE_PASS(eliminate_dead_code),
    REPRISE_PASS(lower_pointwise_convolutions),
    REPRISE_PASS_IF(it.contractions.are_generated(), generate_depthwise_convolutions, it.target),
    REPRISE_PASS_IF(it.contractions.are_generated(), align_attention),
    REPRISE_PASS(peel_opening_turns),
    REPRISE_PASS(hoist_invariants),
    REPRISE_PASS(clean_up),  // Merges the transposes that dots look through.
    REPRISE_PASS_IF(it.options.deterministic, order_scatters),
    Pass{"make_loop_kernels", form_loop_kernels},

    REPRISE_PASS(update_within_stacks),
    REPRISE_PASS(bypass_updates, it.target.costs()),
    REPRISE_PASS(spread_row_updates, it.target.costs()),
    REPRISE_PASS(mask_by_rectified),
    REPRISE_PASS(dilate_windows),
    REPRISE_PASS(separate_windows, it.target.costs()),
    REPRISE_PASS(lower_dots_of_vectors),  // A factor for each head may be spelled as one.
    REPRISE_PASS(lower_unit_reductions),
    REPRISE_PASS(eliminate_dead_code),
    Pass{"restate_attention", restate_large_attention},
    Pass{"recompute_stacked_scores", recompute_scores},
    Pass{"use_library_attention", call_library_for_attention},
    Pass{"use_flash_attention", fuse_large_attention},
    Pass{"stream_dots", stream_large_dots},
    REPRISE_PASS(join_streamed_dots, it.target.machine()),
    in_loop_kernels_too(REPRISE_PASS(lower_dots, it.target, it.is_in_loop_kernel)),  // Makes reductions.
    REPRISE_PASS(select_ranks, it.target),
    REPRISE_PASS(narrow_sorts),
    in_loop_kernels_too(REPRISE_PASS(lower_top_k, it.target)),  // Makes sorts and reductions.
    in_loop_kernels_too(REPRISE_PASS(lower_sorts, it.target, it.is_in_loop_kernel)),
    in_loop_kernels_too(REPRISE_PASS(lower_select_and_scatter)),
    in_loop_kernels_too(REPRISE_PASS(clean_up)),
    REPRISE_PASS(fuse_pairwise_reductions, it.target.costs()),
    REPRISE_PASS(read_in_stored_order, it.target.costs()),
    REPRISE_PASS(lay_out_scatters, it.target),
    REPRISE_PASS(unroll_short_axes, it.target),
    REPRISE_PASS(sum_exponentials_online, it.target),
    REPRISE_PASS(clean_up),
    REPRISE_PASS(fuse_fp8_scales, it.target),
    REPRISE_PASS(eliminate_dead_code),
    Pass{"split_long_sums", split_sums_of_matmuls},
    Pass{"pipeline_quantised_dots", unpack_weights_in_products},
    Pass{"fuse_matmul_epilogues", fuse_matmul_epilogues},
    in_loop_kernels_too(REPRISE_PASS(lower_reductions, it.target)),
    REPRISE_PASS(store_transposes_beside_windows, it.target.costs()),
    REPRISE_PASS(hoist_invariant_layouts),
    in_loop_kernels_too(REPRISE_PASS(clean_up)),

    Pass{"pipeline_dots_before_maps", fuse_maps_into_products},
    in_loop_kernels_too(REPRISE_PASS(generate_contractions, std::ref(it.contractions))),
    REPRISE_PASS(address_pipelined_weights),
    REPRISE_PASS(lower_placements),
    REPRISE_PASS(guard_updates),  // Last, since other passes know only the plain update.
    REPRISE_PASS(prepare_for_fusion),
    REPRISE_PASS(eliminate_dead_code),
};
// clang-format on

#undef REPRISE_PASS_IF
#undef REPRISE_PASS
#undef REPRISE_PASS_AS

}  // namespace

std::span<const Pass> pipeline() { return kPipeline; }

size_t passes_through_loop_kernels() {
  return std::ranges::find(kPipeline, &form_loop_kernels, &Pass::run) + 1 - kPipeline.begin();
}

size_t passes_before_matmuls() {
  return std::ranges::find(kPipeline, &split_sums_of_matmuls, &Pass::run) - kPipeline.begin();
}

}  // namespace reprise::compiler
