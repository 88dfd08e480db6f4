#include "codegen/early_loads.h"

#include <algorithm>
#include <cctype>
#include <optional>
#include <string_view>
#include <unordered_map>

#include "base/text.h"

namespace reprise {
namespace {

using Positions = std::vector<size_t>;

bool is_in_word(char letter) { return std::isalnum(letter) != 0 || letter == '_'; }

// As CodeWriter names constants, variables and counters.
bool is_name(std::string_view word) {
  return word.size() > 1 && (word[0] == 'x' || word[0] == 'v' || word[0] == 'n') &&
         std::isdigit(word[1]) != 0;
}

int64_t registers_of(const LoadGroup& group) {
  int64_t registers = 0;
  for (const VectorLoad& load : vector_loads(group)) {
    registers += (load.length * storage_bytes(group.dtype) + 3) / 4;
  }
  return registers;
}

class Lifter {
 public:
  explicit Lifter(std::vector<Statement>& statements)
      : statements_(statements), needs_(statements.size()), taken_(statements.size()) {}

  // Finds the statements that can run early, and what each needs: its operands and its `if`.
  void trace(const std::set<std::string>& pointers) {
    // For each depth, the statement that opened it.
    Positions scopes;
    for (size_t i = 0; i < statements_.size(); ++i) {
      const Statement& statement = statements_[i];
      scopes.resize(statement.indent - 1, i - 1);
      const LoadGroup* group = statement.loads.get();
      const bool can_run = group != nullptr ? pointers.contains(group->pointer)
                                            : !statement.defines.empty() || opens_if(i);
      if (!can_run || (!scopes.empty() && !needs_[scopes.back()])) continue;
      needs_[i] = operands_of(group != nullptr ? group->address : statement.text, i);
      if (!needs_[i]) continue;
      if (!scopes.empty()) needs_[i]->push_back(scopes.back());
      if (!statement.defines.empty()) definitions_[statement.defines] = i;
      if (group == nullptr) continue;
      for (const auto& [offset, name] : group->names) definitions_[name] = i;
    }
  }

  EarlyLoads lift(const std::set<std::string>& wanted, int64_t registers) {
    EarlyLoads early;
    std::vector<bool> lifted(statements_.size());
    for (size_t i = 0; i < statements_.size(); ++i) {
      const LoadGroup* group = statements_[i].loads.get();
      if (group == nullptr || !needs_[i] || group->is_early || !wanted.contains(group->pointer) ||
          early.registers + registers_of(*group) > registers) {
        continue;
      }
      early.registers += registers_of(*group);
      lifted[i] = taken_[i] = true;
    }
    for (size_t i = statements_.size(); i-- > 0;) {
      if (!taken_[i]) continue;
      for (const size_t need : *needs_[i]) taken_[need] = true;
    }
    int depth = 1;
    const auto close_down_to = [&](int indent) {
      while (depth > indent) early.body += text_of({--depth, "}"});
    };
    for (size_t i = 0; i < statements_.size(); ++i) {
      if (!taken_[i]) continue;
      const Statement& statement = statements_[i];
      close_down_to(statement.indent);
      if (statement.loads) early.elements.try_emplace(statement.loads->pointer);
      if (lifted[i]) keep(statement, early);
      early.body += text_of(statement);
      depth += opens_if(i) ? 1 : 0;
    }
    close_down_to(1);
    return early;
  }

 private:
  bool opens_if(size_t i) const {
    return statements_[i].text.starts_with("if (") && statements_[i].text.ends_with('{');
  }

  // Nothing if one of them cannot run early.
  std::optional<Positions> operands_of(std::string_view text, size_t user) const {
    Positions operands;
    for (size_t first = 0, end = 0; first < text.size(); first = ++end) {
      while (end < text.size() && is_in_word(text[end])) ++end;
      const std::string_view word = text.substr(first, end - first);
      if (!is_name(word) || word == statements_[user].defines) continue;
      const auto found = definitions_.find(word);
      if (found == definitions_.end()) return std::nullopt;
      operands.push_back(found->second);
    }
    return operands;
  }

  static void keep(const Statement& statement, EarlyLoads& early) {
    LoadGroup& group = *statement.loads;
    group.is_early = true;
    early.elements[group.pointer] += std::ssize(group.names);
    for (const VectorLoad& load : vector_loads(group)) {
      early.members += strf("{} {};\n", load.type, load.name);
      early.body += text_of({statement.indent, strf("{} = {};", load.name, load.source)});
    }
  }

  std::vector<Statement>& statements_;
  std::vector<std::optional<Positions>> needs_;
  std::vector<bool> taken_;
  std::unordered_map<std::string_view, size_t> definitions_;
};

}  // namespace

EarlyLoads lift_loads(std::vector<Statement>& statements, const std::set<std::string>& wanted,
                      const std::set<std::string>& known, int64_t registers) {
  if (wanted.empty()) return {};
  std::set<std::string> pointers = known;
  pointers.insert(wanted.begin(), wanted.end());
  Lifter lifter(statements);
  lifter.trace(pointers);
  return lifter.lift(wanted, registers);
}

}  // namespace reprise
