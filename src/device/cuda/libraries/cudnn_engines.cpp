#include "device/cuda/libraries/cudnn_engines.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "device/cuda/libraries/cudnn_handle.h"

namespace reprise::cuda {
namespace {

using Descriptor = fe::ManagedOpaqueDescriptor;
using Notes = std::vector<cudnnBackendNumericalNote_t>;

// Fills the first of `values`, and drops the others.
template <typename T>
std::vector<T> read(const Descriptor& descriptor, cudnnBackendAttributeName_t name,
                    cudnnBackendAttributeType_t type, std::vector<T> values) {
  int64_t count = 0;
  check_cudnn(
      fe::detail::get_attribute(descriptor->get_backend_descriptor(), name, type,
                                std::ssize(values), &count, static_cast<void*>(values.data())),
      "cudnnBackendGetAttribute");
  values.resize(std::min(count, std::ssize(values)));
  return values;
}

template <typename T>
T read_one(const Descriptor& descriptor, cudnnBackendAttributeName_t name,
           cudnnBackendAttributeType_t type) {
  T value{};
  int64_t count = 0;
  check_cudnn(fe::detail::get_attribute(descriptor->get_backend_descriptor(), name, type, 1, &count,
                                        &value),
              "cudnnBackendGetAttribute");
  return value;
}

std::vector<Descriptor> read_descriptors(const Descriptor& descriptor,
                                         cudnnBackendAttributeName_t name,
                                         cudnnBackendDescriptorType_t type, int most) {
  std::vector<Descriptor> owners;
  std::vector<cudnnBackendDescriptor_t> blanks;
  for (int i = 0; i < most; ++i) {
    owners.push_back(fe::make_shared_backend_pointer(type));
    check_cudnn(owners.back()->get_status(), "cudnnBackendCreateDescriptor");
    blanks.push_back(owners.back()->get_backend_descriptor());
  }
  owners.resize(read(descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, blanks).size());
  return owners;
}

std::string knob_name(cudnnBackendKnobType_t knob) {
  static const std::map<cudnnBackendKnobType_t, const char*> names{
      {CUDNN_KNOB_TYPE_SWIZZLE, "swizzle"},
      {CUDNN_KNOB_TYPE_TILE_SIZE, "tile"},
      {CUDNN_KNOB_TYPE_EDGE, "edge"},
      {CUDNN_KNOB_TYPE_SPLIT_K_BUF, "split_buffers"},
      {CUDNN_KNOB_TYPE_TILEK, "tile_k"},
      {CUDNN_KNOB_TYPE_STAGES, "stages"},
      {CUDNN_KNOB_TYPE_REDUCTION_MODE, "reduction"},
      {CUDNN_KNOB_TYPE_SPLIT_K_SLC, "split_k"},
      {CUDNN_KNOB_TYPE_IDX_MODE, "indexing"},
      {CUDNN_KNOB_TYPE_SPECFILT, "filter"},
      {CUDNN_KNOB_TYPE_KERNEL_CFG, "kernel"},
      {CUDNN_KNOB_TYPE_WORKSPACE, "workspace"},
      {CUDNN_KNOB_TYPE_TILE_CGA_M, "cluster_m"},
      {CUDNN_KNOB_TYPE_TILE_CGA_N, "cluster_n"}};
  const auto known = names.find(knob);
  return known != names.end() ? known->second : strf("knob{}", static_cast<int>(knob));
}

std::string name_of(const Descriptor& configuration, const Descriptor& engine) {
  std::map<cudnnBackendKnobType_t, int64_t> knobs;
  for (const Descriptor& choice :
       read_descriptors(configuration, CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                        CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, CUDNN_KNOB_TYPE_COUNTS)) {
    const auto knob = read_one<cudnnBackendKnobType_t>(choice, CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE,
                                                       CUDNN_TYPE_KNOB_TYPE);
    knobs[knob] = read_one<int64_t>(choice, CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64);
  }
  std::string name = strf(
      "engine={}", read_one<int64_t>(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64));
  for (const auto& [knob, value] : knobs) name += strf(",{}={}", knob_name(knob), value);
  return name;
}

Notes inaccurate_notes(const ConvolutionProblem& problem) {
  // The transforms of FFT and Winograd cost bits, and spread a NaN beyond its windows.
  Notes notes{CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
              CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,
              CUDNN_NUMERICAL_NOTE_FFT,
              CUDNN_NUMERICAL_NOTE_WINOGRAD,
              CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4,
              CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6,
              CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13};
  const bool single = problem.dtype == DType::kF32;
  // On f32, tensor cores mean TF32.
  if (single && !problem.allow_tf32) notes.push_back(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);

  return notes;
}

// It has none of those notes, yet gives 432.998 for a sum of small integers that is 433.
bool is_known_to_round(const ConvolutionProblem& problem, const Descriptor& engine) {
  constexpr int64_t kInexactFilterEngine = 17;
  return problem.kind == ConvolutionKind::kBackwardFilter &&
         read_one<int64_t>(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64) ==
             kInexactFilterEngine;
}

}  // namespace

std::vector<Engine> accurate_engines(const ConvolutionProblem& problem,
                                     fe::OperationGraph_v8& graph,
                                     cudnnBackendHeurMode_t heuristic) {
  fe::EngineHeuristics_v8 suggestions =
      fe::EngineHeuristicsBuilder_v8().setOperationGraph(graph).setHeurMode(heuristic).build();
  const int64_t count = suggestions.getEngineConfigCount();
  if (count <= 0) return {};
  const Notes inaccurate = inaccurate_notes(problem);
  std::vector<Engine> engines;
  for (const Descriptor& configuration : suggestions.getEngineConfig(count)) {
    const Descriptor engine = fe::make_shared_backend_pointer(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    read(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR,
         std::vector{engine->get_backend_descriptor()});
    const Notes notes = read(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                             Notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT));
    if (std::ranges::find_first_of(notes, inaccurate) != notes.end()) continue;
    if (is_known_to_round(problem, engine)) continue;
    const auto habits =
        read(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
             std::vector<cudnnBackendBehaviorNote_t>(CUDNN_BEHAVIOR_NOTE_TYPE_COUNT));
    // Such engines would misread a filter that has not been shuffled for them.
    if (std::ranges::count(habits, CUDNN_BEHAVIOR_NOTE_REQUIRES_FILTER_INT8x32_REORDER) > 0)
      continue;
    engines.push_back({configuration, name_of(configuration, engine),
                       std::ranges::count(notes, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) == 0,
                       std::ranges::count(habits, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0});
  }
  return engines;
}

}  // namespace reprise::cuda
