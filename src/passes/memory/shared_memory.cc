// Follows buffers through their views, chooses swizzles, and packs buffers by their lifetimes.
#include "passes/memory/shared_memory.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "ir/explicit.h"
#include "ir/hardware/hardware.h"
#include "ir/hardware/tensor_memory.h"
#include "ir/layout/swizzle.h"
#include "ir/queries.h"

namespace kiln::passes {

using namespace ir;

namespace {

constexpr int kTensorColumnAlignment = 32;

// A view of an allocation: its dimension i is the allocation's dimension order[i].
struct View {
  Value* value;
  Dims order;
};

std::vector<View> views_of(Value* buffer) {
  Dims identity = row_major_order(buffer->type.rank());
  std::ranges::reverse(identity);
  std::vector<View> views = {{buffer, identity}};
  for (size_t next = 0; next < views.size(); ++next) {
    const View view = views[next];
    for (const auto& [user, index] : view.value->uses) {
      if (user->kind == OpKind::shared_permute) {
        views.push_back({user->result(), permute(view.order, user->attr<OrderAttr>().order)});
      } else if (user->kind == OpKind::shared_reshape) {
        views.push_back({user->result(), row_major_order(user->result()->type.rank())});
      } else if (user->kind == OpKind::channel) {
        for (const Use& use : user->result()->uses) {
          if (!use.user->results.empty()) views.push_back({use.user->results[index], view.order});
        }
      }
    }
  }
  return views;
}

// The tile that an op moves to or from a buffer, if it does that in a register layout.
const Value* moved_tile(const Op* op) {
  if (op->kind == OpKind::shared_load) return op->result();
  if (op->kind == OpKind::shared_store) return op->stored_tile();
  return op->kind == OpKind::copy_in ? op->pointer() : nullptr;
}

struct TileAccess {
  Layout layout;
  OpKind kind;
};

// What the banks see of an access, when the buffer's elements lie in `order`.
SharedAccess as_served(const TileAccess& access, const LinearMap& order, int element_bytes,
                       const Target& target) {
  if (access.kind == OpKind::shared_load)
    return read_as_served(access.layout, order, element_bytes, target);
  return {access.layout.registers, access.layout.lanes, false,
          access.kind == OpKind::copy_in ? kWidestAccess : 0};
}

SharedLayout best_swizzle(Type buffer, const Dims& inner_dims, std::span<const TileAccess> accesses,
                          const Target& target) {
  // The atom is the largest power of two that tiles the buffer, so that no memory is padding.
  Dims atom;
  for (int extent : buffer.shape()) atom.push_back(lowest_bit(extent));
  const Cover atom_cover(atom);
  const Cover cover(buffer.shape());

  SharedLayout best;
  int best_cost = std::numeric_limits<int>::max();
  for (int inner_dim : inner_dims) {
    Dims dims = row_major_order(buffer.rank());
    dims.erase(std::ranges::find(dims, inner_dim));
    dims.insert(dims.begin(), inner_dim);
    LinearMap order;
    for (int dim : dims) order = order.joined(deposit_map(cover.position(dim, atom[dim] - 1)));
    std::vector<SharedAccess> served;
    for (const TileAccess& access : accesses) {
      served.push_back(as_served(access, order, buffer.element().bytes(), target));
    }
    const Swizzle swizzle = choose_swizzle(order, served, buffer.element().bytes(), target.banks);
    if (swizzle.cost >= best_cost) continue;
    best_cost = swizzle.cost;
    const LinearMap offsets =
        deposit_map((1U << atom_cover.bits()) - 1).then([&](uint32_t position) {
          return swizzle.offsets.apply(
              order.inputs_touching(cover.position(atom_cover.coordinates(position))));
        });
    best = SharedLayout::tiled(buffer.shape(), dims, atom, offsets);
  }
  return best;
}

// For an engine that cannot swizzle. Each row starts further round the banks than the last, by as
// much of it as the lanes that are served together read.
SharedLayout pad_rows(Type buffer, std::span<const TileAccess> reads, const Target& target) {
  constexpr int kChunkBytes = 16;
  constexpr int kBanksPerChunk = 4;
  const int inner_dim = buffer.rank() - 1;
  const int bytes = buffer.element().bytes();
  const int row_bytes = buffer.shape().back() * bytes;
  Dims padded = buffer.shape();
  if (!reads.empty() && std::has_single_bit(unsigned(row_bytes)) &&
      row_bytes <= target.copy_engine->longest_padded_row) {
    const uint32_t row = Cover(padded).mask(inner_dim);
    LinearMap together = as_served(reads[0], deposit_map(row), bytes, target).lanes;
    together.bases.resize(ceil_log2(target.banks.count / kBanksPerChunk));
    const uint32_t along_row = together.output_mask() & row;
    const int read_bytes = kChunkBytes << std::popcount(along_row);
    if (read_bytes < row_bytes) padded.back() += read_bytes / bytes;
  }
  return SharedLayout::dense(padded);
}

bool fills_a_slot(const Op* op) {
  if (op->kind == OpKind::tensor_copy_in) return true;
  const bool is_step = op->kind == OpKind::acquire || op->kind == OpKind::commit;
  if (!is_step && op->kind != OpKind::copy_in) return false;
  const Op* channel = is_step ? op->channel() : channel_of(op->block());
  if (!channel) return false;
  const Transport transport = channel->attr<ChannelAttr>().transport;
  return is_signalled(transport) && is_copied(transport);
}

// The timeline has partitions one after another. It is right only for the first one and the rings,
// which belong to no partition and are free once the first is done with them.
bool run_side_by_side(const Region* one, const Region* other) {
  const auto is_later = [](const Region* partition) {
    return partition && partition != partition->parent->regions[0];
  };
  return one != other && (is_later(one) || is_later(other));
}

struct Lifetime {
  int first;
  int last;
};

class Timeline {
 public:
  explicit Timeline(const Function& function) : spans_(function.op_count()) {
    number(function.body());
  }

