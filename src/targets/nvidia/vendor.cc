// NVIDIA's primitives, and the dispatch to its instruction families.
#include <algorithm>

#include <absl/strings/str_format.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

#include "analysis/resources.h"
#include "ir/queries.h"
#include "targets/common/llvm/llvm_backend.h"
#include "targets/nvidia/families.h"
#include "targets/nvidia/ptx.h"
#include "targets/nvidia/toolchain.h"

namespace kiln::targets::nvidia {
namespace {

using ir::OpKind;
using llvm::Value;
using namespace llvm::Intrinsic;

// Named barriers. Each partition has the one after its number, and turns have those from 8 on.
constexpr int kSecondTeamsBarrier = 7;
constexpr int kBothTeamsBarrier = 8;

// Whether a kernel's dots leave just enough registers for two resident blocks, which the passes
// have then reckoned with. ptxas would spend those of the second on starting loads early.
bool counts_on_second_block(const ir::Function& function, const Chip& chip) {
  if (!function.attr.warps_are_hint || ir::find_partitions(function)) return false;
  const auto has = [&](OpKind kind) { return !ir::find_ops(function.body(), kind).empty(); };
  if (!has(OpKind::mma) && !has(OpKind::mma_async)) return false;
  ir::BlockNeeds needs = analysis::estimate_needs(function, function.attr.shared_bytes, chip);
  const ir::Occupancy planned = ir::occupancy_of(needs, chip);
  needs.registers = chip.registers_per_thread;
  return planned.by_registers == 2 && planned.blocks() == 2 &&
         ir::occupancy_of(needs, chip).by_registers < 2;
}

class Nvidia : public Vendor {
 public:
  explicit Nvidia(Emitter& emitter) : emitter_(emitter), tma_(emitter), tensor_memory_(emitter) {}

  std::vector<TensorMapRequest> tensor_maps() const override { return tma_.maps(); }

  void begin_kernel(llvm::Function& kernel, int threads) override {
    kernel.setCallingConv(llvm::CallingConv::PTX_Kernel);
    kernel.addFnAttr("nvvm.reqntid", absl::StrCat(threads));
    // setmaxnreg needs a known count to start from, and the partitions' counts average to it.
    if (const ir::Op* partitions = ir::find_partitions(emitter_.function)) {
      const auto& attr = partitions->attr<ir::PartitionAttr>();
      if (attr.trades_registers())
        kernel.addFnAttr("nvvm.maxnreg", absl::StrCat(emitter_.chip.registers_at_launch(attr)));
    }
    if (counts_on_second_block(emitter_.function, emitter_.chip))
      kernel.addFnAttr("nvvm.minctasm", "2");
    if (in_clusters())
      kernel.addFnAttr("nvvm.cluster_dim",
                       absl::StrCat(emitter_.function.attr.blocks_per_program(), ",1,1"));
    prepare_inboxes(emitter_);
    tma_.begin_kernel(kernel);
    tensor_memory_.allocate();
  }

  void end_kernel(llvm::Function& kernel) override { tma_.end_kernel(kernel); }

  absl::Status link_libraries(llvm::Module& module) override {
    return link_math_library(module, toolkit_paths(kLibdevice),
                             "libdevice, which was not found: install the CUDA toolkit (its nvvm "
                             "package), or set KILN_CUDA_HOME");
  }

  Value* thread_id() override { return word(nvvm_read_ptx_sreg_tid_x); }

  Value* program_id(int axis) override {
    if (axis == 0 && in_clusters()) return word(nvvm_read_ptx_sreg_clusterid_x);
    if (axis == 0 && emitter_.place_in_block()) {
      Value* count = emitter_.getInt32(emitter_.function.attr.programs_per_block);
      Value* first = emitter_.CreateNSWMul(word(nvvm_read_ptx_sreg_ctaid_x), count);
      return emitter_.CreateNSWAdd(first, emitter_.place_in_block());
    }
    return word(std::array{nvvm_read_ptx_sreg_ctaid_x, nvvm_read_ptx_sreg_ctaid_y,
                           nvvm_read_ptx_sreg_ctaid_z}[axis]);
  }

  Value* num_programs(int axis) override {
    if (axis == 0 && in_clusters()) return word(nvvm_read_ptx_sreg_nclusterid_x);
    return word(std::array{nvvm_read_ptx_sreg_nctaid_x, nvvm_read_ptx_sreg_nctaid_y,
                           nvvm_read_ptx_sreg_nctaid_z}[axis]);
  }

