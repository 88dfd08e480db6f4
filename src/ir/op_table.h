#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace reprise::inline ir {

// What an op is, and for an elementwise op which element types its operands may have.
enum OpTrait : uint16_t {
  kElementwise = 1 << 0,
  kOnBool = 1 << 1,
  kOnInteger = 1 << 2,
  kOnFloat = 1 << 3,
  // Every correct implementation gives the same bits, so it may be folded at compile time.
  kExact = 1 << 4,
  // Made by a pass; never read from a file or interpreted.
  kInternal = 1 << 5,
  kOnComplex = 1 << 6,
  // Runs in program order with the others of its kind, even if nothing uses its results.
  kEffect = 1 << 7,
  // Takes its shape from the values of operands. Refining the shapes replaces it.
  kShapeOperands = 1 << 8,
  // Occurs only in a module for several devices: see collectives.h.
  kAmongDevices = 1 << 9,
};

inline constexpr int kVariadic = -1;
inline constexpr int kAnyMap = kElementwise | kOnBool | kOnInteger | kOnFloat | kOnComplex | kExact;
inline constexpr int kNumberMap = kElementwise | kOnInteger | kOnFloat | kOnComplex | kExact;
inline constexpr int kBitMap = kElementwise | kOnBool | kOnInteger | kExact;
inline constexpr int kIntegerMap = kElementwise | kOnInteger | kExact;
inline constexpr int kFloatMap = kElementwise | kOnFloat | kExact;
inline constexpr int kRealMathMap = kElementwise | kOnFloat;
inline constexpr int kMathMap = kRealMathMap | kOnComplex;