  Lifetime whole() const { return {0, now_}; }

  // A use inside a loop lasts until the loop ends, if the buffer was made outside it.
  Lifetime lifetime(const Op* alloc) const {
    if (alloc->attr<AllocAttr>().is_authored) return whole();
    Lifetime result = spans_[alloc->id];
    for (const Op* user : buffer_users(alloc->result())) {
      // Other blocks fill these, whatever this one is doing.
      if (user->kind == OpKind::reduce_blocks) return whole();
      if (user->kind == OpKind::channel && user->attr<ChannelAttr>().spans_blocks()) return whole();
      // The matrix unit reads until the wait.
      if (user->kind == OpKind::mma_async) user = user->result()->uses.front().user;
      if (user->kind == OpKind::tmem_mma) user = wait_for_dot(user);
      // The first partition waits for every copy, so a ring is free once that is done with it.
      const Region* home = alloc->parent;
      if (const Region* partition = partition_of(user->parent); partition && !partition_of(home)) {
        if (fills_a_slot(user)) continue;
        if (partition == partition->parent->regions[0]) home = partition;
      }
      while (user->parent != home) user = user->parent_op();
      result.last = std::max(result.last, spans_[user->id].last);
    }
    return result;
  }

 private:
  void number(const Region& region) {
    for (const Op* op = region.first; op; op = op->next) {
      spans_[op->id].first = now_++;
      for (const Region* nested : op->regions) number(*nested);
      spans_[op->id].last = now_++;
    }
  }

