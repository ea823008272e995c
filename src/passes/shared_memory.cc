// Follows buffers through their views, chooses swizzles, and packs buffers by their lifetimes.
#include "passes/shared_memory.h"

#include <algorithm>
#include <limits>

#include "ir/queries.h"
#include "ir/swizzle.h"

namespace kiln::passes {

using namespace ir;

namespace {

constexpr int kSignalBytesPerSlot = 16;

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
  if (op->kind == OpKind::shared_store) return op->operand(1);
  return op->kind == OpKind::copy_in ? op->operand(0) : nullptr;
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
    Lifetime result = spans_[alloc->id];
    for (const Op* user : buffer_users(alloc->result())) {
      while (user->parent != alloc->parent) user = user->parent_op();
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
  // The atom is the largest power of two that tiles the buffer, so that no memory is padding.
  Dims atom;
  for (int extent : type.shape()) atom.push_back(lowest_bit(extent));
  const Cover atom_cover(atom);
  const Cover cover(type.shape());

  std::vector<SharedAccess> accesses;
  Dims inner_dims = row_major_order(type.rank());
  for (const View& view : views) {
    for (const Use& use : view.value->uses) {
      const Value* tile = moved_tile(use.user);
      if (!tile) continue;
      const Layout layout = tile->type.layout()->permuted(inverse_permutation(view.order));
      accesses.push_back({layout.registers, layout.lanes, use.user->kind == OpKind::shared_load});
      // A copy does not pass through registers, so it cannot transpose or be split.
      if (use.user->kind == OpKind::copy_in) {
        inner_dims = {view.order[use.user->attr<AccessAttr>().axis]};
        accesses.back().must_stay_whole = true;
      }
    }
  }

  SharedLayout best;
  int best_cost = std::numeric_limits<int>::max();
  for (int inner_dim : inner_dims) {
    Dims dims = row_major_order(type.rank());
    dims.erase(std::ranges::find(dims, inner_dim));
    dims.insert(dims.begin(), inner_dim);
    LinearMap order;
    for (int dim : dims) order = order.joined(deposit_map(cover.position(dim, atom[dim] - 1)));
    const Swizzle swizzle = choose_swizzle(order, accesses, type.element().bytes(), target.banks);
    if (swizzle.cost >= best_cost) continue;
    best_cost = swizzle.cost;
    const LinearMap offsets =
        deposit_map((1U << atom_cover.bits()) - 1).then([&](uint32_t position) {
          return swizzle.offsets.apply(
              order.inputs_touching(cover.position(atom_cover.coordinates(position))));
        });
    best = SharedLayout::tiled(type.shape(), dims, atom, offsets);
  }
  for (const auto& [value, order] : views) {
    value->type = Type::shared(type.element(), value->type.shape(), best.permuted(order));
  }
}

Placement place_buffers(const Function& function) {
  struct Buffer {
    Placement::Entry entry;
    Lifetime lifetime;
    int alignment;
  };
  const Timeline timeline(function);
  std::vector<Buffer> buffers;
  walk(function.body(), [&](Op* op) {
    if (op->kind == OpKind::shared_alloc) {
      const Type type = op->result()->type;
      const int64_t bytes = slot_bytes(type) * op->attr<AllocAttr>().slots;
      buffers.push_back({{op, 0, bytes}, timeline.lifetime(op), shared_alignment(type)});
    } else if (op->kind == OpKind::channel &&
               op->attr<ChannelAttr>().transport == Transport::engine) {
      // mbarriers are set up once, and their phases run on from one use of the channel to the next.
      buffers.push_back({{op, 0, kSignalBytesPerSlot * channel_depth(op)}, timeline.whole(), 8});
    }
  });
  std::ranges::stable_sort(buffers, std::greater(),
                           [](const Buffer& buffer) { return buffer.entry.bytes; });

  Placement placement;
  std::vector<const Buffer*> by_offset;
  for (Buffer& buffer : buffers) {
    int64_t& offset = buffer.entry.offset;
    for (const Buffer* other : by_offset) {
      const bool together = other->lifetime.first <= buffer.lifetime.last &&
                            buffer.lifetime.first <= other->lifetime.last;
      if (!together || offset + buffer.entry.bytes <= other->entry.offset) continue;
      offset =
          std::max(offset, round_up(other->entry.offset + other->entry.bytes, buffer.alignment));
    }
    const auto offset_of = [](const Buffer* placed) { return placed->entry.offset; };
    by_offset.insert(std::ranges::upper_bound(by_offset, offset, {}, offset_of), &buffer);
    placement.entries.push_back(buffer.entry);
    placement.total_bytes = std::max(placement.total_bytes, offset + buffer.entry.bytes);
  }
  return placement;
}

}  // namespace kiln::passes
