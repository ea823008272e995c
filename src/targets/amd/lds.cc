// The local data share: reads that transpose, and copies that fill it without using registers.
#include <algorithm>
#include <optional>

#include <absl/strings/str_cat.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicsAMDGPU.h>
#include <llvm/IR/MDBuilder.h>

#include "targets/amd/families.h"
#include "targets/common/lower.h"

namespace kiln::targets::amd {
namespace {

using ir::LinearMap;
using llvm::Value;

constexpr int kPackedBytes = 16;

// A packed copy has one LDS address for the wave, and lane l fills the l-th 16 bytes after it. So
// a swizzle cannot move the destinations. Each lane instead fetches what belongs at its place,
// which the copy's layout gives to another lane.
class Packing {
 public:
  Packing(const Buffer& buffer, const ir::Layout& layout)
      : buffer_(buffer),
        layout_(layout),
        run_bytes_(layout.lanes.inputs() * kPackedBytes),
        places_(layout.lanes.then([&](uint32_t position) { return byte_of(position); })) {}

  // Whether the lanes of one instruction fill one aligned run of the buffer, in some order.
  bool is_possible() const {
    return buffer_.layout.grid_offset(layout_.cover().coordinates(layout_.lanes.output_mask())) ==
               0 &&
           places_.rank() == places_.bits() && places_.output_mask() == run_bytes_ - kPackedBytes;
  }

  // The lane whose vector at `position` belongs at this lane's place.
  Value* source_lane(Emitter& emitter, uint32_t position) const {
    const LinearMap lanes = ir::deposit_map(run_bytes_ - kPackedBytes);
    const LinearMap warps = layout_.warps.then([&](uint32_t basis) { return byte_of(basis); });
    const LinearMap threads =
        lanes.joined(warps).then([&](uint32_t byte) { return lane_at(byte); });
    return emitter.CreateXor(emitter.apply(threads, emitter.thread()), lane_at(byte_of(position)));
  }

  // From the wave's number alone, so that it stays in scalar registers.
  Value* start_of_run(Emitter& emitter, Value* wave, uint32_t position) const {
    const auto atom_of = [&](uint32_t basis) {
      return buffer_.layout.grid_offset(layout_.cover().coordinates(basis)) * buffer_.place_bytes;
    };
    const auto run_of = [&](uint32_t basis) { return byte_of(basis) & ~(run_bytes_ - 1); };
    Value* byte =
        emitter.CreateXor(emitter.apply(layout_.warps.then(run_of), wave), run_of(position));
    for (const auto& [bit, basis] : llvm::enumerate(layout_.warps.bases)) {
      Value* is_set = emitter.CreateAnd(emitter.CreateLShr(wave, bit), 1);
      byte = emitter.CreateAdd(byte, emitter.CreateMul(is_set, emitter.getInt32(atom_of(basis))));
    }
    return emitter.advance(emitter.CreatePtrAdd(buffer_.address, byte), atom_of(position));
  }

 private:
  uint32_t byte_of(uint32_t position) const {
    return buffer_.layout.atom_offset(layout_.cover().coordinates(position)) * buffer_.place_bytes;
  }
  uint32_t lane_at(uint32_t byte) const { return *places_.preimage(byte % run_bytes_); }

