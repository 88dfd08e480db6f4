#include "device/nvrtc.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <map>
#include <regex>
#include <set>

#include "formats/programs/program_file.h"
#include "formats/programs/stablehlo_text.h"
#include "kernels/huge_programs.h"
#include "kernels/samples.h"
#include "machine/modelled_target.h"
#include "support/edge_programs.h"
#include "support/shared_folder.h"
#include "support/targets.h"

namespace reprise {
namespace {

constexpr const char* kSpecialFunctionsInALoop = R"(
func.func @main(%x: tensor<65536xf32>) -> tensor<65536xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %r:2 = stablehlo.while(%total = %zero, %y = %x) : tensor<f32>, tensor<65536xf32>
  cond {
    %more = stablehlo.compare LE, %total, %zero : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %a = "chlo.bessel_i1e"(%y) : (tensor<65536xf32>) -> tensor<65536xf32>
    %b = "chlo.polygamma"(%x, %a) : (tensor<65536xf32>, tensor<65536xf32>) -> tensor<65536xf32>
    %sum = stablehlo.reduce(%b init: %zero) applies stablehlo.add across dimensions = [0]
      : (tensor<65536xf32>, tensor<f32>) -> tensor<f32>
    stablehlo.return %sum, %b : tensor<f32>, tensor<65536xf32>
  }
  return %r#1 : tensor<65536xf32>
})";