  Value* rank_in_program() override {
    return in_clusters() ? block_rank(emitter_) : emitter_.getInt32(0);
  }

  Value* read_clock() override {
    Ptx ptx(emitter_);
    ptx.output(emitter_.getInt64Ty());
    return ptx.run("mov.u64 $0, %globaltimer;")[0];
  }

  Value* uniform(Value* value) override { return shuffle_from(value, emitter_.getInt32(0)); }

  Value* shuffle_xor(Value* value, int lane_mask) override {
    return word(nvvm_shfl_sync_bfly_i32,
                {all_lanes(), value, emitter_.getInt32(lane_mask), last_lane()});
  }

  Value* shuffle_from(Value* value, Value* lane) override {
    return word(nvvm_shfl_sync_idx_i32, {all_lanes(), value, lane, last_lane()});
  }

  Value* elect_lane() override {
    if (emitter_.chip.version < 90) return emitter_.CreateIsNull(emitter_.lane());
    return emitter_.CreateExtractValue(emitter_.CreateIntrinsic(nvvm_elect_sync, {all_lanes()}), 1);
  }

  void barrier() override {
    const Partition& partition = emitter_.partition;
    if (emitter_.place_in_block()) {
      emitter_.CreateIntrinsic(nvvm_bar_warp_sync, {all_lanes()});
      return;
    }
    if (partition.index < 0) {
      emitter_.CreateIntrinsic(nvvm_barrier_cta_sync_aligned_all, {emitter_.getInt32(0)});
      return;
    }
    Value* of_team =
        emitter_.CreateMul(emitter_.team(), emitter_.getInt32(kSecondTeamsBarrier - 1));
    meet(emitter_.CreateAdd(of_team, emitter_.getInt32(1 + partition.index)), partition.warps);
  }

  // A thread must outlive the copies that will signal in its name.
  void end_partition(const ir::Region& partition) override {
    const auto signals = [](const ir::Op* commit) {
      return commit->channel()->attr<ir::ChannelAttr>().transport == ir::Transport::producer_copy;
    };
    if (std::ranges::any_of(find_ops(partition, ir::OpKind::commit), signals))
      Ptx(emitter_).run("cp.async.wait_all;");
  }

  void set_registers(int count, bool increases) override {
    emitter_.CreateIntrinsic(
        increases ? nvvm_setmaxnreg_inc_sync_aligned_u32 : nvvm_setmaxnreg_dec_sync_aligned_u32,
        {emitter_.getInt32(count)});
  }

  Value* load_global(Value* address, Value* mask, Value* other,
                     const GlobalAccess& access) override {
    return nvidia::load_global(emitter_, address, mask, other, access.policy);
  }

  void store_global(Value* address, Value* mask, Value* value,
                    const GlobalAccess& access) override {
    nvidia::store_global(emitter_, address, mask, value, access.policy);
  }

  Value* atomic(const ir::AtomicAttr& attr, DType dtype, Value* address, Value* mask, Value* value,
                Value* expected) override {
    return nvidia::atomic(emitter_, attr, dtype, address, mask, value, expected);
  }

  void add_without_result(const ir::AtomicAttr& attr, DType dtype, Value* address, Value* mask,
                          Value* value) override {
    reduce_vector(emitter_, attr, dtype, address, mask, value);
  }

  void fence(ir::Ordering /*ordering*/, ir::Scope scope) override {
    Ptx(emitter_).run(absl::StrFormat("fence.acq_rel.%s;", ir::spelling(scope)));
  }

  bool load_matrices(SharedAccess& access, Slots& values) override {
    return nvidia::load_matrices(emitter_, access, values);
  }

  bool store_matrices(SharedAccess& access, const Slots& values) override {
    return nvidia::store_matrices(emitter_, access, values);
  }

  Value* approximate(ir::MathFunction function, Value* x) override {
    switch (function) {
      case ir::MathFunction::exp2: return emitter_.call(nvvm_ex2_approx_ftz, x->getType(), {x});
      case ir::MathFunction::sqrt: return emitter_.call(nvvm_sqrt_approx_f, x->getType(), {x});
      case ir::MathFunction::rsqrt: return emitter_.call(nvvm_rsqrt_approx_f, x->getType(), {x});
      case ir::MathFunction::fast_log2: return emitter_.call(nvvm_lg2_approx_f, x->getType(), {x});
      case ir::MathFunction::fast_sin: return emitter_.call(nvvm_sin_approx_f, x->getType(), {x});
      case ir::MathFunction::fast_cos: return emitter_.call(nvvm_cos_approx_f, x->getType(), {x});
      case ir::MathFunction::fast_tanh: {
        Ptx ptx(emitter_);
        ptx.output(x->getType());
        ptx.input(x);
        return ptx.compute("tanh.approx.f32 $0, $1;")[0];
      }
      default: return nullptr;
    }
  }

