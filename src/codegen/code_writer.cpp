#include "codegen/code_writer.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "base/text.h"

namespace reprise {
namespace {

const char* type_for(int64_t magnitude) {
  return magnitude < std::numeric_limits<int32_t>::max() ? "i32" : "i64";
}

// A bound on every partial sum.
int64_t magnitude(const Index& index) {
  int64_t bound = std::abs(index.constant());
  for (const auto& [atom, scale] : index.terms()) {
    bound += std::abs(scale) * std::max(std::abs(atom->min), std::abs(atom->max));
  }
  return bound;
}

}  // namespace

CodeWriter::CodeWriter() : scopes_(1) {}

std::string CodeWriter::fresh_name(char prefix) { return prefix + std::to_string(names_++); }

void CodeWriter::line(std::string text) { statements_.push_back({indent_, std::move(text), {}}); }

std::string CodeWriter::let(const char* type, const std::string& expression) {
  const std::string key = type + expression;
  for (const Scope& scope : scopes_) {
    const auto found = scope.expressions.find(key);
    if (found != scope.expressions.end()) return found->second;
  }
  charge(1);
  std::string name = snapshot(type, expression);
  statements_.back().defines = name;
  return scopes_.back().expressions[key] = std::move(name);
}

std::string CodeWriter::snapshot(const char* type, const std::string& expression) {
  std::string name = fresh_name('x');
  line(strf("{} const {} = {};", type, name, expression));
  return name;
}

std::string CodeWriter::variable(const char* type, const std::string& initial) {
  std::string name = fresh_name('v');
  line(strf("{} {} = {};", type, name, initial));
  return name;
}

void CodeWriter::assign(const std::string& variable, const std::string& expression) {
  line(strf("{} = {};", variable, expression));
}

void CodeWriter::block(const std::string& header, const std::function<void()>& body) {
  line(header + " {");
  ++indent_;
  forgetting(body);
  --indent_;
  line("}");
}

void CodeWriter::when(const std::string& condition, const std::function<void()>& body) {
  if (condition.empty()) {
    body();
  } else if (condition != "false") {
    block(strf("if ({})", condition), body);
  }
}

void CodeWriter::loop(int64_t count, const std::function<void(const Index&)>& body) {
  if (count <= 1) {
    if (count == 1) body(0);
    return;
  }
  const std::string name = fresh_name('n');
  const double outer_repeats = std::exchange(repeats_, repeats_ * static_cast<double>(count));
  has_loops_ = true;
  charge(2);
  block(strf("for ({0} {1} = 0; {1} < {2}; ++{1})", type_for(count), name, count),
        [&] { body(pool_.variable(name, count)); });
  repeats_ = outer_repeats;
}

void CodeWriter::forgetting(const std::function<void()>& body) {
  scopes_.emplace_back();
  body();
  scopes_.pop_back();
}

Index CodeWriter::index(const std::string& expression, int64_t count) {
  if (count == 1) return 0;
  return pool_.variable(let(type_for(count), expression), count);
}

std::string CodeWriter::atom_text(const Atom& atom) {
  if (atom.kind == Atom::Kind::kVariable) return atom.name;
  if (const std::string* name = recall(&atom, 0)) return *name;
  std::string name = text(atom.operand);
  if (atom.kind != Atom::Kind::kNarrowed) {
    const bool wide =
        std::max(atom.operand.max(), atom.divisor) > std::numeric_limits<uint32_t>::max();
    name =
        let(type_for(atom.max), strf("({}){} {} {}u", wide ? "u64" : "u32", name,
                                     atom.kind == Atom::Kind::kQuotient ? "/" : "%", atom.divisor));
  }
  remember(&atom, 0, name);
  return name;
}

std::string CodeWriter::text(const Index& index) {
  if (index.is_constant()) return strf("({})", index.constant());
  const auto& terms = index.terms();
  if (terms.size() == 1 && index == Index(terms[0].atom)) return atom_text(*terms[0].atom);
  const std::string_view type = type_for(magnitude(index));
  std::vector<std::string> parts;
  for (const auto& [atom, scale] : terms) {
    parts.push_back(strf("{}{}{}", type == "i64" ? "(i64)" : "", atom_text(*atom),
                         scale == 1 ? "" : strf(" * {}", scale)));
  }
  if (index.constant() != 0) parts.push_back(std::to_string(index.constant()));
  return let(type.data(), join(parts, " + "));
}

// Counting in steps lets neighbouring lanes share a condition.
std::string CodeWriter::within(const Index& index, int64_t min, int64_t max) {
  if (index.min() >= min && index.max() <= max) return "";
  if (index.is_constant()) return "false";
  const Index steps = index.steps();
  const int64_t first = -floor_div(index.constant() - min, index.step());
  const int64_t last = floor_div(max - index.constant(), index.step());
  if (std::max(first, steps.min()) > std::min(last, steps.max())) return "false";
  const std::string name = text(steps);
  return both(first > steps.min() ? strf("{} >= {}", name, first) : "",
              last < steps.max() ? strf("{} <= {}", name, last) : "");
}

std::string CodeWriter::address(const std::string& pointer, const Index& variable_part) {
  return variable_part.is_constant() ? pointer : strf("({} + {})", pointer, text(variable_part));
}

std::string CodeWriter::load(const std::string& pointer, DType dtype, const Index& offset) {
  const Index base = offset - offset.constant();
  LoadGroup*& group = scopes_.back().loads[{pointer, base}];
  if (group == nullptr) {
    auto loads = std::make_unique<LoadGroup>(
        LoadGroup{pointer, address(pointer, base), dtype, base.step(), {}});
    group = loads.get();
    statements_.push_back({indent_, "", std::move(loads)});
  }
  std::string& name = group->names[offset.constant()];
  if (name.empty()) {
    name = fresh_name('x');
    elements_loaded_[pointer] += repeats_;
    charge(group->alignment % 4 == 0 && group->names.size() > 1 ? 0.5 : 1);
  }
  return name;
}

double CodeWriter::elements_loaded(const std::string& pointer) const {
  const auto found = elements_loaded_.find(pointer);
  return found == elements_loaded_.end() ? 0 : found->second;
}

void CodeWriter::store(const std::string& pointer, DType dtype, const Indices& offsets,
                       const Lanes& values) {
  for (size_t lane = 0; lane < offsets.size();) {
    const Index& offset = offsets[lane];
    const int length = vector_length(dtype, offset.step(), offset.constant(), [&](int i) {
      return lane + i < offsets.size() && offsets[lane + i] == offset + i;
    });
    line(vector_store(address(pointer, offset - offset.constant()), offset.constant(), dtype,
                      {&values[lane], static_cast<size_t>(length)}));
    charge(1);
    lane += length;
  }
}

void CodeWriter::remember(const void* owner, const Index& offset, std::string name) {
  scopes_.back().elements[{owner, offset}] = std::move(name);
}

const std::string* CodeWriter::recall(const void* owner, const Index& offset) const {
  const std::pair key(owner, offset);
  for (size_t i = scopes_.size(); i-- > 0;) {
    const auto found = scopes_[i].elements.find(key);
    if (found != scopes_[i].elements.end()) return &found->second;
  }
  return nullptr;
}

std::string CodeWriter::finish() const {
  std::string out;
  for (const Statement& statement : statements_) out += text_of(statement);
  return out;
}

std::string both(const std::string& a, const std::string& b) {
  if (a == "false" || b.empty()) return a;
  if (b == "false" || a.empty()) return b;
  return a + " && " + b;
}

}  // namespace reprise
