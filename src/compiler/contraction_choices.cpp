#include "compiler/contraction_choices.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "index/op_maps.h"
#include "passes/lower/generate_contractions.h"
#include "stages/contract/tiles.h"
#include "stages/pipeline/pipeline_tiles.h"

namespace reprise::compiler {
namespace {

// Beyond these, the libraries' larger tiles and newer instructions win.
constexpr double kMostProductsPerMultiprocessor = 4e6;
constexpr double kMostMicroseconds = 7;
// Such products may be attention, which gains more.
constexpr double kMostMicrosecondsOfBatches = 12;
// With so short a sum, the time goes into writing the result. Many blocks fit a multiprocessor, and
// reach the bandwidth that cuDNN's kernels with steps do not.
constexpr int64_t kShortSumBytes = 2 * kernel::kSharedLineBytes;
// With fewer, the smaller tiles of contractions fill the card better.
constexpr int64_t kFlashRowsPerMultiprocessor = 32;
// A step of a streamed dot, for one warp of each. A smaller product takes as long as its launch.
constexpr int64_t kStreamedWeightsPerMultiprocessor = 2048;
// A multiprocessor should hold so many blocks of a split sum, so that some are always loading.
constexpr int64_t kResidentParts = 6;
// The partial sums are at most this share of the operands' elements.
constexpr int64_t kLeastTermsOfAPartialSum = 8;
// A library's large product takes about this share of the time of a pipelined dot.
constexpr double kLibraryShare = 0.9;
// Within this factor, the estimates leave it to the tuner.
constexpr double kDoubt = 1.2;
// The share of the card's bandwidth that a kernel reaches if it both reads and writes.
constexpr double kReachedBandwidth = 0.85;
// In the loop that a ragged dot expands to.
constexpr double kKernelsOfATurn = 4;

// Whether the stage does more for the operand than choose addresses.
bool computes(const stages::Stage& stage, const Value* operand) {
  while (std::ranges::count(stage.inputs, operand) == 0) {
    if (!is_view(operand->op->kind)) return true;
    operand = operand->op->operands[0];
  }
  return false;
}

double memory_us(const CostModel& costs, int64_t bytes) {
  return costs.through_memory(as_real(bytes)) / kReachedBandwidth;
}

// The maps behind a product, as a kernel of their own.
double maps_us(const CostModel& costs, const stages::Stage& stage) {
  const Value* sums = stage.contraction->result();
  int64_t bytes = sums->type.bytes();
  for (const Value* output : stage.outputs) bytes += output == sums ? 0 : output->type.bytes();
  for (const auto& [input, is_own] : stage.epilogue_inputs) bytes += input->type.bytes();
  return costs.kernel_boundary() +
         std::max(memory_us(costs, bytes), costs.spread(as_real(stage.cost * stage.elements), 0));
}

}  // namespace

ContractionChoices::Key ContractionChoices::key_of(const Contraction& c) {
  return {c.dtype, c.batch, c.m, c.n, c.k, c.taps()};
}

bool ContractionChoices::operator()(const Contraction& contraction) {
  // The rows of such an lhs would be gathered element by element.
  if (!are_generated() || (mode_ != Contractions::kGenerated && contraction.lhs_transposed))
    return false;
  const auto [entry, is_new] = generated_.try_emplace(key_of(contraction));
  if (is_new) entry->second = pays(contraction);
  return entry->second;
}

bool ContractionChoices::spares_steps(const Contraction& c) {
  return c.taps() <= 1 && c.k * storage_bytes(c.dtype) <= kShortSumBytes && insist_on(c);
}

void ContractionChoices::spare_preparing(const Contraction& c) {
  if (c.m <= kFewRows && !c.lhs_transposed) insist_on(c);
}

double ContractionChoices::pipeline_us(const PipelinedDot& dot) const {
  const DType result = dot.parts() > 1 ? DType::kF32 : dot.dtype;
  const auto ranked = stages::rank_pipeline_tiles(
      dot, {.result = result, .bytes = as_real(storage_bytes(result))}, target_.machine());
  return ranked.empty() ? INFINITY : ranked.begin()->first;
}

// The loop has two turns for each group, which copy their parts of all three tensors. It can win
// only in TF32, where the library has warp groups and a pipelined dot has not.
bool ContractionChoices::beats_expansion(const PipelinedDot& dot) const {
  if (dot.dtype != DType::kF32 || !target_.machine().warp_groups) return true;
  const CostModel costs = target_.costs();
  const int64_t elements =
      dot.lhs_elements() + dot.rhs_elements() + dot.result_batch() * dot.m * dot.n;
  const double half = as_real(dot.batch) * kKernelsOfATurn * costs.kernel_boundary() +
                      costs.library_products(as_real(dot.products())) +
                      costs.through_memory(2 * sizeof(float) * as_real(elements));
  return pipeline_us(dot) < 2 * half * as_real(dot.parts_to_fill(target_.multiprocessors()));
}

// The pass that would widen the weights, less the kernel that adds up the parts of a split sum.
double ContractionChoices::spared_by_unpacking(const PipelinedDot& dot, int64_t users) const {
  const CostModel costs = target_.costs();
  const double bytes = as_real(dot.rhs_elements()) * (2 + as_real(dot.bits) / 8);
  const double widening =
      costs.kernel_boundary() + std::max(costs.through_memory(bytes), costs.spread(0, bytes));
  const double adding =
      costs.kernel_boundary() + costs.spread(0, 4 * as_real(dot.batch * dot.m * dot.n));
  return widening / as_real(users) - (dot.parts() > 1 ? adding : 0);
}

bool ContractionChoices::unpacks(const PipelinedDot& dot, int64_t users) {
  const bool has_rival = dot.ragged == PipelinedDot::Ragged::kNothing;
  Contraction whole = dot;
  whole.batch /= dot.parts();
  whole.k = dot.operand_k();
  whole.whole_k = 0;
  if (has_rival && (unpipelined_.contains(key_of(dot)) || (*this)(whole))) return false;
  PipelinedDot wide = dot;
  wide.bits = 0;
  const double otherwise =
      pipeline_us(wide) * (has_rival ? kLibraryShare : 1) + spared_by_unpacking(dot, users);
  return pipeline_us(dot) < otherwise * (has_rival && target_.compares_variants() ? kDoubt : 1);
}

bool ContractionChoices::spares_a_pass(const PipelinedDot& dot, DType result) {
  const CostModel costs = target_.costs();
  const int64_t written = dot.batch * dot.m * dot.n * storage_bytes(result);
  // The library's result would stay in the cache.
  if (written <= costs.cached_bytes() || unpipelined_.contains(key_of(dot)) || (*this)(dot))
    return false;
  const double moving = memory_us(
      costs, (dot.lhs_elements() + dot.rhs_elements()) * storage_bytes(dot.dtype) + written);
  const double multiplying =
      costs.library_products(as_real(dot.products())) / (dot.dtype == DType::kF32 ? 1 : 2);
  const double pass = costs.kernel_boundary() + memory_us(costs, 2 * written);
  return std::max(pipeline_us(dot), moving) * (target_.compares_variants() ? 1 : kDoubt) <
         std::max(multiplying, moving) + pass;
}

std::optional<Contraction> ContractionChoices::split(const Contraction& whole) {
  const Machine machine = target_.machine();
  const int64_t tiles = whole.batch * ceil_div(whole.m, kFewRows) * ceil_div(whole.n, kFewRows);
  const int64_t thin = std::min(whole.m, whole.n);
  // A library splits sums too, but not those of a batch, or with rows that are no whole vectors.
  const bool is_awkward =
      whole.batch > 1 || std::gcd(whole.k, whole.n) * storage_bytes(whole.dtype) % 16 != 0;
  if (mode_ == Contractions::kLibrary || !are_generated() || thin > kFewRows ||
      (is_awkward ? 1 : stages::kMostSplit) * tiles > machine.multiprocessors) {
    return std::nullopt;
  }
  const int64_t staged =
      std::clamp(whole.n, stages::kFragmentColumns, kFewRows) * storage_bytes(whole.dtype);
  const int64_t fitting = std::min(machine.shared_bytes / kResidentParts / staged,
                                   whole.k * tiles / (2 * machine.multiprocessors));
  Contraction part = whole;
  part.k = std::max<int64_t>(
      std::bit_floor<uint64_t>(fitting),
      next_power_of_two(kLeastTermsOfAPartialSum * std::max(thin, stages::kFragmentRows)));
  part.whole_k = whole.k;
  part.batch = whole.batch * part.parts();
  // Fewer parts can be the blocks of a cluster, or are left to the library if it is good at them.
  if (part.parts() <= (is_awkward ? 2 : 2 * stages::kMostSplit) || (*this)(whole))
    return std::nullopt;
  const auto [entry, is_new] = generated_.try_emplace(key_of(part));
  if (is_new) entry->second = !stages::rank_tiles(part, {machine}).empty();
  return entry->second ? std::optional(part) : std::nullopt;
}

bool ContractionChoices::insist_on(const Contraction& c) {
  if (mode_ == Contractions::kLibrary || !are_generated() ||
      stages::rank_tiles(c, {target_.machine()}).empty()) {
    return false;
  }
  if (unrivalled_.insert(key_of(c)).second) generated_[key_of(c)] = true;
  return generated_[key_of(c)];
}

std::optional<int64_t> ContractionChoices::least_flash_rows() const {
  if (mode_ == Contractions::kFlash) return 0;
  if (mode_ != Contractions::kAuto || !are_generated()) return std::nullopt;
  return kFlashRowsPerMultiprocessor * target_.multiprocessors();
}

std::optional<int64_t> ContractionChoices::least_library_attention_rows() const {
  if (mode_ == Contractions::kLibrary) return 0;
  return mode_ == Contractions::kAuto ? least_flash_rows() : std::nullopt;
}

std::optional<int64_t> ContractionChoices::least_streamed_weights() const {
  if (mode_ != Contractions::kAuto || !are_generated()) return std::nullopt;
  return kStreamedWeightsPerMultiprocessor * target_.multiprocessors();
}

bool ContractionChoices::pays(const Contraction& c) const {
  // TF32 has half the rate, and no warp groups.
  const double products = static_cast<double>(c.batch * c.m * c.n) * static_cast<double>(c.k) *
                          (c.dtype == DType::kF32 ? 4 : 1);
  // A library reads rows that are no multiple of 16 bytes element by element. Where they are short
  // too, memory bounds the product, and large tiles gain nothing.
  const bool is_ragged = c.taps() <= 1 && std::max(c.k, c.n) <= kFewRows &&
                         std::gcd(c.k, c.n) * storage_bytes(c.dtype) % 16 != 0 &&
                         c.n >= stages::kFragmentColumns;
  const bool is_forced = mode_ == Contractions::kGenerated || is_ragged;
  if (!is_forced && products > kMostProductsPerMultiprocessor * target_.multiprocessors())
    return false;
  // Tensor cores would be mostly idle, and not worth the bits that TF32 drops.
  if (!is_forced && c.dtype == DType::kF32 && c.n < stages::kFragmentColumns) return false;
  const auto ranked = stages::rank_tiles(c, {target_.machine()});
  const double most = c.batch > 1 ? kMostMicrosecondsOfBatches : kMostMicroseconds;
  return !ranked.empty() && (is_forced || ranked[0].microseconds <= most);
}

void ContractionChoices::add_rival(const std::vector<stages::Stage>& stages,
                                   KernelProblem& problem) const {
  if (mode_ == Contractions::kGenerated || stages.size() > 1) return;
  const Op& op = *stages[0].contraction;
  const CostModel costs = target_.costs();
  const auto pass_us = [&](int64_t bytes) {
    return costs.kernel_boundary() + costs.through_memory(2 * static_cast<double>(bytes));
  };
  if (op.kind == OpKind::kPipelinedDot) {
    const PipelinedDot dot = PipelinedDot::of(op);
    if (dot.ragged != PipelinedDot::Ragged::kNothing) return;
    problem.rival = passes::replaced_problem(op);
    if (dot.is_quantised())
      problem.rival_extra_us = spared_by_unpacking(dot, op.attributes.integer("users"));
    if (stages[0].ops.size() > 1) problem.rival_extra_us += maps_us(costs, stages[0]);
    return;
  }
  const Contraction contraction = contraction_of(op);
  if (unrivalled_.contains(key_of(contraction))) return;
  problem.rival = passes::replaced_problem(op);
  const int64_t written = problem.outputs[0].bytes();
  if (contraction.parts() > 1) {
    // The library needs its operands stored, but no kernel to add up the parts of a split sum.
    problem.rival_extra_us = -pass_us(written / 2);
    for (const Value* operand : op.operands) {
      if (computes(stages[0], operand)) problem.rival_extra_us += pass_us(operand->type.bytes());
    }
  } else if (stages[0].ops.size() > 1 || !contraction.keeps_order() ||
             !contraction.window.empty()) {
    // cuDNN has most epilogues, but wants its weights prepared.
    problem.rival_extra_us = pass_us(written);
  }
}

bool ContractionChoices::early_choices_stand() const {
  return std::ranges::includes(generated_, early_);
}

void ContractionChoices::leave_to_library(const Op& contraction) {
  const Key key = key_of(contraction_of(contraction));
  if (contraction.kind == OpKind::kPipelinedDot) {
    unpipelined_.insert(key);
  } else {
    generated_[key] = false;
  }
}

}  // namespace reprise::compiler
