#pragma once

#include <tuple>

#include "api/archive.h"
#include "plan/plan.h"

// A structured binding must name every member, so a new one cannot be forgotten here.
#define REPRISE_MEMBERS(Type, ...)               \
  auto members(Tag<Type> /*tag*/, auto& whole) { \
    auto& [__VA_ARGS__] = whole;                 \
    return std::tie(__VA_ARGS__);                \
  }

namespace reprise::api {

REPRISE_MEMBERS(Slice, space, index, offset, bytes)
REPRISE_MEMBERS(Kernel, name, source, blocks, threads, shared_bytes, synchronizes, cluster_blocks,
                cooperative, may_not_end)
REPRISE_MEMBERS(Epilogue, steps, bias, residual, relu, gelu)
REPRISE_MEMBERS(MatmulProblem, input, output, batch, m, n, k, lhs_transposed, rhs_transposed,
                allow_tf32, epilogue, mixes_types, sums_quickly, scales)
REPRISE_MEMBERS(ConvolutionProblem, kind, dtype, batch, in_channels, out_channels, groups, image,
                window, output, strides, dilations, padding_low, padding_high, allow_tf32, epilogue)
REPRISE_MEMBERS(KernelThunk, kernel, arguments)
REPRISE_MEMBERS(CopyThunk, from, to)
REPRISE_MEMBERS(HeadsView, offset, strides)
REPRISE_MEMBERS(AttentionCall, heads, key_heads, features, value_features, scale, most_behind,
                most_ahead, views, heads_first)
REPRISE_MEMBERS(Routine, kind, dtype, batch, lengths, rows, columns, reflectors, lower,
                unit_diagonal, full_matrices, has_vectors, attention)
REPRISE_MEMBERS(CallThunk, callee, operands, results, scratch, algorithm)
REPRISE_MEMBERS(WhileThunk, body, state, trip_count)
REPRISE_MEMBERS(CaseThunk, branches, index)
REPRISE_MEMBERS(CallAttribute, name, value)
REPRISE_MEMBERS(HostThunk, action, channel, target, config, operands, results, operand_types,
                result_types, is_batch, attributes, layouts, site, is_captured)
REPRISE_MEMBERS(CollectiveThunk, kind, dtype, groups, operand, result)
REPRISE_MEMBERS(Origin, name, source)
REPRISE_MEMBERS(Thunk, work, label, reads, writes, after, note, overlays, flops, origin)
REPRISE_MEMBERS(Remark, subject, origin, obstacle, culprit)
REPRISE_MEMBERS(Padding, dimension, size, obstacle, least_size, axes)
REPRISE_MEMBERS(Binary, bytes, kernels)
REPRISE_MEMBERS(Plan, arguments, results, constants, arena_bytes, prelude, kernels, thunks,
                binaries, ranks, random_state, host_arena_bytes, remarks, paddings)

}  // namespace reprise::api
