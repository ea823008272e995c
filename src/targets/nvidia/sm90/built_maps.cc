// Tensor maps that a kernel builds for itself (PTX ISA 9.7.9.28).
//
// The engine reads a map from global memory. The thread that issues the copies claims a room in the
// module's own pool when it first needs one, and frees it when it exits. So a launch allocates
// nothing, whatever its grid and stream. A map is rewritten only when its tensor has changed.
//
// The pool starts as zeros and no field covers bit 85 of a map, so that bit stays clear, as
// runtime/cuda/tensor_map_fault.h needs it. A map must not start as a copy of the driver's.
#include <algorithm>
#include <bit>

#include <absl/strings/str_format.h>

#include "ir/queries.h"
#include "targets/nvidia/families.h"
#include "targets/nvidia/ptx.h"

namespace kiln::targets::nvidia {
namespace {

using llvm::Value;

// A room is a lock, in a place of its own, and then the maps.
constexpr int kMapBytes = 128;
constexpr uint64_t kStrideLimit = uint64_t{1} << 40;
// Bounds on what is resident at once, so that no thread ever waits for a room.
constexpr int kMostMultiprocessors = 256;
constexpr int kMostBlocks = 32;
constexpr int kIssuersInBlock = 2;

// Table 33: the unsigned types of 1, 2, 4 and 8 bytes. A load does no arithmetic.
constexpr std::array kElementTypes = {0, 1, 2, 4};

// The engine has then read the maps of all of this thread's copies, loads included.
void wait_until_maps_are_read(Emitter& emitter) {
  Ptx(emitter).run("cp.async.bulk.commit_group;");
  Ptx(emitter).run("cp.async.bulk.wait_group.read 0;");
}

void write_map(Emitter& emitter, const TensorMapRequest& request, Value* map) {
  const auto replace = [&](const char* field, std::optional<int> dim, Value* value) {
    Ptx ptx(emitter);
    const std::string address = ptx.address(map);
    const auto* number = llvm::dyn_cast<llvm::ConstantInt>(value);
    ptx.run(absl::StrFormat("tensormap.replace.tile.%s.global.b1024.b%d %s, %s%s;", field,
                            value->getType()->getIntegerBitWidth(), address,
                            dim ? absl::StrCat(*dim, ", ") : "",
                            number ? absl::StrCat(number->getZExtValue()) : ptx.input(value)));
  };
  const int rank = std::ssize(request.box);
  const unsigned bytes = ir::byte_width(request.base->type.dtype());
  replace("global_address", {},
          emitter.CreatePtrToInt(emitter.scalar(request.base), emitter.getInt64Ty()));
  replace("rank", {}, emitter.getInt32(rank - 1));
  for (int from_inside = 0; from_inside < rank; ++from_inside) {
    const int dim = rank - 1 - from_inside;
    replace("box_dim", from_inside, emitter.getInt32(request.box[dim]));
    replace("global_dim", from_inside, emitter.scalar(request.extents[dim]));
    replace("element_stride", from_inside, emitter.getInt32(1));
    if (from_inside == 0) continue;
    replace("global_stride", from_inside - 1,
            emitter.CreateMul(emitter.scalar(request.strides[dim]), emitter.getInt64(bytes)));
  }
  replace("elemtype", {}, emitter.getInt32(kElementTypes[std::countr_zero(bytes)]));
  replace("interleave_layout", {}, emitter.getInt32(0));
  replace("swizzle_mode", {},
          emitter.getInt32(std::bit_width(unsigned(request.swizzle_bytes) / 32)));
  replace("fill_mode", {}, emitter.getInt32(0));
  Ptx(emitter).run("fence.proxy.tensormap::generic.release.gpu;");
  Ptx ptx(emitter);
  ptx.run(absl::StrFormat("fence.proxy.tensormap::generic.acquire.gpu %s, %d;",
                          ptx.address(emitter.CreateAddrSpaceCast(map, emitter.getPtrTy())),
                          kMapBytes));
}

}  // namespace

void BuiltMaps::add(TensorMapRequest request) {
  if (!has(request)) maps_.push_back({std::move(request)});
}

bool BuiltMaps::has(const TensorMapRequest& request) const {
  return std::ranges::count(maps_, request, &Map::request) != 0;
}

Value* BuiltMaps::can_describe(const ir::Op& op) {
  const ir::TensorOperands tensor(op);
  Value* can = emitter_.getTrue();
  for (const ir::Value* extent : tensor.extents) {
    can = emitter_.both(can, emitter_.CreateICmpSGT(emitter_.scalar(extent), emitter_.getInt32(0)));
  }
  const uint64_t longest = kStrideLimit / ir::byte_width(tensor.base->type.dtype()) - 1;
  for (const ir::Value* stride : tensor.strides) {
    Value* less_one = emitter_.CreateSub(emitter_.scalar(stride), emitter_.getInt64(1));
    can = emitter_.both(can, emitter_.CreateICmpULT(less_one, emitter_.getInt64(longest)));
  }
  return can;
}

int BuiltMaps::room_count() const {
  // A multiprocessor has a little more shared memory than one block may take.
  const int blocks = emitter_.chip.shared_bytes / emitter_.function.attr.shared_bytes + 1;
  return kMostMultiprocessors * std::min(blocks, kMostBlocks) * kIssuersInBlock;
}

Value* BuiltMaps::lock_of(Value* room) {
  const int bytes = kMapBytes * (1 + static_cast<int>(maps_.size()));
  if (!pool_) {
    auto* type = llvm::ArrayType::get(emitter_.getInt8Ty(), uint64_t(room_count()) * bytes);
    pool_ =
        new llvm::GlobalVariable(emitter_.module(), type, false, llvm::GlobalValue::InternalLinkage,
                                 llvm::Constant::getNullValue(type), "kiln_tensor_maps", nullptr,
                                 llvm::GlobalValue::NotThreadLocal, kGlobalSpace);
    pool_->setAlignment(llvm::Align(kMapBytes));
  }
  Value* index = emitter_.CreateSub(room, emitter_.getInt32(1));
  return emitter_.CreatePtrAdd(pool_, emitter_.CreateMul(index, emitter_.getInt32(bytes)));
}

Value* BuiltMaps::claim_room() {
  llvm::Type* word = emitter_.getInt32Ty();
  if (!room_) room_ = emitter_.zeroed_variable(word);
  emitter_.when(emitter_.CreateIsNull(emitter_.CreateLoad(word, room_)), [&] {
    // Blocks that run together mostly have neighbouring numbers. Each starts with rooms for all of
    // its issuers: if two tried the same, each would push the next along, with an atomic a step.
    Value* block = emitter_.getInt32(0);
    for (int axis : {2, 1, 0}) {
      block = emitter_.CreateAdd(emitter_.CreateMul(block, emitter_.vendor->num_programs(axis)),
                                 emitter_.vendor->program_id(axis));
    }
    const int rooms_each = emitter_.function.attr.num_ctas * kIssuersInBlock;
    Value* first = emitter_.CreateMul(block, emitter_.getInt32(rooms_each));
    const int issuer = emitter_.partition.index > 0 ? 1 : 0;
    emitter_.CreateStore(emitter_.CreateAdd(first, emitter_.getInt32(issuer)), room_);
    llvm::BasicBlock* again = emitter_.new_block();
    emitter_.CreateBr(again);
    emitter_.SetInsertPoint(again);
    Value* last =
        emitter_.CreateURem(emitter_.CreateLoad(word, room_), emitter_.getInt32(room_count()));
    Value* next = emitter_.CreateAdd(last, emitter_.getInt32(1));
    emitter_.CreateStore(next, room_);
    Ptx ptx(emitter_);
    const std::string result = ptx.output(word);
    Value* was_taken = ptx.run(absl::StrFormat("atom.acquire.gpu.global.exch.b32 %s, %s, 1;",
                                               result, ptx.address(lock_of(next))))[0];
    llvm::BasicBlock* claimed = emitter_.new_block();
    emitter_.CreateCondBr(emitter_.CreateIsNull(was_taken), claimed, again);
    emitter_.SetInsertPoint(claimed);
  });
  return emitter_.CreateLoad(word, room_);
}

Value* BuiltMaps::use(const TensorMapRequest& request) {
  const auto map = std::ranges::find(maps_, request, &Map::request);
  const auto address = [&](Value* room) {
    return emitter_.advance(lock_of(room), kMapBytes * (1 + (map - maps_.begin())));
  };
  ir::Values fields = {request.base};
  fields.insert(fields.end(), request.extents.begin(), request.extents.end());
  fields.insert(fields.end(), request.strides.begin(), request.strides.end());
  // Only those that can change take registers. The last tells the first use from later ones.
  Slots present;
  for (const ir::Value* field : fields) {
    if (!ir::is_computed_once(field)) present.push_back(emitter_.scalar(field));
  }
  present.push_back(emitter_.getTrue());
  Value* is_current = emitter_.getTrue();
  for (const auto& [index, now] : llvm::enumerate(present)) {
    if (index == map->written.size())
      map->written.push_back(emitter_.zeroed_variable(now->getType()));
    Value* before = emitter_.CreateLoad(now->getType(), map->written[index]);
    is_current = emitter_.both(is_current, emitter_.CreateICmpEQ(before, now));
    emitter_.CreateStore(now, map->written[index]);
  }
  emitter_.when(emitter_.CreateNot(is_current), [&] {
    wait_until_maps_are_read(emitter_);
    write_map(emitter_, request, address(claim_room()));
  });
  return emitter_.CreateAddrSpaceCast(address(emitter_.CreateLoad(emitter_.getInt32Ty(), room_)),
                                      emitter_.getPtrTy());
}

void BuiltMaps::end_kernel(llvm::Function& kernel) {
  if (!room_) return;
  std::vector<llvm::BasicBlock*> exits;
  for (llvm::BasicBlock& block : kernel) {
    if (llvm::isa<llvm::ReturnInst>(block.getTerminator())) exits.push_back(&block);
  }
  for (llvm::BasicBlock* exit : exits) {
    exit->getTerminator()->eraseFromParent();
    emitter_.SetInsertPoint(exit);
    Value* room = emitter_.CreateLoad(emitter_.getInt32Ty(), room_);
    emitter_.when(emitter_.CreateIsNotNull(room), [&] {
      wait_until_maps_are_read(emitter_);
      Ptx ptx(emitter_);
      ptx.run(absl::StrFormat("st.release.gpu.global.b32 %s, 0;", ptx.address(lock_of(room))));
    });
    emitter_.CreateRetVoid();
  }
}

}  // namespace kiln::targets::nvidia