// kind, name, operand count, traits. The attributes are listed in attributes.h.
// clang-format off
#define REPRISE_OPS(X) \
  X(kAbs, "stablehlo.abs", 1, kNumberMap) \
  X(kAdd, "stablehlo.add", 2, kAnyMap) \
  X(kAnd, "stablehlo.and", 2, kBitMap) \
  X(kAtan2, "stablehlo.atan2", 2, kMathMap) \
  X(kBitcastConvert, "stablehlo.bitcast_convert", 1, kAnyMap) \
  X(kCbrt, "stablehlo.cbrt", 1, kMathMap) \
  X(kCeil, "stablehlo.ceil", 1, kFloatMap) \
  X(kClamp, "stablehlo.clamp", 3, kAnyMap) \
  X(kCompare, "stablehlo.compare", 2, kAnyMap) \
  X(kConvert, "stablehlo.convert", 1, kAnyMap) \
  X(kCosine, "stablehlo.cosine", 1, kMathMap) \
  X(kCountLeadingZeros, "stablehlo.count_leading_zeros", 1, kIntegerMap) \
  X(kDivide, "stablehlo.divide", 2, kNumberMap) \
  X(kExp2, "stablehlo.exp2", 1, kMathMap) \
  X(kExponential, "stablehlo.exponential", 1, kMathMap) \
  X(kExponentialMinusOne, "stablehlo.exponential_minus_one", 1, kMathMap) \
  X(kFloor, "stablehlo.floor", 1, kFloatMap) \
  X(kFma, "stablehlo.fma", 3, kRealMathMap) \
  X(kIsFinite, "stablehlo.is_finite", 1, kFloatMap) \
  X(kLog, "stablehlo.log", 1, kMathMap) \
  X(kLog2, "stablehlo.log2", 1, kMathMap) \
  X(kLogPlusOne, "stablehlo.log_plus_one", 1, kMathMap) \
  X(kLogistic, "stablehlo.logistic", 1, kMathMap) \
  X(kMaximum, "stablehlo.maximum", 2, kAnyMap) \
  X(kMinimum, "stablehlo.minimum", 2, kAnyMap) \
  X(kMultiply, "stablehlo.multiply", 2, kAnyMap) \
  X(kNegate, "stablehlo.negate", 1, kNumberMap) \
  X(kNot, "stablehlo.not", 1, kBitMap) \
  X(kOr, "stablehlo.or", 2, kBitMap) \
  X(kPopcnt, "stablehlo.popcnt", 1, kIntegerMap) \
  X(kPower, "stablehlo.power", 2, kMathMap | kOnInteger) \
  X(kReducePrecision, "stablehlo.reduce_precision", 1, kFloatMap) \
  X(kRemainder, "stablehlo.remainder", 2, kNumberMap) \
  X(kRoundNearestAfz, "stablehlo.round_nearest_afz", 1, kFloatMap) \
  X(kRoundNearestEven, "stablehlo.round_nearest_even", 1, kFloatMap) \
  X(kRsqrt, "stablehlo.rsqrt", 1, kMathMap) \
  X(kSelect, "stablehlo.select", 3, kAnyMap) \
  X(kShiftLeft, "stablehlo.shift_left", 2, kIntegerMap) \
  X(kShiftRightArithmetic, "stablehlo.shift_right_arithmetic", 2, kIntegerMap) \
  X(kShiftRightLogical, "stablehlo.shift_right_logical", 2, kIntegerMap) \
  X(kSign, "stablehlo.sign", 1, kNumberMap) \
  X(kSine, "stablehlo.sine", 1, kMathMap) \
  X(kSqrt, "stablehlo.sqrt", 1, kFloatMap | kOnComplex) \
  X(kSubtract, "stablehlo.subtract", 2, kNumberMap) \
  X(kTan, "stablehlo.tan", 1, kMathMap) \
  X(kTanh, "stablehlo.tanh", 1, kMathMap) \
  X(kXor, "stablehlo.xor", 2, kBitMap) \
  X(kAcos, "chlo.acos", 1, kMathMap) \
  X(kAcosh, "chlo.acosh", 1, kMathMap) \
  X(kAsin, "chlo.asin", 1, kMathMap) \
  X(kAsinh, "chlo.asinh", 1, kMathMap) \
  X(kAtan, "chlo.atan", 1, kMathMap) \
  X(kAtanh, "chlo.atanh", 1, kMathMap) \
  X(kCosh, "chlo.cosh", 1, kMathMap) \
  X(kErf, "chlo.erf", 1, kRealMathMap) \
  X(kErfc, "chlo.erfc", 1, kRealMathMap) \
  X(kErfInv, "chlo.erf_inv", 1, kRealMathMap) \
  X(kLgamma, "chlo.lgamma", 1, kRealMathMap) \
  X(kSinh, "chlo.sinh", 1, kMathMap) \
  X(kSquare, "chlo.square", 1, kNumberMap) \
  X(kBesselI1e, "chlo.bessel_i1e", 1, kRealMathMap) \
  X(kComplex, "stablehlo.complex", 2, kFloatMap) \
  X(kConj, "chlo.conj", 1, kFloatMap | kOnComplex) \
  X(kDigamma, "chlo.digamma", 1, kRealMathMap) \
  X(kImag, "stablehlo.imag", 1, kFloatMap | kOnComplex) \
  X(kIsInf, "chlo.is_inf", 1, kFloatMap) \
  X(kIsNegInf, "chlo.is_neg_inf", 1, kFloatMap) \
  X(kIsPosInf, "chlo.is_pos_inf", 1, kFloatMap) \
  X(kMulhi, "chlo.mulhi", 2, kIntegerMap) \
  X(kNextAfter, "chlo.next_after", 2, kFloatMap) \
  X(kPolygamma, "chlo.polygamma", 2, kRealMathMap) \
  X(kReal, "stablehlo.real", 1, kFloatMap | kOnComplex) \
  X(kZeta, "chlo.zeta", 2, kRealMathMap) \
  X(kTopK, "chlo.top_k", 1, 0) \
  X(kBroadcastInDim, "stablehlo.broadcast_in_dim", 1, kExact) \
  X(kConcatenate, "stablehlo.concatenate", kVariadic, kExact) \
  X(kConstant, "stablehlo.constant", 0, 0) \
  X(kDynamicSlice, "stablehlo.dynamic_slice", kVariadic, kExact) \
  X(kDynamicUpdateSlice, "stablehlo.dynamic_update_slice", kVariadic, kExact) \
  X(kGather, "stablehlo.gather", 2, kExact) \
  X(kIota, "stablehlo.iota", 0, 0) \
  X(kPad, "stablehlo.pad", 2, kExact) \
  X(kReshape, "stablehlo.reshape", 1, kExact) \
  X(kReverse, "stablehlo.reverse", 1, kExact) \
  X(kSlice, "stablehlo.slice", 1, kExact) \
  X(kTranspose, "stablehlo.transpose", 1, kExact) \
  X(kConvolution, "stablehlo.convolution", 2, 0) \
  X(kDotGeneral, "stablehlo.dot_general", 2, 0) \
  X(kReduce, "stablehlo.reduce", kVariadic, 0) \
  X(kReduceWindow, "stablehlo.reduce_window", kVariadic, 0) \
  X(kScatter, "stablehlo.scatter", kVariadic, 0) \
  X(kSelectAndScatter, "stablehlo.select_and_scatter", 3, 0) \
  X(kSort, "stablehlo.sort", kVariadic, 0) \
  X(kOptimizationBarrier, "stablehlo.optimization_barrier", kVariadic, 0) \
  X(kCase, "stablehlo.case", 1, 0) \
  X(kIf, "stablehlo.if", 1, 0) \
  X(kWhile, "stablehlo.while", kVariadic, 0) \
  X(kCall, "func.call", kVariadic, 0) \
  X(kBatchNormGrad, "stablehlo.batch_norm_grad", 5, 0) \
  X(kBatchNormInference, "stablehlo.batch_norm_inference", 5, 0) \
  X(kBatchNormTraining, "stablehlo.batch_norm_training", 3, 0) \
  X(kCholesky, "stablehlo.cholesky", 1, 0) \
  X(kChloScan, "chlo.scan", kVariadic, 0) \
  X(kFft, "stablehlo.fft", 1, 0) \
  X(kMap, "stablehlo.map", kVariadic, 0) \
  X(kRaggedDot, "chlo.ragged_dot", 3, 0) \
  X(kRng, "stablehlo.rng", 3, kShapeOperands) \
  X(kRngBitGenerator, "stablehlo.rng_bit_generator", 1, 0) \
  X(kTriangularSolve, "stablehlo.triangular_solve", 2, 0) \
  X(kUniformDequantize, "stablehlo.uniform_dequantize", 1, 0) \
  X(kUniformQuantize, "stablehlo.uniform_quantize", 1, 0) \
  X(kBroadcastingMap, "chlo.broadcasting_map", kVariadic, kShapeOperands) \
  X(kConstantLike, "chlo.constant_like", 1, kShapeOperands) \
  X(kDynamicBroadcastInDim, "stablehlo.dynamic_broadcast_in_dim", 2, kShapeOperands) \
  X(kDynamicConv, "stablehlo.dynamic_conv", 3, kShapeOperands) \
  X(kDynamicGather, "stablehlo.dynamic_gather", 3, kShapeOperands) \
  X(kDynamicIota, "stablehlo.dynamic_iota", 1, kShapeOperands) \
  X(kDynamicPad, "stablehlo.dynamic_pad", 5, kShapeOperands) \
  X(kDynamicReshape, "stablehlo.dynamic_reshape", 2, kShapeOperands) \
  X(kGetDimensionSize, "stablehlo.get_dimension_size", 1, kShapeOperands) \
  X(kRealDynamicSlice, "stablehlo.real_dynamic_slice", 4, kShapeOperands) \
  X(kCheck, "check.expect", 2, 0) \
  X(kCustomCall, "stablehlo.custom_call", kVariadic, kEffect) \
  X(kInfeed, "stablehlo.infeed", kVariadic, kEffect) \
  X(kOutfeed, "stablehlo.outfeed", kVariadic, kEffect) \
  X(kRecv, "stablehlo.recv", kVariadic, kEffect) \
  X(kSend, "stablehlo.send", kVariadic, kEffect) \
  X(kAllGather, "stablehlo.all_gather", 1, kAmongDevices) \
  X(kAllReduce, "stablehlo.all_reduce", 1, kAmongDevices) \
  X(kAllToAll, "stablehlo.all_to_all", 1, kAmongDevices) \
  X(kCollectiveBroadcast, "stablehlo.collective_broadcast", kVariadic, kAmongDevices) \
  X(kCollectivePermute, "stablehlo.collective_permute", 1, kAmongDevices) \
  X(kCollectiveReduce, "stablehlo.collective_reduce", 1, kAmongDevices) \
  X(kPartitionId, "stablehlo.partition_id", 0, kAmongDevices) \
  X(kReduceScatter, "stablehlo.reduce_scatter", 1, kAmongDevices) \
  X(kReplicaId, "stablehlo.replica_id", 0, kAmongDevices) \
  X(kFromShards, "sdy.from_shards", 1, kAmongDevices) \
  X(kToShard, "sdy.to_shard", 1, kAmongDevices) \
  X(kCollective, "reprise.collective", kVariadic, kInternal | kEffect) \
  X(kContraction, "reprise.contraction", 2, kInternal) \
  X(kFactorize, "reprise.factorize", 1, kInternal) \
  X(kLibraryConvolution, "reprise.convolution", kVariadic, kInternal) \
  X(kLoop, "reprise.loop", kVariadic, kInternal) \
  X(kLoopKernel, "reprise.loop_kernel", kVariadic, kInternal) \
  X(kMatmul, "reprise.matmul", kVariadic, kInternal) \
  X(kMergeRuns, "reprise.merge_runs", kVariadic, kInternal) \
  X(kMove, "reprise.move", 1, kInternal) \
  X(kPart, "reprise.part", 1, kInternal) \
  X(kPipelinedDot, "reprise.pipelined_dot", kVariadic, kInternal) \
  X(kRadixCount, "reprise.radix_count", kVariadic, kInternal) \
  X(kRadixMove, "reprise.radix_move", kVariadic, kInternal) \
  X(kRoll, "reprise.roll", 1, kInternal) \
  X(kRoutine, "reprise.routine", kVariadic, kInternal) \
  X(kScanPieces, "reprise.scan_pieces", kVariadic, kInternal) \
  X(kShare, "reprise.share", 1, kInternal) \
  X(kSortSteps, "reprise.sort_steps", kVariadic, kInternal) \
  X(kStreamedDot, "reprise.streamed_dot", kVariadic, kInternal) \
  X(kTiledDot, "reprise.tiled_dot", 2, kInternal) \
  X(kFlashAttention, "reprise.flash_attention", kVariadic, kInternal) \
  X(kWindowScatter, "reprise.window_scatter", 3, kInternal) \
  X(kWindowSelect, "reprise.window_select", 1, kInternal)
// clang-format on

enum class OpKind : uint8_t {
#define REPRISE_OP_KIND(kind, name, operands, traits) kind,
  REPRISE_OPS(REPRISE_OP_KIND)
#undef REPRISE_OP_KIND
};

struct OpInfo {
  std::string_view name;
  int operands;
  int traits;
};

const OpInfo& op_info(OpKind kind);
// Finds no internal op.
std::optional<OpKind> op_named(std::string_view name);
// The name without its dialect: "add".
std::string_view mnemonic(OpKind kind);
inline bool has_trait(OpKind kind, OpTrait trait) { return (op_info(kind).traits & trait) != 0; }

}  // namespace reprise::inline ir
