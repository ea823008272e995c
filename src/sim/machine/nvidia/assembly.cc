// Parses inline PTX, and binds its `$n` operands to the registers of the call.
#include <cstdlib>
#include <map>
#include <utility>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "sim/machine/nvidia/families.h"
#include "status_macros.h"

namespace kiln::sim::nvidia {
namespace {

bool is_word_character(char c) {
  return absl::ascii_isalnum(c) || c == '_' || c == '$' || c == '%' || c == '.';
}

// Splits the text into words and single marks. `::` belongs to a word, and `${3}` becomes `$3`.
std::vector<std::string> tokenize(const std::string& source) {
  const std::string text = absl::StrReplaceAll(source, {{"${:uid}", ""}});
  std::vector<std::string> tokens;
  for (size_t at = 0; at < text.size();) {
    const size_t start = at;
    if (text.compare(at, 2, "//") == 0) {
      at = text.find('\n', at);
    } else if (text.compare(at, 2, "/*") == 0) {
      at = std::min(text.find("*/", at + 2), text.size()) + 2;
    } else if (text.compare(at, 2, "${") == 0) {
      const size_t close = std::min(text.find('}', at), text.size());
      tokens.push_back("$" + text.substr(start + 2, close - start - 2));
      at = close + 1;
    } else if (is_word_character(text[at])) {
      while (is_word_character(text[at]) || text.compare(at, 2, "::") == 0) {
        at += text[at] == ':' ? 2 : 1;
      }
      tokens.push_back(text.substr(start, at - start));
    } else if (!absl::ascii_isspace(text[at++])) {
      tokens.push_back(text.substr(start, 1));
    }
  }
  return tokens;
}

// Section 4.5: an integer in C's notation, or a float's bits after `0f` or `0d`. A decimal fraction
// is not understood, because its bits depend on the instruction.
std::optional<uint64_t> parse_number(const std::string& word) {
  const bool is_float =
      absl::StartsWithIgnoreCase(word, "0f") || absl::StartsWithIgnoreCase(word, "0d");
  char* end = nullptr;
  const uint64_t value =
      is_float ? std::strtoull(word.c_str() + 2, &end, 16) : std::strtoull(word.c_str(), &end, 0);
  if (*end == 'U') ++end;
  return *end == '\0' ? std::optional(value) : std::nullopt;
}

struct Variable {
  Register reg = 0;
  int bits = 64;
  std::optional<Register> upper_half;  // of 128 bits
};

struct Scope {
  std::map<std::string, Variable> variables;
  std::map<std::string, Label> labels;
};

class Parser {
 public:
  Parser(Builder& builder, const std::string& text, std::vector<Variable> operands)
      : builder_(builder), tokens_(tokenize(text)), operands_(std::move(operands)) {}

  absl::Status parse() {
    open_scope();
    while (position_ < tokens_.size()) KILN_RETURN_IF_ERROR(parse_item());
    return scopes_.size() == 1 ? absl::OkStatus() : expected("}");
  }

 private:
  std::string peek() const { return position_ < tokens_.size() ? tokens_[position_] : ""; }
  std::string next() { return position_ < tokens_.size() ? tokens_[position_++] : ""; }
  bool accept(const char* token) {
    if (peek() != token) return false;
    ++position_;
    return true;
  }
  absl::Status require(const char* token) {
    return accept(token) ? absl::OkStatus() : expected(token);
  }
  absl::Status expected(const char* what) const {
    return absl::InvalidArgumentError(
        absl::StrCat("inline PTX: expected ", what, " before '", peek(), "'"));
  }

  // A label may be named before it is defined, so a scope's labels are collected as it opens.
  void open_scope() {
    Scope& scope = scopes_.emplace_back();
    int depth = 0;
    for (size_t at = position_; depth >= 0 && at + 1 < tokens_.size(); ++at) {
      if (tokens_[at] == "{") ++depth;
      if (tokens_[at] == "}") --depth;
      if (depth == 0 && tokens_[at + 1] == ":") scope.labels[tokens_[at]] = builder_.new_label();
    }
  }

  absl::StatusOr<Label> parse_label() {
    const std::string name = next();
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto entry = scope->labels.find(name); entry != scope->labels.end()) {
        return entry->second;
      }
    }
    return absl::InvalidArgumentError("inline PTX: the label '" + name + "' is not defined");
  }

  absl::Status parse_item() {
    if (accept(";")) return absl::OkStatus();
    if (accept("{")) {
      open_scope();
    } else if (scopes_.size() > 1 && accept("}")) {
      scopes_.pop_back();
    } else if (accept(".reg")) {
      return parse_declaration(next());
    } else if (absl::StartsWith(peek(), ".reg.")) {
      return parse_declaration(next().substr(std::string(".reg").size()));
    } else if (position_ + 1 < tokens_.size() && tokens_[position_ + 1] == ":") {
      KILN_ASSIGN_OR_RETURN(const Label label, parse_label());
      builder_.bind(label);
      return require(":");
    } else {
      absl::Status status = parse_instruction();
      builder_.set_guard(std::nullopt);
      return status;
    }
    return absl::OkStatus();
  }

  Variable declare(const PtxType& type) {
    if (type.bits() <= 64) return {builder_.fresh(), type.bits()};
    return {.reg = builder_.fresh(), .upper_half = builder_.fresh()};
  }