  Value* divide(Value* x, Value* y) override {
    return emitter_.call(nvvm_div_full, x->getType(), {x, y});
  }

  Value* to_integer(Value* x, DType dtype) override {
    const int bits = ir::bit_width(dtype);
    if (bits == 32) return word(ir::is_signed(dtype) ? nvvm_f2i_rz : nvvm_f2ui_rz, {x});
    if (bits == 64) {
      // Only this width takes NaN to a number other than zero.
      Value* integer =
          emitter_.CreateIntrinsic(ir::is_signed(dtype) ? nvvm_f2ll_rz : nvvm_f2ull_rz, {x});
      return emitter_.CreateSelect(emitter_.CreateFCmpUNO(x, x), emitter_.getInt64(0), integer);
    }
    Ptx ptx(emitter_);
    ptx.output(emitter_.getInt32Ty());
    ptx.input(x);
    const char kind = ir::is_signed(dtype) ? 's' : 'u';
    return emitter_.CreateTrunc(
        ptx.compute(absl::StrFormat("cvt.rzi.%c%d.f32 $0, $1;", kind, bits))[0],
        emitter_.getIntNTy(bits));
  }

  std::string library_symbol(const std::string& function, DType dtype) const override {
    return absl::StrCat("__nv_", function, dtype == DType::float32 ? "f" : "");
  }

  llvm::Type* register_type(char constraint, int bits) override {
    const std::pair<char, llvm::Type*> classes[] = {
        {'b', emitter_.getInt1Ty()},  {'c', emitter_.getInt16Ty()}, {'h', emitter_.getInt16Ty()},
        {'r', emitter_.getInt32Ty()}, {'l', emitter_.getInt64Ty()}, {'f', emitter_.getFloatTy()},
        {'d', emitter_.getDoubleTy()}};
    for (const auto& [letter, type] : classes) {
      if (letter == constraint && bits <= static_cast<int>(type->getPrimitiveSizeInBits()))
        return type;
    }
    return nullptr;
  }

  bool subtracts_pairs(DType dtype) const override {
    return dtype == DType::float16 || (dtype == DType::bfloat16 && emitter_.chip.version >= 80);
  }

  // Each digit of the selector names the source of one byte.
  Value* spread_bytes(Value* bytes, unsigned low, unsigned high) override {
    return word(nvvm_prmt,
                {bytes, emitter_.getInt32(0), emitter_.getInt32(high * 0x1100 + low * 0x11)});
  }

  bool convert_float8(DType from, DType to, llvm::MutableArrayRef<Value*> pair) override {
    const DType narrow = ir::is_float8(from) ? from : to;
    if (emitter_.chip.version < 89 || (narrow != DType::float8e4nv && narrow != DType::float8e5)) {
      return false;
    }
    const char* format = matrix_type_name(narrow, false);
    Ptx ptx(emitter_);
    if (narrow == to) {
      ptx.output(emitter_.getInt16Ty());
      ptx.inputs(pair);
      Value* bytes =
          ptx.compute(absl::StrFormat("cvt.rn.satfinite.%sx2.f32 $0, $2, $1;", format))[0];
      llvm::copy(emitter_.unpack(emitter_.CreateBitCast(bytes, two(emitter_.getInt8Ty()))),
                 pair.begin());
      return true;
    }
    ptx.output(emitter_.getInt32Ty());
    // ptxas (12.8 to 13.5 at least) converts garbage if it is given the upper half of a register
    // that it then finds to be constant. So the pair comes in a lower half.
    Value* bytes = emitter_.CreateBitCast(emitter_.pack(pair), emitter_.getInt16Ty());
    ptx.input(emitter_.CreateZExt(bytes, emitter_.getInt32Ty()));
    Value* halves = ptx.compute(absl::StrFormat(
        "{ .reg .b16 pair; cvt.u16.u32 pair, $1; cvt.rn.f16x2.%sx2 $0, pair; }", format))[0];
    llvm::transform(emitter_.unpack(emitter_.CreateBitCast(halves, two(emitter_.getHalfTy()))),
                    pair.begin(),
                    [&](Value* half) { return emitter_.CreateFPExt(half, emitter_.getFloatTy()); });
    return true;
  }

