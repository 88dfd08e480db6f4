#include "passes/verify_lowered.h"

#include <algorithm>

#include "base/text.h"
#include "ir/contraction.h"
#include "ir/factorization.h"
#include "ir/flash_attention.h"
#include "ir/pipelined_dot.h"
#include "ir/radix_pass.h"
#include "ir/routine_op.h"
#include "ir/streamed_dot.h"
#include "ir/tiled_dot.h"
#include "ir/verifier.h"
#include "ir/verifier_checker.h"
#include "ir/views.h"
#include "passes/lower/library_ops.h"

namespace reprise::passes {
namespace {

using verifier::Checker;
using verifier::Types;

const TensorType kPredicate{DType::kBool, {}};

void expect_regions(const Checker& check, int64_t count) {
  check.expect_equal("the number of regions", count, std::ssize(check.op().regions));
}

// A call sees only a run of elements, whatever the axes.
void expect_storage(const Checker& check, std::string_view what, const TensorType& found,
                    DType dtype, int64_t elements) {
  if (found.dtype == dtype && found.elements() == elements) return;
  check.fail(what, strf("{} elements of {}", elements, dtype_name(dtype)), found.str());
}

void check_epilogue(const Checker& check, const Epilogue& epilogue, int64_t channels,
                    int64_t next = 2) {
  const TensorType& result = check.result();
  for (size_t step = 0; step < epilogue.steps.size(); ++step)
    expect_storage(check, "a step's vector", check.operand(next++), DType::kF32, channels);
  if (epilogue.bias)
    expect_storage(check, "the bias", check.operand(next++), result.dtype, channels);
  if (epilogue.residual)
    expect_storage(check, "the residual", check.operand(next++), result.dtype, result.elements());
  check.expect_equal("the number of operands", next, check.operand_count());
}

void check_matmul(const Checker& check) {
  const MatmulProblem p = matmul_problem(check.op());
  expect_storage(check, "the lhs", check.operand(0), p.input, p.batch * p.m * p.k);
  expect_storage(check, "the rhs", check.operand(1), p.rhs_input(), p.batch * p.k * p.n);
  expect_storage(check, "the result", check.result(), p.output, p.batch * p.m * p.n);
  int64_t next = 2;
  for (const int64_t count : p.scale_counts())
    expect_storage(check, "the scales", check.operand(next++), DType::kF32, count);
  check_epilogue(check, p.epilogue, p.n, next);
}

void check_library_convolution(const Checker& check) {
  const ConvolutionProblem p = convolution_problem(check.op());
  const int64_t x = p.batch * product(p.image) * p.in_channels;
  const int64_t w = p.out_channels * product(p.window) * (p.in_channels / p.groups);
  const int64_t y = p.batch * product(p.output) * p.out_channels;
  const bool makes_x = p.kind == ConvolutionKind::kBackwardData;
  const bool makes_w = p.kind == ConvolutionKind::kBackwardFilter;
  expect_storage(check, "the lhs", check.operand(0), p.dtype, makes_x ? y : x);
  expect_storage(check, "the rhs", check.operand(1), p.dtype, makes_w ? y : w);
  const int64_t gradient = makes_x ? x : w;
  expect_storage(check, "the result", check.result(), p.result_dtype(),
                 makes_x || makes_w ? gradient : y);
  check_epilogue(check, p.epilogue, p.out_channels);
}

void check_generated_contraction(const Checker& check) {
  const Contraction c = contraction_of(check.op());
  const int64_t terms = c.batch / c.parts() * c.operand_k();
  const int64_t lhs =
      c.window.empty() ? terms * c.m : c.m / product(c.output) * product(c.image) * c.channels();
  expect_storage(check, "the lhs", check.operand(0), c.dtype, lhs);
  expect_storage(check, "the rhs", check.operand(1), c.dtype, terms * c.n);
  check.expect_equal("the product's size", c.batch * c.m * c.n, product(c.product_dims));
  check.expect_equal("the result's shape", pick(c.product_dims, c.order), check.result().dims);
}

void check_loop(const Checker& check) {
  const Types carries = types_of(check.op().operands);
  check.expect_region(0, "the body", carries, carries);
  check.expect_results(carries);
  if (!is_counted(check.op())) check.expect_operand(0, kPredicate);
}

void check_loop_kernel(const Checker& check) {
  const int64_t in_place = check.integer("in_place", 0, std::ssize(check.op().results));
  for (int64_t i = 0; i < in_place; ++i) check.expect_operand(i, check.op().result(i)->type);
}

void check_sort_pass(const Checker& check) {
  check.expect_equal("the rank of the rows", 2, check.operand(0).rank());
  const bool by_key = check.op().attributes.has("by_key");
  Types arguments;
  for (int64_t i = 0; i < check.operand_count(); ++i) {
    check.expect_equal("the shape of the rows", check.operand(0).dims, check.operand(i).dims);
    arguments.insert(arguments.end(), by_key ? 1 : 2, {check.operand(i).dtype, {}});
  }
  if (by_key) {
    const Values& keys = check.op().regions[0].results;
    const int bits = keys.empty() ? 32 : std::max(bit_width(keys[0]->type.dtype), 8);
    check.expect_region(0, "the key", arguments, {{unsigned_dtype(bits).value(), {}}});
  } else {
    check.expect_region(0, "the comparator", arguments, {kPredicate});
  }
  check.expect_results(types_of(check.op().operands));
}

void check_radix_pass(const Checker& check) {
  const bool moves = check.op().kind == OpKind::kRadixMove;
  Types rows = types_of(check.op().operands);
  const Dims& matrix = check.operand(0).dims;
  const int64_t tiles = ceil_div(matrix.at(1), kRadixThreads * check.integer("items", 1, 64));
  const int64_t digits = moves ? 1 : std::ssize(check.op().regions.at(0).results);
  const TensorType counts{DType::kI32, {matrix[0], tiles, digits * kRadixThreads}};
  if (moves) {
    rows.resize(rows.size() - 2);
    const int64_t groups = ceil_div(tiles, check.op().attributes.integer("group"));
    check.expect_operand(std::ssize(rows), counts);
    check.expect_operand(std::ssize(rows) + 1,
                         {DType::kI32, {matrix[0], groups + 1, kRadixThreads}});
  }
  Types element;
  for (const TensorType& row : rows) {
    check.expect_equal("the shape of the rows", matrix, row.dims);
    element.push_back({row.dtype, {}});
  }
  check.expect_region(0, "the digit", element, Types(digits, {DType::kU32, {}}));
  check.expect_results(moves ? rows : Types{counts});
}

void check_factorize(const Checker& check) {
  check.expect_equal("the rank of the stack", 3, check.operand(0).rank());
  check.expect_results(result_types(factorization_of(check.op()), check.operand(0)));
}

void check_scan_pieces(const Checker& check) {
  Dims of_totals = check.operand(0).dims;
  of_totals.at(1) = ceil_div(of_totals.at(1), check.integer("piece", 1, 64));
  const TensorType element{check.operand(0).dtype, {}};
  check.expect_operand(1, element);
  check.expect_region(0, "the combiner", {element, element}, {element});
  check.expect_equal("the result's shape", check.result().dims,
                     check.op().attributes.has("totals") ? of_totals : check.operand(0).dims);
  if (check.op().regions.size() == 1) return;
  check.expect_region(1, "the joint", Types(4, element), {element});
  if (check.operand_count() == 2) return;
  for (const int64_t i : {2, 3}) check.expect_operand(i, {element.dtype, of_totals});
}

void check_tiled_dot(const Checker& check) {
  const TensorType& lhs = check.operand(0);
  check.expect_equal("the rank of the lhs", 3, lhs.rank());
  const int64_t n = check.result().dims.back();
  check.expect_operand(1, {check.operand(1).dtype, {lhs.dims[0], n, lhs.dims[2]}});
  check.expect_equal("the result's shape",
                     Dims{DotTiles::of(check.op()).parts(lhs.dims[2]), lhs.dims[0], lhs.dims[1], n},
                     check.result().dims);
}

void check_streamed_dot(const Checker& check) {
  const StreamedDot dot = StreamedDot::of(check.op());
  check.expect_equal("the number of operands",
                     static_cast<int64_t>(dot.codes_operand(dot.matrices)), check.operand_count());
  check.expect_equal("the size of the lhs", dot.batch * dot.m * dot.k, check.operand(0).elements());
  for (int64_t i = 0; i < dot.matrices; ++i) {
    const auto codes = static_cast<int64_t>(dot.codes_operand(i));
    check.expect_equal("the size of the codes", dot.batch * dot.k * dot.n * dot.bits / 8,
                       check.operand(codes).bytes());
    for (int64_t table = 1; table <= dot.tables(); ++table) {
      check.expect_equal("the shape of the zeros or scales",
                         Dims{dot.batch, dot.k / dot.group, dot.n},
                         check.operand(codes + table).dims);
    }
    check.expect_equal("a result's size", dot.batch * dot.m * dot.n,
                       check.op().result(i)->type.elements());
  }
}

void check_pipelined_dot(const Checker& check) {
  const PipelinedDot dot = PipelinedDot::of(check.op());
  const bool is_ragged = dot.ragged != PipelinedDot::Ragged::kNothing;
  const auto first_factor = static_cast<int64_t>(dot.first_factor());
  const int64_t factors = std::clamp<int64_t>(check.operand_count() - first_factor, 0, 2);
  check.expect_equal("the number of operands", first_factor + (dot.is_quantised() ? factors : 0),
                     check.operand_count());
  check.expect_equal("the size of the lhs", dot.lhs_elements(), check.operand(0).elements());
  check.expect_equal("the size of the rhs", dot.rhs_elements() / (dot.bits == 4 ? 2 : 1),
                     check.operand(1).elements());
  for (int64_t i = first_factor; i < check.operand_count(); ++i) {
    check.expect_equal("the size of the zeros or scales", dot.rhs_elements(),
                       check.operand(i).elements());
  }
  if (is_ragged) check.expect_equal("the sizes' shape", Dims{dot.batch}, check.operand(2).dims);
  check.expect_equal("the result's size", dot.result_batch() * dot.m * dot.n,
                     check.result().elements());
}

void check_flash_attention(const Checker& check) {
  const FlashAttention attention = flash_attention_of(check.op());
  const Region& terms = check.op().regions[0];
  check.expect_equal("the number of results", std::ssize(attention.results),
                     std::ssize(check.op().results));
  int64_t wanted = 0;
  for (const auto& one : attention.results)
    wanted += 1 + one.factor.has_value() + one.kept.has_value();
  check.expect_equal("the number of terms, factors and predicates", wanted,
                     std::ssize(terms.results));
  check.expect_equal("the number of arguments", std::ssize(attention.origins),
                     std::ssize(terms.arguments));
  const int64_t rows = attention.batch * attention.rows;
  check.expect_equal("the number of rows", rows, product(attention.row_dims));
  for (size_t i = 0; i < attention.results.size(); ++i) {
    const int64_t features =
        attention.results[i].combiner == OpKind::kConcatenate ? attention.columns
        : attention.results[i].combiner                       ? 1
                                        : features_of_product(check.op().operands[i]);
    check.expect_equal("a result's size", rows * features, check.op().result(i)->type.elements());
  }
}

void check_window_select(const Checker& check) {
  const TensorType element{check.operand(0).dtype, {}};
  check.expect_region(0, "the selection", {element, element}, {kPredicate});
  check.expect_equal("the result's rank", check.operand(0).rank(), check.result().rank());
}

void check_window_scatter(const Checker& check) {
  const TensorType element{check.result().dtype, {}};
  check.expect_equal("the shape of the choices", check.operand(1).dims, check.operand(0).dims);
  check.expect_operand(2, element);
  check.expect_region(0, "the combiner", {element, element}, {element});
}

bool has_token(const Op& op) {
  return !op.results.empty() && op.results.back()->type.dtype == DType::kToken;
}

// ir/effects.h has the forms that these take.
void check_token(const Checker& check) {
  check.expect_operand(check.operand_count() - 1, {DType::kToken, {}});
}

void check_feed(const Checker& check) {
  const Op& op = check.op();
  check_token(check);
  if (op.kind == OpKind::kOutfeed || op.kind == OpKind::kSend) {
    check.expect_results({{DType::kToken, {}}});
  } else if (!op.attributes.has("batch")) {
    check.expect_equal("the number of operands", 1, check.operand_count());
  }
}

void check_lowered_collective(const Checker& check) {
  const int64_t tokens = has_token(check.op()) ? 1 : 0;
  if (tokens > 0) check_token(check);
  check.expect_equal("the number of results", 1 + tokens, std::ssize(check.op().results));
  // One without an operand gives the rank.
  if (check.operand_count() == tokens) return;
  check.expect_equal("the number of operands", 1 + tokens, check.operand_count());
  check.expect_operand(0, {check.op().result()->type.dtype, check.operand(0).dims});
}

void check_routine(const Checker& check) {
  const Routine routine = routine_of(check.op());
  // Complex numbers have become pairs.
  Types results = routine.result_types();
  for (TensorType& type : results) {
    if (is_complex(type.dtype)) type = {real_dtype(type.dtype), concat(type.dims, {2})};
  }
  check.expect_results(results);
  if (routine.overwrites_operand()) check.expect_operand(0, check.op().result()->type);
}

void check_move(const Checker& check) { check.expect_results({check.operand(0)}); }

bool check_lowered(const Checker& check) {
  const auto checked = [&](int64_t regions, void (*rule)(const Checker&)) {
    expect_regions(check, regions);
    rule(check);
    return true;
  };
  // clang-format off
  switch (check.op().kind) {
    case OpKind::kCollective: return checked(0, check_lowered_collective);
    case OpKind::kContraction: return checked(0, check_generated_contraction);
    case OpKind::kFactorize: return checked(0, check_factorize);
    case OpKind::kLibraryConvolution: return checked(0, check_library_convolution);
    case OpKind::kLoop: return checked(1, check_loop);
    case OpKind::kLoopKernel: return checked(0, check_loop_kernel);
    case OpKind::kMatmul: return checked(0, check_matmul);
    case OpKind::kMergeRuns: case OpKind::kSortSteps: return checked(1, check_sort_pass);
    case OpKind::kMove: return checked(0, check_move);
    case OpKind::kPipelinedDot: return checked(0, check_pipelined_dot);
    case OpKind::kRadixCount: case OpKind::kRadixMove: return checked(1, check_radix_pass);
    case OpKind::kRoutine: return checked(0, check_routine);
    case OpKind::kScanPieces: return checked(std::clamp<int64_t>(std::ssize(check.op().regions), check.operand_count() / 2, 2), check_scan_pieces);
    case OpKind::kStreamedDot: return checked(0, check_streamed_dot);
    case OpKind::kTiledDot: return checked(0, check_tiled_dot);
    case OpKind::kFlashAttention: return checked(1, check_flash_attention);
    case OpKind::kWindowScatter: return checked(1, check_window_scatter);
    case OpKind::kWindowSelect: return checked(1, check_window_select);
    case OpKind::kInfeed: case OpKind::kOutfeed: case OpKind::kRecv: case OpKind::kSend:
      return has_token(check.op()) && checked(0, check_feed);
    case OpKind::kPart: case OpKind::kRoll: case OpKind::kShare:
      check.fail("this op belongs inside a loop kernel");
    default: return false;
  }
  // clang-format on
}

}  // namespace

void verify_lowered(const Module& module, const Region& body) {
  verify_body(module, body, check_lowered);
}

}  // namespace reprise::passes
