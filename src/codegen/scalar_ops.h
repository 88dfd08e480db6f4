#pragma once

#include <string>
#include <vector>

#include "base/array.h"
#include "ir/module.h"

// The C++ spelling of scalars and of elementwise ops. In a register a bf16 is the float of the same
// value and an f16 or a tiny float is its bits; arithmetic on them happens in float.
namespace reprise {

const char* register_type(DType dtype);
inline int register_bytes(DType dtype) { return dtype == DType::kBF16 ? 4 : storage_bytes(dtype); }
const char* storage_type(DType dtype);
// The unsigned type of the storage's size.
const char* bits_type(DType dtype);
// u32 or u64.
const char* word_type(DType dtype);

// Between a register and its stored bits, zero-extended to a word. `from_bits` ignores what lies
// above them.
std::string to_bits(DType dtype, const std::string& value);
std::string from_bits(DType dtype, const std::string& bits);
std::string to_storage(DType dtype, const std::string& value);
std::string from_storage(DType dtype, const std::string& stored);

std::string convert(DType from, DType to, const std::string& value);
std::string literal(const Array& scalar);

// A quotient or an exponential of f32, by the GPU's quick instructions.
std::string coarse_elementwise(const Op& op, const std::vector<std::string>& operands);
std::string fused_multiply_add(DType dtype, const std::string& a, const std::string& b,
                               const std::string& c);
// From registers to a register. Operands must be names or literals.
std::string elementwise(const Op& op, const std::vector<std::string>& operands);

}  // namespace reprise