  Slots multiply(const ir::MatrixInstruction& instruction, const Slots& a, const Slots& b,
                 const Slots& c) override {
    return nvidia::multiply(emitter_, instruction, a, b, c);
  }

  void step_channel(const ir::Op& op, const Cursor& cursor) override {
    const ir::Transport transport = op.channel()->attr<ir::ChannelAttr>().transport;
    if (is_signalled(transport)) tma_.step_channel(op, cursor);
    if (transport == ir::Transport::async_copy) step_async_copy_channel(emitter_, op);
  }

  bool predicates_copies() const override { return true; }

  void emit(const ir::Op& op) override {
    switch (op.kind) {
      case OpKind::copy_in: return lower_copy_in(emitter_, op);
      case OpKind::tensor_copy_in: return tma_.copy_in(op);
      case OpKind::tensor_copy_out: return tma_.copy_out(op);
      case OpKind::warp_copy_out: return tma_.copy_out_by_warps(op);
      case OpKind::block_rank: return emitter_.bind(op.result(), {block_rank(emitter_)});
      case OpKind::reduce_blocks: return lower_reduce_blocks(emitter_, op);
      case OpKind::cluster_barrier: return cluster_barrier(emitter_, /*relaxed=*/false);
      case OpKind::tmem_alloc:
      case OpKind::tmem_load:
      case OpKind::tmem_store:
      case OpKind::tmem_mma:
      case OpKind::tmem_free: return tensor_memory_.emit(op);
      case OpKind::turn: return lower_turn(emitter_, op);
      case OpKind::hand_over:
        return meet(emitter_.getInt32(kBothTeamsBarrier),
                    emitter_.partition.teams * emitter_.partition.warps);
      case OpKind::copy_out_wait: return tma_.wait_for_copies_out(op);
      case OpKind::intrinsic: return lower_intrinsic(emitter_, op);
      case OpKind::tensor_map: return emitter_.bind(op.result(), {tma_.address_of_map(op)});
      case OpKind::mma_async: return lower_mma_async(emitter_, op);
      case OpKind::mma_wait: return lower_mma_wait(emitter_, op);
      case OpKind::globaltimer: return emitter_.bind(op.result(), {read_clock()});
      case OpKind::smid: return read_register(op, "mov.u32 $0, %smid;");
      case OpKind::gdc_wait: return control_dependency("griddepcontrol.wait;");
      case OpKind::gdc_launch_dependents:
        return control_dependency("griddepcontrol.launch_dependents;");
      case OpKind::proxy_fence:
        Ptx(emitter_).run(op.attr<ir::SpaceAttr>().space == ir::Space::shared
                              ? "fence.proxy.async.shared::cta;"
                              : "fence.proxy.async.global;");
        return;
      default: return emitter_.fail(absl::StrCat(emitter_.chip.name, " has no ", op.info().name));
    }
  }

 private:
  Value* word(ID intrinsic, llvm::ArrayRef<Value*> arguments = {}) {
    return emitter_.call(intrinsic, emitter_.getInt32Ty(), arguments);
  }
  void meet(Value* barrier, int warps) {
    emitter_.CreateIntrinsic(nvvm_barrier_cta_sync_aligned_count,
                             {barrier, emitter_.getInt32(warps * emitter_.chip.wave_size)});
  }
  bool in_clusters() const { return emitter_.function.attr.blocks_per_program() > 1; }
  void read_register(const ir::Op& op, const char* text) {
    Ptx ptx(emitter_);
    ptx.output(emitter_.type_of(op.result()->type.element()));
    emitter_.bind(op.result(), ptx.run(text));
  }
  // Before Hopper no launch overlaps the one before it, so there is nothing to do.
  void control_dependency(const char* text) {
    if (emitter_.chip.overlaps_launches) Ptx(emitter_).run(text);
  }
  Value* all_lanes() { return emitter_.getInt32(~0U); }
  Value* last_lane() { return emitter_.getInt32(emitter_.chip.wave_size - 1); }
  static llvm::Type* two(llvm::Type* type) { return llvm::FixedVectorType::get(type, 2); }

  Emitter& emitter_;
  Tma tma_;
  TensorMemory tensor_memory_;
};

}  // namespace

std::unique_ptr<Vendor> make_vendor(Emitter& emitter) { return std::make_unique<Nvidia>(emitter); }

}  // namespace kiln::targets::nvidia
