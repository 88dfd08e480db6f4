// Times tilings of seeded random layers, and prints each one's terms and time as a row for fit.py.
// Usage: measure_tilings [LAYERS]
// No layer is taken from the benchmark, so that stays a test of the fit.

#include <algorithm>
#include <cstdlib>
#include <random>

#include "base/text.h"
#include "compiler/pipeline.h"
#include "device/devices.h"
#include "formats/programs/stablehlo_text.h"
#include "fusion/fusion.h"
#include "kernel/printer.h"
#include "stages/contract/variants.h"
#include "tune/tuner.h"

namespace reprise {
namespace {

// Some of the best by the present estimate, since those are the ones to tell apart, and some
// others.
constexpr size_t kLeaders = 4;
constexpr size_t kTilingsOfALayer = 12;
constexpr double kHopeless = 2;

// Both kinds end in a scale and a relu, as most layers end in something.
std::string random_layer(std::mt19937& dice) {
  const auto any = [&](const Dims& choices) { return choices[dice() % choices.size()]; };
  const std::string dtype = dice() % 5 == 0 ? "f32" : "bf16";
  const auto tensor = [&](const Dims& dims) {
    return strf("tensor<{}x{}>", join(dims, "x"), dtype);
  };
  const int64_t in = any({32, 64, 96, 128, 192, 256, 384, 512, 640, 1024, 2048});
  const int64_t out = any({24, 64, 96, 128, 256, 320, 512, 896, 1536, 2560});
  const int64_t rows = any({8, 32, 50, 100, 144, 256, 576, 900, 2500});
  std::string x = tensor({rows, in});
  std::string w = tensor({in, out});
  std::string y = tensor({rows, out});
  std::string product = "dot_general %x, %w, contracting_dims = [1] x [0]";
  if (dice() % 3 == 0) {
    const int64_t side = any({6, 8, 12, 16, 24, 30, 48});
    const bool has_taps_last = dice() % 3 == 0;
    x = tensor({1, side, side, in});
    w = has_taps_last ? tensor({out, in, 3, 3}) : tensor({3, 3, in, out});
    y = tensor({1, side, side, out});
    product = strf(
        "convolution(%x, %w) dim_numbers = [b, 0, 1, f]x[{}]->[b, 0, 1, f], window = {{pad = [[1, "
        "1], [1, 1]]}} {{batch_group_count = 1 : i64, feature_group_count = 1 : i64}}",
        has_taps_last ? "o, i, 0, 1" : "0, 1, i, o");
  }
  return strf(R"(func.func @main(%x: {0}, %w: {1}, %s: {2}) -> {2} {{
  %0 = stablehlo.{3} : ({0}, {1}) -> {2}
  %zero = stablehlo.constant dense<0.0> : {2}
  %1 = stablehlo.{4} : {2}
  %2 = stablehlo.maximum %1, %zero : {2}
  return %2 : {2}
}})",
              x, w, y, product, dice() % 2 == 0 ? "multiply %0, %s" : "add %0, %0");
}

struct Layer {
  KernelProblem problem;
  std::vector<stages::RankedTiles> tilings;
};

// Nothing if the compiler would leave it to a library.
std::optional<Layer> layer_of(const std::string& text, Device& device, std::mt19937& dice) {
  const Module module = formats::parse_stablehlo(text, "layer.mlir");
  const compiler::CompileOptions options;
  compiler::ContractionChoices contractions(device, Contractions::kAuto);
  compiler::Lowering lowering{module, device, options, contractions};
  for (const compiler::Pass& pass : compiler::pipeline()) pass.run(lowering);
  const fusion::FusedProgram fused =
      fusion::fuse(lowering.body, fusion::FusionOptions::for_kernels(device.costs()));
  const auto step = std::ranges::find_if(fused.entry.steps, [](const fusion::Step& one) {
    return one.op == nullptr && one.stages[0].contraction != nullptr;
  });
  if (step == fused.entry.steps.end()) return std::nullopt;

  const stages::Stage& stage = step->stages[0];
  auto ranked = stages::rank_tiles(contraction_of(*stage.contraction),
                                   stages::tile_setting(stage, fused.privates, device.machine()));
  const double limit = kHopeless * ranked.at(0).microseconds;
  std::erase_if(ranked, [&](const auto& one) { return one.microseconds > limit; });
  if (ranked.size() > kTilingsOfALayer) {
    std::shuffle(ranked.begin() + kLeaders, ranked.end(), dice);
    ranked.resize(kTilingsOfALayer);
  }
  std::vector<stages::Tilings> tilings;
  for (const stages::RankedTiles& one : ranked) tilings.push_back({{.tiles = one.tiles}});
  // In a network the weights are ready early, and the input is not.
  const ValueSet fixed{lowering.body.arguments[1].get()};
  return Layer{stages::contraction_variants(step->stages, fused.privates, device.multiprocessors(),
                                            tilings, fixed),
               ranked};
}

void measure(size_t count) {
  const std::unique_ptr<Device> device = open_cuda_device();
  std::mt19937 dice(1);
  std::vector<Layer> layers;
  std::vector<KernelProblem> problems;
  while (layers.size() < count) {
    std::optional<Layer> layer = layer_of(random_layer(dice), *device, dice);
    if (layer && std::ranges::count(problems, layer->problem.name, &KernelProblem::name) == 0) {
      problems.push_back(layers.emplace_back(std::move(*layer)).problem);
    }
  }
  tune::Tuner tuner(*device, {.candidates = kTilingsOfALayer, .cache_folder = ""});
  tuner.choose_variants({.prelude = kernel::kernel_prelude()}, problems);

  fmt::print("# {}\nlayer\ttiling\tmicroseconds", device->description());
#define REPRISE_NAME(name) fmt::print("\t" #name);
  REPRISE_TILE_TERMS(REPRISE_NAME)
#undef REPRISE_NAME
  auto result = tuner.report().problems.begin();
  for (const Layer& layer : layers) {
    for (size_t i = 0; i < layer.tilings.size(); ++i) {
      const tune::CandidateResult& timed = result->candidates[i];
      if (timed.failure)
        throw RunError(strf("{}, {}: {}", result->name, timed.name, timed.message));
      if (!timed.time_us) continue;
      fmt::print("\n{}\t{}\t{}", result->name, timed.name, *timed.time_us);
#define REPRISE_VALUE(name) fmt::print("\t{:g}", layer.tilings[i].terms.name);
      REPRISE_TILE_TERMS(REPRISE_VALUE)
#undef REPRISE_VALUE
    }
    ++result;
  }
  fmt::print("\n");
}

}  // namespace
}  // namespace reprise

int main(int argc, char** argv) {
  try {
    reprise::measure(argc > 1 ? std::strtoul(argv[1], nullptr, 10) : 60);
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
