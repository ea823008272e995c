// Tile objects: how they register with the trace, and their own operations.
#include <kiln/lang/arithmetic.h>

#include "frontend/operands.h"

namespace kiln::lang {
namespace {

using frontend::Trace;

std::optional<ir::Type> type_of(detail::Handle handle) {
  // A value dies with its trace, so only the current one's may be looked at.
  const Trace* trace = Trace::current();
  if (!trace || !handle.value || handle.trace != trace->handle(nullptr).trace) return std::nullopt;
  return handle.value->type;
}

}  // namespace

Operand::Operand(const Tile& tile, SourceLine line)
    : kind_(Kind::tile), handle_(detail::TraceAccess::handle(tile)), line_(line) {
  transcribe();
}

void Operand::transcribe() const {
  Trace* trace = Trace::current();
  if (!trace) return;
  const int value = trace->is_usable(handle_) ? handle_.value->id : -1;
  trace->transcribe(kind_, bits_, std::bit_cast<uint64_t>(real_), value);
}

Tile::Tile() {
  if (Trace* trace = Trace::current()) serial_ = trace->add_variable(this);
}

Tile::Tile(const Operand& operand)
    : Tile(frontend::traced("Tile", frontend::line_of(operand),
                            [&](Trace& trace) { return frontend::value_of(trace, operand); })) {}

Tile::Tile(const Tile& other) : Tile() { handle_ = other.handle_; }

// NOLINTNEXTLINE(bugprone-unhandled-self-assignment): a handle owns nothing.
Tile& Tile::operator=(const Tile& other) {
  // A tile that was made outside the lambda becomes a variable when it is first assigned.
  if (Trace* trace = Trace::current(); trace && !trace->binding(serial_)) {
    trace->remove_variable(serial_);
    serial_ = trace->add_variable(this);
  }
  handle_ = other.handle_;
  return *this;
}

Tile::~Tile() {
  if (Trace* trace = Trace::current()) trace->remove_variable(serial_);
}

DType Tile::dtype() const {
  const std::optional<ir::Type> type = type_of(handle_);
  return type ? type->dtype() : DType::int32;
}

bool Tile::is_pointer() const {
  const std::optional<ir::Type> type = type_of(handle_);
  return type && type->is_pointer();
}

Shape Tile::shape() const {
  const std::optional<ir::Type> type = type_of(handle_);
  return type ? Shape(type->shape().begin(), type->shape().end()) : Shape();
}

int Tile::numel() const {
  const std::optional<ir::Type> own = type_of(handle_);
  return own ? static_cast<int>(ir::element_count(own->shape())) : 1;
}

Type Tile::type() const {
  const std::optional<ir::Type> own = type_of(handle_);
  if (!is_pointer()) return block_type(dtype(), shape());
  return block_type(pointer_type(dtype(), {.is_const = own->element().is_const}), shape());
}

Tile Tile::to(const Type& type, CastOptions options, SourceLine line) const {
  return lang::cast({*this, line}, type, options);
}

Tile Tile::operator()(Subscript first, Subscript second, Subscript third, Subscript fourth,
                      Subscript fifth, Subscript sixth) const {
  return frontend::traced("subscript", first.line_, [&](Trace& trace) {
    ir::Value* value = trace.resolve(handle_);
    const ir::Dims& source = value->type.shape();
    ir::Dims origin(source.size(), 0);
    ir::Dims sliced = source;
    ir::Dims result;
    size_t dim = 0;
    for (const Subscript& subscript : {first, second, third, fourth, fifth, sixth}) {
      if (subscript.adds_dimension_) result.push_back(1);
      if (!subscript.slice_) continue;
      if (dim == source.size()) return trace.fail("too many subscripts for ", value->type.text());
      const int start = subscript.slice_->start;
      const int stop = subscript.slice_->stop.value_or(source[dim]);
      if (start < 0 || start >= stop || stop > source[dim]) {
        return trace.fail("slice(", start, ", ", stop, ") is empty or outside extent ",
                          source[dim]);
      }
      origin[dim] = start;
      sliced[dim++] = stop - start;
      result.push_back(stop - start);
    }
    result.insert(result.end(), source.begin() + dim, source.end());
    if (sliced != source) {
      value = trace.builder().value(ir::OpKind::window, {value}, value->type.with_shape(sliced),
                                    ir::OriginAttr{origin});
    }
    return trace.builder().reshape(value, result);
  });
}

}  // namespace kiln::lang