  std::vector<Lifetime> spans_;
  int now_ = 0;
};

}  // namespace

std::vector<Op*> buffer_users(const Value* buffer) {
  std::vector<Op*> users;
  for (const View& view : views_of(const_cast<Value*>(buffer))) {
    for (const Use& use : view.value->uses) {
      users.push_back(use.user);
      if (use.user->kind != OpKind::channel) continue;
      for (const Use& step : use.user->result()->uses) users.push_back(step.user);
    }
  }
  return users;
}

void choose_shared_layout(Op* alloc, const Target& target) {
  const Type type = alloc->result()->type;
  const std::vector<View> views = views_of(alloc->result());
  std::vector<TileAccess> accesses;
  Dims inner_dims = row_major_order(type.rank());
  bool engine_fills = false;
  for (const View& view : views) {
    for (const Use& use : view.value->uses) {
      engine_fills |= use.user->kind == OpKind::tensor_copy_in;
      const Value* tile = moved_tile(use.user);
      if (!tile) continue;
      accesses.push_back(
          {tile->type.layout()->permuted(inverse_permutation(view.order)), use.user->kind});
      // A copy does not pass through registers, so it cannot transpose or be split.
      if (use.user->kind == OpKind::copy_in) {
        inner_dims = {view.order[use.user->attr<AccessAttr>().axis]};
      }
    }
  }
  const SharedLayout best = engine_fills ? pad_rows(type, accesses, target)
                                         : best_swizzle(type, inner_dims, accesses, target);
  for (const auto& [value, order] : views) {
    value->type = Type::shared(type.element(), value->type.shape(), best.permuted(order));
  }
}

Placement place_buffers(const Function& function, Memory memory) {
  struct Buffer {
    Placement::Entry entry;
    Lifetime lifetime;
    int alignment;
    const Region* partition = partition_of(entry.op->parent);
  };
  const Timeline timeline(function);
  std::vector<Buffer> buffers;
  walk(function.body(), [&](Op* op) {
    if (memory == Memory::tensor) {
      if (op->kind != OpKind::tmem_alloc) return;
      const int columns = tensor_columns(op->result()->type) * op->attr<AllocAttr>().slots;
      buffers.push_back({{op, 0, columns}, timeline.lifetime(op), kTensorColumnAlignment});
    } else if (op->kind == OpKind::shared_alloc) {
      const Type type = op->result()->type;
      const int64_t bytes = slot_bytes(type) * op->attr<AllocAttr>().slots;
      buffers.push_back({{op, 0, bytes}, timeline.lifetime(op), shared_alignment(type)});
    } else if (op->kind == OpKind::channel && is_signalled(op->attr<ChannelAttr>().transport)) {
      // mbarriers are set up once, and their phases run on from one use of the channel to the next.
      // Tensor memory's address is handed over in the room of one more.
      const int slots = channel_depth(op) + (is_in_tensor_memory(op->buffer()) ? 1 : 0);
      buffers.push_back({{op, 0, kSignalBytes * slots}, timeline.whole(), 8});
    }
  });
  std::ranges::stable_sort(buffers, std::greater(),
                           [](const Buffer& buffer) { return buffer.entry.size; });

  Placement placement;
  std::vector<const Buffer*> by_offset;
  for (Buffer& buffer : buffers) {
    int64_t& offset = buffer.entry.offset;
    for (const Buffer* other : by_offset) {
      const bool together = (other->lifetime.first <= buffer.lifetime.last &&
                             buffer.lifetime.first <= other->lifetime.last) ||
                            run_side_by_side(other->partition, buffer.partition);
      if (!together || offset + buffer.entry.size <= other->entry.offset) continue;
      offset =
          std::max(offset, round_up(other->entry.offset + other->entry.size, buffer.alignment));
    }
    const auto offset_of = [](const Buffer* placed) { return placed->entry.offset; };
    by_offset.insert(std::ranges::upper_bound(by_offset, offset, {}, offset_of), &buffer);
    placement.entries.push_back(buffer.entry);
    placement.total_size = std::max(placement.total_size, offset + buffer.entry.size);
  }
  return placement;
}

}  // namespace kiln::passes
