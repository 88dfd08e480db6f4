#pragma once

#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/dtype.h"
#include "codegen/statement.h"
#include "index/index.h"

namespace reprise {

// One C++ name or literal for each of several elements that a thread handles together.
using Lanes = std::vector<std::string>;

// Writes a function body. It names each distinct expression once per scope, and merges the
// accesses to neighbouring elements into vectors of up to 128 bits.
class CodeWriter {
 public:
  CodeWriter();

  void line(std::string text);
  // A constant. The expression must not depend on anything that changes.
  std::string let(const char* type, const std::string& expression);
  // A constant that holds what the expression is now.
  std::string snapshot(const char* type, const std::string& expression);
  std::string variable(const char* type, const std::string& initial);
  void assign(const std::string& variable, const std::string& expression);

  // Runs `body` in a scope headed by a statement such as `if (x)`.
  void block(const std::string& header, const std::function<void()>& body);
  // With an empty condition, just runs `body`.
  void when(const std::string& condition, const std::function<void()>& body);
  void loop(int64_t count, const std::function<void(const Index&)>& body);
  // What `body` names stays in scope, but is not found again by `let` or `recall`.
  void forgetting(const std::function<void()>& body);

  // An index for an integer expression whose value lies in [0, count).
  Index index(const std::string& expression, int64_t count);
  // A name or a literal.
  std::string text(const Index& index);
  // The condition for min <= index <= max: empty if it always holds, "false" if never.
  std::string within(const Index& index, int64_t min, int64_t max);

  // Into a register. It may move up past earlier statements of the scope, stores included.
  std::string load(const std::string& pointer, DType dtype, const Index& offset);
  void store(const std::string& pointer, DType dtype, const Indices& offsets, const Lanes& values);

  // Associates a name with an element of something, for as long as the current scope lasts.
  void remember(const void* owner, const Index& offset, std::string name);
  const std::string* recall(const void* owner, const Index& offset) const;

  // Counts instructions beyond the one that each constant, load and store is taken for.
  void charge(double instructions) { instructions_ += instructions * repeats_; }
  // Roughly what one thread executes.
  double instructions() const { return instructions_; }
  double elements_loaded(const std::string& pointer) const;
  bool has_loops() const { return has_loops_; }

  std::vector<Statement>& statements() { return statements_; }
  std::string finish() const;

 private:
  struct Scope {
    std::map<std::string, std::string> expressions;
    std::map<std::pair<const void*, Index>, std::string> elements;
    std::map<std::pair<std::string, Index>, LoadGroup*> loads;
  };

  std::string fresh_name(char prefix);
  std::string atom_text(const Atom& atom);
  std::string address(const std::string& pointer, const Index& variable_part);

  IndexPool pool_;
  std::vector<Statement> statements_;
  std::vector<Scope> scopes_;
  int indent_ = 1;
  int names_ = 0;
  double instructions_ = 0;
  std::map<std::string, double> elements_loaded_;
  // How often the current statement runs.
  double repeats_ = 1;
  bool has_loops_ = false;
};

// Both may be empty, for "always".
std::string both(const std::string& a, const std::string& b);

}  // namespace reprise