  const Buffer& buffer_;
  const ir::Layout& layout_;
  uint32_t run_bytes_;
  LinearMap places_;
};

bool touches_lds(const llvm::Instruction& instruction) {
  return instruction.mayReadOrWriteMemory() &&
         llvm::any_of(instruction.operands(), [](const Value* operand) {
           const llvm::Type* type = operand->getType();
           return type->isPointerTy() && type->getPointerAddressSpace() == kSharedSpace;
         });
}

// The layout in which `read` gives the access its elements from whole, aligned vectors.
std::optional<ir::Layout> match_read(const SharedAccess& access, const ir::TransposingRead& read) {
  std::optional<ir::Layout> layout = read.layout_to_read(access.layout());
  if (!layout || read.element_bytes != access.element().bytes()) return std::nullopt;
  const uint32_t whole = access.whole_registers().output_mask();
  if ((access.layout().registers.apply(read.elements() - 1) & ~whole) != 0) return std::nullopt;
  for (int step = 1; step < read.elements(); step *= 2) {
    if (access.step_of(layout->registers.apply(step)) != step) return std::nullopt;
  }
  const uint32_t vector = layout->registers.apply(read.elements() - 1);
  return access.others_are_aligned(vector, read.elements()) ? layout : std::nullopt;
}

}  // namespace

bool load_transposed(Emitter& emitter, SharedAccess& access, Slots& values) {
  const ir::Layout& wanted = access.layout();
  for (const auto& [read, row] :
       llvm::zip(emitter.chip.transposing_reads, architecture_of(emitter.chip).transposing_reads)) {
    const std::optional<ir::Layout> layout = match_read(access, read);
    if (!layout) continue;
    auto* type = llvm::FixedVectorType::get(emitter.type_of(access.element()), row.elements);
    // The instructions give shorts, or bytes packed into words.
    auto* result = row.element_bytes == 2
                       ? llvm::FixedVectorType::get(emitter.getInt16Ty(), row.elements)
                       : llvm::FixedVectorType::get(emitter.getInt32Ty(), row.elements / 4);
    SharedAddresses addresses(emitter, access.buffer(), wanted.cover(), layout->threads());
    for (uint32_t position : access.group_positions(wanted.registers.apply(row.elements - 1))) {
      Value* loaded = emitter.call(find_intrinsic(row.intrinsic), result, {addresses.at(position)});
      llvm::copy(emitter.unpack(emitter.CreateBitCast(loaded, type)),
                 values.begin() + wanted.slot_of(position));
    }
    return true;
  }
  return false;
}

void lower_copy_in(Emitter& emitter, Uniformity& uniformity, CountedChannels& channels,
                   const ir::Op& op) {
  const ir::Layout& layout = *op.pointer()->type.layout();
  const Buffer buffer = Buffer::of(emitter, op.block());
  const bool is_packed = architecture_of(emitter.chip).direct_copy == DirectCopy::packed;
  const Packing packing(buffer, layout);
  SharedAddresses destinations(emitter, buffer, layout.cover(), layout.threads());
  Value* is_owner = emitter.is_owner(layout);
  Value* wave = is_packed ? emitter.vendor->uniform(emitter.warp()) : nullptr;
  Value* none = emitter.getInt32(0);  // an offset, and a cache policy
  for_each_vector(layout, op.attr<ir::AccessAttr>(), [&](llvm::ArrayRef<int> slots) {
    const uint32_t position = layout.registers.apply(slots[0]);
    const int bytes = static_cast<int>(slots.size()) * buffer.place_bytes;
    Value* source = address_or_zeros(emitter, emitter.slots(op.pointer())[slots[0]],
                                     emitter.slots(op.mask())[slots[0]]);
    Value* destination = destinations.at(position);
    Value* takes_part = emitter.both(is_owner, emitter.is_present(layout, position));
    if (is_packed && (bytes != kPackedBytes || !packing.is_possible())) {
      emitter.when(takes_part, [&] {
        llvm::Type* type = llvm::FixedVectorType::get(emitter.getInt32Ty(), bytes / 4);
        emitter.CreateAlignedStore(emitter.CreateAlignedLoad(type, source, llvm::Align(bytes)),
                                   destination, llvm::Align(bytes));
      });
      return;
    }
    // A wave skips an instruction in which none of its lanes takes part.
    if (Emitter::is_true(takes_part)) {
      channels.count(op, is_packed ? Counter::vector_memory : Counter::async, 1);
    }
    // The lanes of a packed copy lie within one atom, and so take part together.
    emitter.when(takes_part, [&] {
      if (is_packed) {
        emitter.CreateIntrinsic(
            llvm::Intrinsic::amdgcn_global_load_lds,
            {uniformity.in_lane(source, packing.source_lane(emitter, position)),
             packing.start_of_run(emitter, wave, position), emitter.getInt32(bytes), none, none});
      } else {
        emitter.CreateIntrinsic(
            find_intrinsic(absl::StrCat("global.load.async.to.lds.b", bytes * 8)),
            {source, destination, none, none});
      }
    });
  });
}

// A barrier stands between a copy and any access to the same bytes, so none can pass the other.
void separate_copies_from_accesses(llvm::Function& kernel) {
  llvm::MDBuilder metadata(kernel.getContext());
  llvm::MDNode* domain = metadata.createAliasScopeDomain("lds");
  const auto scope = [&](const char* name) {
    return llvm::MDNode::get(kernel.getContext(), metadata.createAliasScope(name, domain));
  };
  llvm::MDNode* copies = scope("copies");
  llvm::MDNode* accesses = scope("accesses");
  for (llvm::Instruction& instruction : llvm::instructions(kernel)) {
    if (!touches_lds(instruction)) continue;
    const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
    const bool is_copy = call && call->getIntrinsicID() == llvm::Intrinsic::amdgcn_global_load_lds;
    instruction.setMetadata(llvm::LLVMContext::MD_alias_scope, is_copy ? copies : accesses);
    if (!is_copy) instruction.setMetadata(llvm::LLVMContext::MD_noalias, copies);
  }
}

}  // namespace kiln::targets::amd