// What only a GPU gets: radix sorts, scatters by vectors, warps and private copies, and
// factorizations in a block.
constexpr const char* kOperationsOfAGpu = R"(
func.func @main(%keys: tensor<3000000x$T>, %ids: tensor<300000x1xi32>, %rows: tensor<300000x8x$T>, %large: tensor<90000x8x$T>, %small: tensor<9x8x$T>, %a: tensor<4x20x20x$T>, %big: tensor<160x160xf32>)
    -> (tensor<3000000x$T>, tensor<90000x8x$T>, tensor<9x8x$T>, tensor<3000000x$T>, tensor<4x20x20x$T>, tensor<4x20x20x$T>, tensor<4x20x20x$T>, tensor<4x20x20x$T>, tensor<4x20x20x$T>, tensor<4x20x$T>, tensor<4x20x$T>, tensor<160x160xf32>) {
  %sorted = "stablehlo.sort"(%keys) <{dimension = 0 : i64}> ({
  ^bb0(%x: tensor<$T>, %y: tensor<$T>):
    %less = stablehlo.compare LT, %x, %y : (tensor<$T>, tensor<$T>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) : (tensor<3000000x$T>) -> tensor<3000000x$T>
  %wide = "stablehlo.scatter"(%large, %ids, %rows) <{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], $ROWS>}> $ADD : (tensor<90000x8x$T>, tensor<300000x1xi32>, tensor<300000x8x$T>) -> tensor<90000x8x$T>
  %crowded = "stablehlo.scatter"(%small, %ids, %rows) <{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], $ROWS>}> $ADD : (tensor<9x8x$T>, tensor<300000x1xi32>, tensor<300000x8x$T>) -> tensor<9x8x$T>
  %some = stablehlo.slice %keys [0:300000] : (tensor<3000000x$T>) -> tensor<300000x$T>
  %single = "stablehlo.scatter"(%keys, %ids, %some) <{scatter_dimension_numbers = #stablehlo.scatter<$ROWS>}> $ADD : (tensor<3000000x$T>, tensor<300000x1xi32>, tensor<300000x$T>) -> tensor<3000000x$T>
  %root = stablehlo.cholesky %a, lower = true : tensor<4x20x20x$T>
  %lu:3 = stablehlo.custom_call @cusolver_getrf_ffi(%a) : (tensor<4x20x20x$T>) -> (tensor<4x20x20x$T>, tensor<4x20xi32>, tensor<4xi32>)
  %eigh:3 = stablehlo.custom_call @cusolver_syevd_ffi(%a) {mhlo.backend_config = {lower = true}} : (tensor<4x20x20x$T>) -> (tensor<4x20x20x$T>, tensor<4x20x$T>, tensor<4xi32>)
  %svd:5 = stablehlo.custom_call @cusolver_gesvdj_ffi(%a) {mhlo.backend_config = {compute_uv = true, full_matrices = false}} : (tensor<4x20x20x$T>) -> (tensor<4x20x20x$T>, tensor<4x20x$T>, tensor<4x20x20x$T>, tensor<4x20x20x$T>, tensor<4xi32>)
  %solved = "stablehlo.triangular_solve"(%a, %a) {left_side = true, lower = true, unit_diagonal = false, transpose_a = #stablehlo<transpose NO_TRANSPOSE>} : (tensor<4x20x20x$T>, tensor<4x20x20x$T>) -> tensor<4x20x20x$T>
  %eigenvalues:3 = stablehlo.custom_call @cusolver_syevd_ffi(%root) {mhlo.backend_config = {lower = true}} : (tensor<4x20x20x$T>) -> (tensor<4x20x20x$T>, tensor<4x20x$T>, tensor<4xi32>)
  %singular:5 = stablehlo.custom_call @cusolver_gesvdj_ffi(%root) {mhlo.backend_config = {compute_uv = false, full_matrices = false}} : (tensor<4x20x20x$T>) -> (tensor<4x20x20x$T>, tensor<4x20x$T>, tensor<4x20x20x$T>, tensor<4x20x20x$T>, tensor<4xi32>)
  %vectors:3 = stablehlo.custom_call @cusolver_syevd_ffi(%big) {mhlo.backend_config = {lower = true}} : (tensor<160x160xf32>) -> (tensor<160x160xf32>, tensor<160xf32>, tensor<i32>)
  return %sorted, %wide, %crowded, %single, %root, %lu#0, %eigh#0, %svd#3, %solved, %eigenvalues#1, %singular#1, %vectors#0 : tensor<3000000x$T>, tensor<90000x8x$T>, tensor<9x8x$T>, tensor<3000000x$T>, tensor<4x20x20x$T>, tensor<4x20x20x$T>, tensor<4x20x20x$T>, tensor<4x20x20x$T>, tensor<4x20x20x$T>, tensor<4x20x$T>, tensor<4x20x$T>, tensor<160x160xf32>
})";

class CooperativeTarget : public LargeTarget {
 public:
  Machine machine() const override { return {.multiprocessors = 132, .cooperative = true}; }
};

// The kernels of many programs as one translation unit, which is how the GPU builds them.
class Unit {
 public:
  void add(const Module& module, const compiler::CompileOptions& options = {}) {
    CooperativeTarget target;
    add(compiler::compile(module, target, options));
  }
  void add(const Plan& plan) {
    prelude_ = plan.prelude;
    for (const Kernel& kernel : plan.kernels) {
      if (names_.insert(kernel.name).second) source_ += kernel.source;
    }
  }
  void add(const TestProgram& program) {
    add(formats::parse_stablehlo(program.text, "sample.mlir"));
  }
  void add(const Samples& samples) {
    for (const KernelSample& sample : samples) add(sample.program());
  }
  void add_special_functions_in_a_grid() {
    add(formats::parse_stablehlo(kSpecialFunctionsInALoop, "loop.mlir"),
        {.loop_rung = LoopRung::kGrid});
  }
  void add_operations_of_a_gpu(const std::string& dtype) {
    std::string text = kOperationsOfAGpu;
    for (const auto& [name, meaning] : std::vector<std::pair<std::string, std::string>>{
             {"ROWS",
              "inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = "
              "1"},
             {"ADD",
              "({^bb0(%x: tensor<@>, %y: tensor<@>): %z = stablehlo.add %x, %y : "
              "tensor<@>\nstablehlo.return %z : tensor<@>})"}}) {
      text = std::regex_replace(text, std::regex("\\$" + name), meaning);
    }
    text = std::regex_replace(text, std::regex("\\$T|@(?=>)"), dtype);
    ModelledTarget target(gpu_model("h100"));
    add(compiler::compile(formats::parse_stablehlo(text, "operations.mlir"), target));
  }
  void add_elementwise_ops() {
    for (const DType dtype : all_dtypes()) add(edge_program(dtype));
  }

  const std::string& prelude() const { return prelude_; }
  const std::string& source() const { return source_; }

  void expect_to_build(int capability) const {
    const std::string cubin = compile_to_cubin(prelude_ + source_, capability);
    EXPECT_FALSE(names_.empty());
    for (const std::string& name : names_) EXPECT_NE(cubin.find(name), std::string::npos) << name;
  }

 private:
  std::string prelude_;
  std::string source_;
  std::set<std::string> names_;
};

class Nvrtc : public ::testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    if (!nvrtc_available()) GTEST_SKIP() << "NVRTC is not installed";
  }
  void build() const { unit_.expect_to_build(GetParam()); }

  Unit unit_;
};

