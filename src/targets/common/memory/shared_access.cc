// Addresses, vector widths and masks of shared-memory accesses, and the ops that are made of them.
#include "targets/common/memory/shared_access.h"

#include <algorithm>

#include "ir/hardware/hardware.h"
#include "ir/queries.h"
#include "targets/common/llvm/sink_reads.h"
#include "targets/common/lower.h"

namespace kiln::targets {

using llvm::Value;

Buffer Buffer::of(const Emitter& emitter, const ir::Value* view) {
  const ir::Type type = view->type;
  return {emitter.scalar(view), *type.shared_layout(), type.shape(), type.element().bytes()};
}

Value* Buffer::address_of(Emitter& emitter, llvm::ArrayRef<Value*> coordinates) const {
  const ir::Cover atom(layout.atom);
  Value* position = emitter.getInt32(0);
  Value* offset = emitter.getInt32(0);
  for (int dim = 0; dim < std::ssize(shape); ++dim) {
    Value* within = emitter.CreateAnd(coordinates[dim], layout.atom[dim] - 1);
    position = emitter.CreateOr(position, emitter.CreateShl(within, atom.shift(dim)));
    Value* which = emitter.CreateLShr(coordinates[dim], atom.bits(dim));
    offset =
        emitter.CreateAdd(offset, emitter.CreateMul(which, emitter.getInt32(layout.strides[dim])));
  }
  offset = emitter.CreateAdd(offset, emitter.apply(layout.offsets, position));
  return emitter.CreatePtrAdd(address, emitter.CreateMul(offset, emitter.getInt32(place_bytes)));
}

SharedAddresses::SharedAddresses(Emitter& emitter, const Buffer& buffer, const ir::Cover& cover,
                                 const ir::LinearMap& threads)
    : emitter_(emitter), buffer_(buffer), cover_(cover), grid_base_(buffer.address) {
  const ir::LinearMap in_atom = threads.then([&](uint32_t position) {
    return buffer.layout.atom_offset(cover.coordinates(position)) * buffer.place_bytes;
  });
  swizzled_bits_ = in_atom.output_mask();
  atom_part_ = emitter.apply(in_atom, emitter.thread());
  for (int dim = 0; dim < std::ssize(buffer.shape); ++dim) {
    const ir::LinearMap which_atom = threads.then([&](uint32_t position) {
      return cover.coordinate(position, dim) / buffer.layout.atom[dim];
    });
    if (which_atom.output_mask() == 0) continue;
    Value* stride = emitter.getInt32(buffer.layout.strides[dim] * buffer.place_bytes);
    grid_base_ = emitter.CreatePtrAdd(
        grid_base_, emitter.CreateMul(emitter.apply(which_atom, emitter.thread()), stride));
  }
}

Value* SharedAddresses::at(uint32_t position) {
  const ir::Dims coordinates = cover_.coordinates(position);
  const uint32_t in_atom = buffer_.layout.atom_offset(coordinates) * buffer_.place_bytes;
  // XOR is addition but for the bits that the thread's part may set too.
  const uint32_t flipped = in_atom & swizzled_bits_;
  Value*& base = bases_[flipped];
  if (!base) {
    base = emitter_.CreatePtrAdd(
        grid_base_, flipped == 0 ? atom_part_ : emitter_.CreateXor(atom_part_, flipped));
  }
  return emitter_.advance(
      base, in_atom - flipped + buffer_.layout.grid_offset(coordinates) * buffer_.place_bytes);
}

SharedAccess::SharedAccess(Emitter& emitter, Buffer buffer, ir::Layout layout, ir::Element element,
                           ir::OriginAttr origin, uint32_t round_mask, uint32_t round)
    : emitter_(emitter),
      buffer_(std::move(buffer)),
      layout_(std::move(layout)),
      cover_(layout_.cover()),
      element_(element),
      origin_(std::move(origin)),
      round_mask_(round_mask),
      round_(round),
      coincides_(buffer_.shape == layout_.shape && buffer_.place_bytes == element.bytes()) {
  for (int dim = 0; dim < std::ssize(origin_.origin); ++dim) {
    if (origin_.along(dim) == 0) continue;
    coincides_ = false;
    if (origin_.along(dim) % buffer_.layout.atom[dim] != 0)
      emitter.fail("an origin splits an atom");
    const int atoms = origin_.along(dim) / buffer_.layout.atom[dim];
    buffer_.address =
        emitter.advance(buffer_.address, atoms * buffer_.layout.strides[dim] * buffer_.place_bytes);
  }
}

bool SharedAccess::is_regular() const {
  for (int slot = 0; slot < layout_.slots(); ++slot) {
    if (layout_.presence(slot) == ir::Presence::partial) return false;
  }
  return coincides_ && !element_.is_pointer && element_.dtype != DType::int1;
}

int SharedAccess::step_of(uint32_t basis) const {
  const int offset = buffer_.layout.offset(cover_.coordinates(basis));
  return std::has_single_bit(unsigned(offset)) ? offset : -1;
}

bool SharedAccess::others_are_aligned(uint32_t inner, int elements) const {
  return std::ranges::all_of(
      layout_.registers.joined(layout_.threads()).bases, [&](uint32_t basis) {
        return (basis & inner) != 0 ||
               buffer_.layout.offset(cover_.coordinates(basis)) % elements == 0;
      });
}

ir::LinearMap SharedAccess::whole_registers() const {
  uint32_t even = 0;
  for (int dim = 0; dim < std::ssize(layout_.shape); ++dim) {
    even |= cover_.position(dim, ir::lowest_bit(layout_.shape[dim]) - 1);
  }
  ir::LinearMap whole;
  for (uint32_t basis : layout_.registers.bases) {
    if ((basis & even & ~round_mask_) != 0) whole.bases.push_back(basis);
  }
  return whole;
}

std::optional<ir::LinearMap> SharedAccess::contiguous_registers(int elements) const {
  const ir::LinearMap whole = whole_registers();
  ir::LinearMap run;
  while (run.inputs() < elements) {
    const auto next = std::ranges::find(whole.bases, run.inputs(),
                                        [&](uint32_t basis) { return step_of(basis); });
    if (next == whole.bases.end()) return std::nullopt;
    run.bases.push_back(*next);
  }
  return run;
}

ir::LinearMap SharedAccess::widest_vector() const {
  for (int width = ir::kWidestAccess / element_.bytes(); coincides_ && width > 1; width /= 2) {
    const std::optional<ir::LinearMap> run = contiguous_registers(width);
    if (run && others_are_aligned(run->output_mask(), width)) return *run;
  }
  return {};
}

std::vector<uint32_t> SharedAccess::group_positions(uint32_t group_mask) const {
  std::vector<uint32_t> positions;
  for (int slot = 0; slot < layout_.slots(); ++slot) {
    const uint32_t position = layout_.registers.apply(slot);
    if ((position & group_mask) == 0 && (position & round_mask_) == round_ &&
        cover_.contains(position)) {
      positions.push_back(position);
    }
  }
  return positions;
}

Value* SharedAccess::is_inside(uint32_t position) {
  ir::Dims low;
  ir::Dims high;
  for (int dim = 0; dim < std::ssize(layout_.shape); ++dim) {
    low.push_back(-origin_.along(dim));
    high.push_back(std::min(layout_.shape[dim], buffer_.shape[dim] - origin_.along(dim)));
  }
  return emitter_.is_within(layout_, position, low, high);
}

void SharedAccess::load(Slots& values) {
  if (is_regular() && emitter_.vendor->load_matrices(*this, values)) return;
  const ir::LinearMap vector = widest_vector();
  llvm::Type* type = emitter_.memory_type_of(element_);
  if (vector.inputs() > 1) type = llvm::FixedVectorType::get(type, vector.inputs());
  const llvm::Align alignment(vector.inputs() * element_.bytes());
  SharedAddresses addresses(emitter_, buffer_, cover_, layout_.threads());
  for (uint32_t position : group_positions(vector.output_mask())) {
    Value* address = addresses.at(position);
    const Slots loaded = emitter_.unpack(emitter_.choose(
        is_inside(position), [&] { return emitter_.CreateAlignedLoad(type, address, alignment); },
        llvm::Constant::getNullValue(type)));
    for (int index = 0; index < vector.inputs(); ++index) {
      values[layout_.slot_of(position | vector.apply(index))] =
          emitter_.from_memory(loaded[index], element_);
    }
  }
}

void SharedAccess::store(const Slots& values) {
  emitter_.when(emitter_.is_owner(layout_), [&] {
    if (is_regular() && layout_.lanes.duplicate_mask() == 0 &&
        emitter_.vendor->store_matrices(*this, values)) {
      return;
    }
    const ir::LinearMap vector = widest_vector();
    const llvm::Align alignment(vector.inputs() * element_.bytes());
    SharedAddresses addresses(emitter_, buffer_, cover_, layout_.threads());
    for (uint32_t position : group_positions(vector.output_mask())) {
      Slots stored;
      for (int index = 0; index < vector.inputs(); ++index) {
        stored.push_back(
            emitter_.to_memory(values[layout_.slot_of(position | vector.apply(index))]));
      }
      Value* address = addresses.at(position);
      emitter_.when(is_inside(position), [&] {
        emitter_.CreateAlignedStore(emitter_.pack(stored), address, alignment);
      });
    }
  });
}

void lower_shared_load(Emitter& emitter, const ir::Op& op) {
  const ir::Layout layout = emitter.layout(op.result());
  Slots values(layout.slots(), nullptr);
  SharedAccess access(emitter, Buffer::of(emitter, op.buffer()), layout,
                      op.result()->type.element(), op.attr<ir::OriginAttr>());
  mark_as(DotPart::read, emitter, [&] { access.load(values); });
  emitter.bind(op.result(), std::move(values));
}

void lower_shared_store(Emitter& emitter, const ir::Op& op) {
  const ir::Value* tile = op.stored_tile();
  SharedAccess(emitter, Buffer::of(emitter, op.buffer()), emitter.layout(tile),
               tile->type.element(), op.attr<ir::OriginAttr>())
      .store(emitter.slots(tile));
}

void exchange_through_scratch(Emitter& emitter, const ir::Op& op, const ir::Exchange& exchange,
                              std::span<Slots> tiles) {
  const int place_bytes = ir::widest_result_bytes(op);
  const ir::ExchangeBuffer plan = ir::plan_buffer(exchange, place_bytes, emitter.chip);
  const ir::LinearMap rounds = ir::deposit_map(plan.round_mask);
  std::vector<Slots> results(tiles.size(), Slots(exchange.to.slots(), nullptr));
  for (int index = 0; index < rounds.inputs(); ++index) {
    const uint32_t round = rounds.apply(index);
    if (!exchange.from.cover().contains(round)) continue;
    const auto access = [&](size_t tile, const ir::Layout& layout) {
      const Buffer buffer{emitter.advance(emitter.scalar(op.scratch()), tile * plan.bytes),
                          plan.layout, layout.shape, place_bytes};
      return SharedAccess(emitter, buffer, layout, op.results[tile]->type.element(), {},
                          plan.round_mask, round);
    };
    if (index > 0) emitter.vendor->barrier();
    for (size_t tile = 0; tile < tiles.size(); ++tile)
      access(tile, exchange.from).store(tiles[tile]);
    emitter.vendor->barrier();
    for (size_t tile = 0; tile < tiles.size(); ++tile)
      access(tile, exchange.to).load(results[tile]);
  }
  std::ranges::move(results, tiles.begin());
}

}  // namespace kiln::targets