  // `.reg .b32 a, b<4>;`
  absl::Status parse_declaration(const std::string& suffix) {
    Statement declaration{.opcode = ".reg " + suffix,
                          .modifiers = {std::string(absl::StripPrefix(suffix, "."))}};
    KILN_ASSIGN_OR_RETURN(const PtxType type, declaration.take_type());
    do {
      const std::string name = next();
      if (!accept("<")) {
        scopes_.back().variables[name] = declare(type);
        continue;
      }
      constexpr int kMaxCount = 4096;
      int count = 0;
      if (!absl::SimpleAtoi(next(), &count) || count > kMaxCount) return expected("a count");
      for (int index = 0; index < count; ++index) {
        scopes_.back().variables[absl::StrCat(name, index)] = declare(type);
      }
      KILN_RETURN_IF_ERROR(require(">"));
    } while (accept(","));
    return require(";");
  }

  absl::Status parse_instruction() {
    if (accept("@")) {
      const bool wanted = !accept("!");
      KILN_ASSIGN_OR_RETURN(const Variable predicate, parse_term());
      builder_.set_guard(Guard{.predicate = predicate.reg, .wanted = wanted});
    }
    Statement statement{.opcode = next(), .carry = carry_};
    if (statement.opcode == "bra" || statement.opcode == "bra.uni") {
      KILN_ASSIGN_OR_RETURN(const Label label, parse_label());
      builder_.set_mnemonic(statement.opcode);
      builder_.emit_jump(label);
      return require(";");
    }
    if (peek() != ";") {
      do {
        // The share of accesses that a cache policy applies to has no effect here.
        if (absl::StartsWith(statement.opcode, "createpolicy.") && accept("1.0")) continue;
        KILN_RETURN_IF_ERROR(parse_operand(statement.operands.emplace_back()));
      } while (accept(","));
    }
    KILN_RETURN_IF_ERROR(require(";"));
    return decode_statement(builder_, statement);
  }

  absl::Status parse_operand(Operand& operand) {
    operand.is_address |= peek() == "[";
    for (const auto& [open, close] : {std::pair("{", "}"), std::pair("[", "]")}) {
      if (!accept(open)) continue;
      do {
        KILN_RETURN_IF_ERROR(parse_operand(operand));
      } while (accept(","));
      return require(close);
    }
    do {
      KILN_ASSIGN_OR_RETURN(const Variable variable, parse_term());
      operand.registers.push_back(variable.reg);
      if (variable.upper_half) operand.registers.push_back(*variable.upper_half);
      operand.bits = variable.bits;
    } while (accept("|"));
    while (accept("+") || peek() == "-") {
      KILN_ASSIGN_OR_RETURN(const Variable term, parse_term());
      KILN_ASSIGN_OR_RETURN(const uint64_t offset, builder_.immediate(term.reg));
      operand.offset += sign_extend(offset, term.bits);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Variable> parse_term() {
    const bool negated = accept("-");
    const std::string word = next();
    if (absl::ascii_isdigit(word[0])) {
      const std::optional<uint64_t> number = parse_number(word);
      if (!number) return not_modelled("the PTX literal " + word);
      return Variable{builder_.constant(negated ? -*number : *number)};
    }
    if (negated) return expected("a number");
    if (word == "_") return Variable{builder_.fresh()};
    size_t index = 0;
    if (word[0] == '$' && absl::SimpleAtoi(word.substr(1), &index) && index < operands_.size()) {
      return operands_[index];
    }
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      const auto entry = scope->variables.find(word);
      if (entry != scope->variables.end()) return entry->second;
    }
    if (word[0] != '%') {
      return absl::InvalidArgumentError("inline PTX: '" + word + "' is not declared");
    }
    const Variable special{builder_.fresh(), 32};
    KILN_RETURN_IF_ERROR(emit_special_register(builder_, special.reg, word.substr(1)));
    return special;
  }

  Builder& builder_;
  std::vector<std::string> tokens_;
  size_t position_ = 0;
  std::vector<Variable> operands_;
  std::vector<Scope> scopes_;
  Register carry_ = builder_.fresh();
};

}  // namespace

absl::Status decode_assembly(Builder& builder, const Call& call) {
  // A short vector, such as <2 x half>, is one PTX register.
  std::vector<Variable> operands;
  for (const Value& result : call.results) {
    if (result.bits() > 64) return not_modelled("an operand of inline PTX wider than 64 bits");
    operands.push_back(
        {result.registers.size() == 1 ? result.scalar() : builder.fresh(), result.bits()});
  }
  Registers tied_outputs;
  Registers tied_inputs;
  auto argument = call.arguments.begin();
  for (absl::string_view constraint : absl::StrSplit(call.constraints, ',', absl::SkipEmpty())) {
    if (constraint[0] == '=' || constraint[0] == '~') continue;
    if (argument == call.arguments.end() || argument->bits() > 64) {
      return not_modelled("the constraints " + call.constraints);
    }
    Variable input{builder.repacked(*argument, argument->bits()).front(), argument->bits()};
    ++argument;
    if (size_t output = 0; absl::SimpleAtoi(constraint, &output) && output < call.results.size()) {
      tied_outputs.push_back(operands[output].reg);
      tied_inputs.push_back(input.reg);
      input = operands[output];
    }
    operands.push_back(input);
  }
  builder.emit_copy(tied_outputs, tied_inputs);
  KILN_RETURN_IF_ERROR(Parser(builder, call.text, operands).parse());

  for (size_t index = 0; index < call.results.size(); ++index) {
    const Value& result = call.results[index];
    if (result.registers.size() == 1) continue;
    builder.emit_repack(result, {{operands[index].reg}, {.bits = result.bits()}});
  }
  return absl::OkStatus();
}

}  // namespace kiln::sim::nvidia