TEST_P(Nvrtc, BuildsEveryElementwiseOpOfEveryType) {
  unit_.add_elementwise_ops();
  build();
}

TEST_P(Nvrtc, BuildsSpecialFunctionsInAGrid) {
  unit_.add_special_functions_in_a_grid();
  build();
}

TEST_P(Nvrtc, BuildsWhatOnlyAGpuGets) {
  for (const char* dtype : {"bf16", "f32", "f64"}) unit_.add_operations_of_a_gpu(dtype);
  for (const char* call :
       {"rp_count_in_warp", "RpVector<u16, 8>{", "RpVector<float, 4>{", "rp_cholesky", "rp_lu",
        "rp_moving_jacobi", "rp_two_sided_jacobi", "rp_one_sided_jacobi"}) {
    EXPECT_NE(unit_.source().find(call), std::string::npos) << call;
  }
  build();
}

TEST_P(Nvrtc, BuildsReductions) {
  unit_.add(reduction_samples());
  build();
}

TEST_P(Nvrtc, BuildsScattersSortsAndTransposes) {
  unit_.add(indexing_samples());
  build();
}

TEST_P(Nvrtc, BuildsKernelsOfSeveralStages) {
  unit_.add(packing_samples());
  unit_.add(head_samples().back().program());
  build();
}

TEST_P(Nvrtc, BuildsKernelsOfHugeTensors) {
  for (const HugeCase& huge : huge_cases()) unit_.add(huge.write(huge.dims).program);
  build();
}

TEST_P(Nvrtc, BuildsTheSharedCases) {
  const auto faults = find_shared("cases/faults");
  const auto workloads = find_shared("cases/workloads");
  if (!faults || !workloads) GTEST_SKIP() << "needs the shared folder's cases";
  for (const auto& folder : std::filesystem::directory_iterator(*faults)) {
    unit_.add(formats::read_program(folder.path() / "program.mlir"));
  }
  for (const char* name : {"lstm", "norm_softmax", "recommender"}) {
    unit_.add(formats::read_program(*workloads / name / "program.mlir"));
  }
  build();
}

INSTANTIATE_TEST_SUITE_P(Architectures, Nvrtc, ::testing::Values(80, 90, 120),
                         [](const auto& test) { return "sm_" + std::to_string(test.param); });

// A template that nothing uses is never checked, so a new function needs a sample.
TEST(NvrtcSamples, UseEveryKindOfStageAndEveryFunctionOfThePrelude) {
  Unit unit;
  unit.add_elementwise_ops();
  unit.add(reduction_samples());
  unit.add(indexing_samples());
  unit.add_special_functions_in_a_grid();
  unit.add(packing_samples());
  unit.add_operations_of_a_gpu("f32");
  for (const char* kind : {"map", "rows", "columns", "update", "scatter", "sort", "merge",
                           "radix_move", "factorize", "copies"}) {
    EXPECT_NE(unit.source().find(std::string("namespace in_") + kind), std::string::npos) << kind;
  }
  // The definitions and the calls within the prelude's part for CUDA.
  // Those for contractions have a test of their own.
  const std::string common = unit.prelude().substr(0, unit.prelude().find("RpWords"));
  const std::string cuda = common.substr(common.find("#else"));
  const std::regex function(R"(\brp_\w+(?=[(<]))");
  std::map<std::string, int> mentions;
  for (std::sregex_iterator it(cuda.begin(), cuda.end(), function), end; it != end; ++it) {
    ++mentions[it->str()];
  }
  mentions.erase("rp_coarse_exponential");  // See FlashAttentionForNvrtc.
  mentions.erase("rp_from_thread");         // See Ladder.NvrtcBuildsEachRung.
  EXPECT_FALSE(mentions.empty());
  for (const auto& [name, count] : mentions) {
    EXPECT_TRUE(count > 1 || unit.source().find(name) != std::string::npos) << name;
  }
}

}  // namespace
}  // namespace reprise
