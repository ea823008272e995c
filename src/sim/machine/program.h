// A kernel decoded for execution: a flat list of instructions over numbered scalar registers.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <absl/container/inlined_vector.h>

namespace kiln::sim {

class Step;

// Holds up to 64 bits for each lane, zero-extended. Vectors and structs take one for each scalar.
using Register = uint32_t;
using Registers = absl::InlinedVector<Register, 4>;

// Constants and parameters are the same in all warps, which share one read-only file of them.
inline constexpr Register kUniformFlag = Register{1} << 31;
constexpr bool is_uniform(Register reg) { return (reg & kUniformFlag) != 0; }

// What an instruction does, to the active lanes of one warp.
using Model = std::function<void(Step&)>;

enum class Flow : uint8_t { next, jump, exit };

// How an instruction treats a register that an asynchronous instruction has yet to write.
enum class RegisterUse : uint8_t {
  computes,    // needs its value
  copies,      // renames input i to output i
  repacks,     // renames the inputs' bits to the outputs'
  own_checks,  // the model looks for itself
};

// Restricts an instruction to the lanes in which a predicate has the wanted value.
struct Guard {
  Register predicate = 0;
  bool wanted = true;
};

struct Instruction {
  Model model;
  Registers outputs;
  Registers inputs;
  std::optional<Guard> guard;
  Flow flow = Flow::next;
  RegisterUse use = RegisterUse::computes;
  uint32_t target = 0;    // of a jump
  uint32_t location = 0;  // in Program::locations
  uint32_t mnemonic = 0;  // in Program::mnemonics; the first is empty, for the decoder's own glue
};

// Where a launch puts one of its parameters.
struct Parameter {
  int bytes = 0;
  bool in_memory = false;
  uint64_t place = 0;  // an offset in constant memory, or else an index into the uniforms
};

// What a launch writes to constant memory for a kernel that asks for it.
struct LaunchShape {
  std::array<uint32_t, 3> blocks;
  std::array<uint16_t, 3> threads;
  uint16_t reserved = 0;
};

struct Program {
  // Jumps go forward, except from the end of a loop to its start. Always running the lanes that
  // are furthest behind therefore brings a divergent warp back together.
  std::vector<Instruction> instructions;
  uint32_t register_count = 0;
  std::vector<uint64_t> uniforms;
  std::vector<uint8_t> constant_memory;
  std::vector<Parameter> parameters;
  std::optional<uint64_t> launch_shape_offset;  // in constant memory
  uint64_t local_bytes = 0;                     // for each thread
  bool has_asynchronous_registers = false;
  std::vector<std::string> locations;  // "file:line"
  std::vector<std::string> mnemonics;
};

// Renumbers the registers so that values with disjoint lifetimes share one. An instruction's
// outputs share with its inputs only where they already did.
void allocate_registers(Program& program);

}  // namespace kiln::sim
