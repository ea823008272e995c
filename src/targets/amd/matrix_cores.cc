// MFMA and WMMA. The hardware gives each lane a few rows of one column of the result, but stores
// and later dots want neighbours along a row. So it is given b first and computes the transpose.
#include <algorithm>

#include "targets/amd/families.h"

namespace kiln::targets::amd {
namespace {

using llvm::Value;

// The type that selects one of a WMMA intrinsic's forms.
llvm::Type* overload_for(Emitter& emitter, const MatrixCores& cores, DType dtype, unsigned count) {
  if (ir::byte_width(dtype) == 1)
    return llvm::FixedVectorType::get(emitter.getInt32Ty(), count / 4);
  const bool as_integers = dtype == DType::bfloat16 && !cores.takes_bfloat;
  return llvm::FixedVectorType::get(emitter.type_of({as_integers ? DType::int16 : dtype}), count);
}

}  // namespace

Slots multiply(Emitter& emitter, const ir::MatrixInstruction& instruction, const Slots& a,
               const Slots& b, const Slots& c) {
  const MatrixCores& cores = architecture_of(emitter.chip).matrix_cores;
  const MatrixRow& row = *std::ranges::find_if(cores.rows, [&](const MatrixRow& candidate) {
    return candidate.a == instruction.a_dtype && instruction.name.starts_with(candidate.intrinsic);
  });
  const unsigned count = a.size() * row.k / instruction.k;
  Value* sum = emitter.pack(c);

  const llvm::Intrinsic::ID intrinsic = find_intrinsic(row.intrinsic);
  llvm::SmallVector<llvm::Type*, 2> overloads;
  if (llvm::Intrinsic::isOverloaded(intrinsic)) {
    overloads = {sum->getType(), overload_for(emitter, cores, row.a, count)};
  }
  llvm::Function* callee =
      llvm::Intrinsic::getOrInsertDeclaration(&emitter.module(), intrinsic, overloads);

  for (size_t first = 0; first < a.size(); first += count) {
    Slots arguments;
    for (llvm::Type* type : callee->getFunctionType()->params()) {
      const char letter = row.arguments[arguments.size()];
      if (letter == 'a' || letter == 'b') {
        const llvm::ArrayRef<Value*> operand = letter == 'a' ? a : b;
        arguments.push_back(emitter.CreateBitCast(emitter.pack(operand.slice(first, count)), type));
      } else if (letter == 'c') {
        arguments.push_back(sum);
      } else {
        arguments.push_back(llvm::ConstantInt::get(type, letter == 's' && ir::is_signed(row.a)));
      }
    }
    sum = emitter.CreateCall(callee, arguments);
  }
  return emitter.unpack(sum);
}

}  // namespace kiln::targets::amd
