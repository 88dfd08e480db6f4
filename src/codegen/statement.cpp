#include "codegen/statement.h"

#include <algorithm>

#include "base/text.h"
#include "codegen/scalar_ops.h"

namespace reprise {
namespace {

constexpr int kWidestAccessBytes = 16;

// Vectors of narrow elements travel as words, which compilers keep whole.
int elements_per_word(DType dtype, int length) {
  const int per_word = std::max(4 / storage_bytes(dtype), 1);
  return length >= per_word ? per_word : 1;
}

std::string vector_type(DType dtype, int length) {
  const int per_word = elements_per_word(dtype, length);
  return strf("RpVector<{}, {}>", per_word > 1 ? "u32" : storage_type(dtype), length / per_word);
}

std::string unpack(DType dtype, const std::string& vector, int length, int i) {
  const int per_word = elements_per_word(dtype, length);
  const std::string word = strf("{}.at[{}]", vector, i / per_word);
  if (per_word == 1) return from_storage(dtype, word);
  if (dtype == DType::kBF16 && i % 2 == 1) return strf("rp_f32({} & 0xFFFF0000u)", word);
  return from_bits(dtype, strf("{} >> {}", word, i % per_word * 32 / per_word));
}

std::string pack(DType dtype, const std::string* values, int length) {
  const int per_word = elements_per_word(dtype, length);
  std::vector<std::string> words(length / per_word);
  for (int i = 0; i < length; ++i) {
    std::string& word = words[i / per_word];
    if (per_word == 1) {
      word = strf("({}){}", storage_type(dtype), to_storage(dtype, values[i]));
    } else if (i % per_word == 0) {
      word = to_bits(dtype, values[i]);
    } else {
      word += strf(" | {} << {}", to_bits(dtype, values[i]), i % per_word * 32 / per_word);
    }
  }
  return strf("{}{{{{{}}}}}", vector_type(dtype, length), join(words, ", "));
}

}  // namespace

int vector_length(DType dtype, int64_t alignment, int64_t offset,
                  const std::function<bool(int)>& present) {
  int length = 1;
  for (int longer = 2; longer * storage_bytes(dtype) <= kWidestAccessBytes;
       length = longer, longer *= 2) {
    if (alignment % longer != 0 || offset % longer != 0) break;
    for (int i = length; i < longer; ++i) {
      if (!present(i)) return length;
    }
  }
  return length;
}

std::vector<VectorLoad> vector_loads(const LoadGroup& group) {
  const DType dtype = group.dtype;
  std::vector<VectorLoad> loads;
  for (auto it = group.names.begin(); it != group.names.end();) {
    const int64_t first = it->first;
    const int length = vector_length(dtype, group.alignment, first,
                                     [&](int i) { return group.names.contains(first + i); });
    const std::string type = length > 1 ? vector_type(dtype, length) : storage_type(dtype);
    loads.push_back({type, it->second + "s",
                     length > 1 ? strf("*(const {}*)({} + {})", type, group.address, first)
                                : strf("{}[{}]", group.address, first),
                     length});
    std::advance(it, length);
  }
  return loads;
}

std::string text_of(const Statement& statement) {
  const std::string indent(2 * static_cast<size_t>(statement.indent), ' ');
  if (!statement.loads) return indent + statement.text + "\n";
  const LoadGroup& group = *statement.loads;
  std::string out;
  auto element = group.names.begin();
  for (const VectorLoad& load : vector_loads(group)) {
    if (load.length > 1 && !group.is_early) {
      out += strf("{}{} const {} = {};\n", indent, load.type, load.name, load.source);
    }
    for (int i = 0; i < load.length; ++i, ++element) {
      out += strf("{}{} const {} = {};\n", indent, register_type(group.dtype), element->second,
                  load.length > 1
                      ? unpack(group.dtype, load.name, load.length, i)
                      : from_storage(group.dtype, group.is_early ? load.name : load.source));
    }
  }
  return out;
}

std::string vector_store(const std::string& address, int64_t offset, DType dtype,
                         std::span<const std::string> values) {
  const int length = static_cast<int>(values.size());
  if (length == 1) return strf("{}[{}] = {};", address, offset, to_storage(dtype, values[0]));
  return strf("*({}*)({} + {}) = {};", vector_type(dtype, length), address, offset,
              pack(dtype, values.data(), length));
}

}  // namespace reprise
