// The op table. Each row gives an op's name, attribute, operand count (-1: any), region count,
// type rule (type_rules.h), result rule, layout rule and effects (op_table.h). A row's place
// matters twice: elementwise ops lie from `add` to `offset`, and those of passes come after all the
// rest. docs/extending.md says what else a new op needs.
#pragma once

// clang-format off
#define KILN_OPS(OP) \
  /* Scalars, and tiles that are made from nothing or rearranged. */ \
  OP(constant,     ConstantAttr, 0, 0, constant,  given, none, kPure) \
  OP(program_id,   AxisAttr,     0, 0, grid,      int32, none, kPure) \
  OP(num_programs, AxisAttr,     0, 0, grid,      int32, none, kPure) \
  /* 0, 1, 2, ... as int32. */ \
  OP(arange,       NoAttr,       0, 0, arange,    given, elementwise, kPure) \
  OP(splat,        NoAttr,       1, 0, splat,     given, elementwise, kPure) \
  OP(broadcast,    NoAttr,       1, 0, broadcast, given, broadcast,   kPure) \
  OP(reshape,      NoAttr,       1, 0, reshape,   given, reshape,     kPure) \
  OP(permute,      OrderAttr,    1, 0, permute,   permuted, permute,  kPure) \
  /* Gives its operand, with a promise about it. */ \
  OP(hint,         HintAttr,     1, 0, hint,      first, elementwise, kPure) \
  /* result[i] = source[origin + i], or zero outside the source: a slice, or padding. */ \
  OP(window,       OriginAttr,   1, 0, window,    given, reshape,     kPure) \
  \
  /* Elementwise, on operands of one shape. scalar.h defines each. */ \
  OP(add,      NoAttr,      2, 0, arithmetic, first,   elementwise, kPure) \
  OP(sub,      NoAttr,      2, 0, arithmetic, first,   elementwise, kPure) \
  OP(mul,      NoAttr,      2, 0, arithmetic, first,   elementwise, kPure) \
  OP(div,      NoAttr,      2, 0, arithmetic, first,   elementwise, kPure) \
  OP(rem,      NoAttr,      2, 0, arithmetic, first,   elementwise, kPure) \
  OP(min,      MinMaxAttr,  2, 0, arithmetic, first,   elementwise, kPure) \
  OP(max,      MinMaxAttr,  2, 0, arithmetic, first,   elementwise, kPure) \
  OP(neg,      NoAttr,      1, 0, arithmetic, first,   elementwise, kPure) \
  OP(abs,      NoAttr,      1, 0, arithmetic, first,   elementwise, kPure) \
  OP(bit_and,  NoAttr,      2, 0, bitwise,    first,   elementwise, kPure) \
  OP(bit_or,   NoAttr,      2, 0, bitwise,    first,   elementwise, kPure) \
  OP(bit_xor,  NoAttr,      2, 0, bitwise,    first,   elementwise, kPure) \
  OP(shl,      NoAttr,      2, 0, bitwise,    first,   elementwise, kPure) \
  OP(shr,      NoAttr,      2, 0, bitwise,    first,   elementwise, kPure) \
  OP(popcount,      NoAttr, 1, 0, bitwise,    first,   elementwise, kPure) \
  OP(leading_zeros, NoAttr, 1, 0, bitwise,    first,   elementwise, kPure) \
  OP(reverse_bits,  NoAttr, 1, 0, bitwise,    first,   elementwise, kPure) \
  OP(fma,      NoAttr,      3, 0, floating,   first,   elementwise, kPure) \
  OP(math,     MathAttr,   -1, 0, math,       first,   elementwise, kPure) \
  OP(compare,  CompareAttr, 2, 0, compare,    boolean, elementwise, kPure) \
  /* (condition, if true, if false) */ \
  OP(select,   NoAttr,      3, 0, select,     last,    elementwise, kPure) \
  OP(cast,     NoAttr,      1, 0, cast,       given,   elementwise, kPure) \
  OP(bitcast,  NoAttr,      1, 0, bitcast,    given,   elementwise, kPure) \
  /* (pointer, a count of elements of any integer type) */ \
  OP(offset,   NoAttr,      2, 0, offset,     first,   elementwise, kPure) \
  \
  /* (pointer, mask, other) */ \
  OP(load,   AccessAttr, 3,  0, load,   last, elementwise, kReadsGlobal) \
  /* (pointer, mask, value) */ \
  OP(store,  AccessAttr, 3,  0, store,  none, elementwise, kWritesGlobal) \
  /* (pointer, mask, value), and for compare_swap the expected value. Masked results are zero. */ \
  OP(atomic, AtomicAttr, -1, 0, atomic, last, elementwise, kWritesAndExchanges) \
  /* (base, extents, strides, offsets): a block of a strided tensor, zero outside its extents. */ \
  /* A matrix's first offset may be a vector, which then has the index of each row of the block. */ \
  OP(tensor_load,  TensorAttr, -1, 0, tensor_load,  given, elementwise, kReadsGlobal) \
  /* (base, extents, strides, offsets, value) */ \
  OP(tensor_store, TensorAttr, -1, 0, tensor_store, none,  elementwise, kWritesGlobal) \
  \
  /* (a, b, accumulator), of rank 2, or 3 with a batch. */ \
  OP(dot,    DotAttr,  3,  0, dot,    last,  matrix,      kPure) \
  /* (a, b, accumulator, a's scales, b's scales). A uint8 holds two e2m1 neighbours along K. */ \
  OP(dot_scaled, ScaledDotAttr, 5, 0, dot_scaled, given, any, kPure) \
  /* The region takes the earlier scalars, then the later ones, and yields their combination. */ \
  OP(reduce, AxisAttr, -1, 1, reduce, given, reduce,      kExchanges) \
  OP(scan,   ScanAttr, -1, 1, scan,   given, elementwise, kExchanges) \
  /* (source, indices). Each index replaces its own coordinate along the axis. */ \
  OP(gather,    AxisAttr, 2, 0, gather,    given, any, kPure) \
  /* How many of the operand's int32 elements are 0, 1, 2, ... */ \
  OP(histogram, NoAttr,   1, 0, histogram, given, any, kPure) \
  /* Runs its region on the scalars at each position. Different positions may branch apart. */ \
  OP(map,       MapAttr, -1, 1, map,       given, elementwise, kPure) \
  /* The user's own code, on scalars. Each is pinned unless its attribute says that it is pure. */ \
  OP(assembly, AssemblyAttr, -1, 0, external, given, none, kPinned) \
  OP(call,     CallAttr,     -1, 0, external, given, none, kPinned) \
  \
  /* (trip count, initial carries). The body takes the iteration's number from 0, then the carries. */ \
  OP(for_,   LoopAttr, -1, 1, control, given, carry, kPure) \
  /* (initial carries). The first region yields (go on, carries) to the second or the results. */ \
  OP(while_, LoopAttr, -1, 2, control, given, carry, kPure) \
  OP(if_,    NoAttr,   1,  2, control, given, carry, kPure) \
  OP(yield,  NoAttr,   -1, 0, yield,   none,  carry, kPinned) \
  OP(barrier, NoAttr,  0,  0, no_values, none, none, kPinned) \
  /* Promises that every element of a boolean is true. */ \
  OP(assume,  NoAttr,  1,  0, assume,    none, elementwise, kPinned) \
  /* Ends the launch with an error, if a boolean is true. On a GPU that ends the context too. */ \
  OP(trap,    NoAttr,  1,  0, trap,      none, none, kPinned) \
  /* Declares a print or an assertion, and gives the buffer of <kiln/report_buffer.h>. */ \
  OP(report,  ReportAttr, 0, 0, report,  given, none, kUnique) \
  \
  /* NVIDIA's own. */ \
  OP(globaltimer,           NoAttr, 0, 0, special_register, given, none, kPinned) \
  OP(smid,                  NoAttr, 0, 0, special_register, given, none, kPinned) \
  OP(gdc_wait,              NoAttr, 0, 0, no_values,        none,  none, kPinned) \
  OP(gdc_launch_dependents, NoAttr, 0, 0, no_values,        none,  none, kPinned) \
  \
  /* The rest are made by passes. */ \
  OP(convert_layout, NoAttr, 1, 0, convert_layout, given, any, kExchanges) \
  OP(shared_alloc,   AllocAttr,  0, 0, shared_alloc, given,    none, kUnique) \
  OP(shared_permute, OrderAttr,  1, 0, permute,      permuted, none, kPure) \
  OP(shared_reshape, NoAttr,     1, 0, reshape,      given,    none, kPure) \
  /* (buffer). Elements outside the buffer read as zero. */ \
  OP(shared_load,    OriginAttr, 1, 0, shared_load,  given, elementwise, kReadsShared) \
  /* (buffer, value). Elements outside the buffer are dropped. */ \
  OP(shared_store,   OriginAttr, 2, 0, shared_store, none,  elementwise, kWritesShared) \
  /* (buffer, indices): a gather from a buffer. */ \
  OP(shared_gather,  AxisAttr,   2, 0, gather,       given, elementwise, kReadsShared) \
  /* (buffer, indices). Atomically adds 1 at each index that is inside the buffer. */ \
  OP(shared_count,   NoAttr,     2, 0, shared_count, none,  elementwise, kWritesShared) \
  \
  /* A first-in, first-out ring over its operands' slots. It is empty whenever this op runs. */ \
  OP(channel, ChannelAttr, -1, 0, channel,       given, none, kUnique) \
  /* Waits until the next slot is free, and gives its buffers to the producer. */ \
  OP(acquire, NoAttr,      1,  0, channel_slot,  given, none, kPinned) \
  /* (channel, whether a slot was acquired). The slot is ready once its copies have landed. */ \
  OP(commit,  NoAttr,      2,  0, channel_step,  none,  none, kPinned) \
  /* Waits until the next slot is ready, and gives its buffers to the consumer. */ \
  OP(wait,    WaitAttr,    1,  0, channel_slot,  given, none, kPinned) \
  /* Frees the oldest slot that the consumer holds. */ \
  OP(release, NoAttr,      1,  0, channel_step,  none,  none, kPinned) \
  /* (channel, count). The consumer passes over so many slots, which another team takes. */ \
  OP(skip,    NoAttr,      2,  0, channel_step,  none,  none, kPinned) \
  /* (pointer, mask, acquired buffer). Masked elements become zero. */ \
  OP(copy_in,         AccessAttr, 3,  0, copy_in,     none, elementwise, kCopiesIn) \
  /* (base, extents, strides, offsets, buffer) */ \
  OP(tensor_copy_in,  TensorAttr, -1, 0, tensor_copy, none, elementwise, kEngineCopiesIn) \
  OP(tensor_copy_out, TensorAttr, -1, 0, tensor_copy, none, elementwise, kEngineCopiesOut) \
  /* Waits until every tensor_copy_out is done with one of the two spaces. */ \
  OP(copy_out_wait,   SpaceAttr,  0,  0, no_values,   none, none, kPinned) \
  /* Orders this thread's ordinary accesses before later ones by the asynchronous units. */ \
  OP(proxy_fence,     SpaceAttr,  0,  0, no_values,   none, none, kPinned) \
  \
  /* A dot from two buffers, with scalar multiplies and adds. */ \
  OP(fma_dot,   NoAttr,   3, 0, dot, last, elementwise, kReadsOperands) \
  /* A dot from registers, on the matrix unit. */ \
  OP(mma,       MmaAttr,  3, 0, dot, last, matrix, kPure) \
  /* The same for a dot_scaled. */ \
  OP(mma_scaled, MmaAttr, 5, 0, dot_scaled, given, matrix, kPure) \
  /* (a, b, accumulator, whether to add it). Only a like op may use the result before mma_wait. */ \
  OP(mma_async, MmaAttr,  4, 0, dot, given, matrix, kMatrixUnitReads) \
  OP(mma_wait,  WaitAttr, 1, 0, mma_wait, first, elementwise, kPinned) \
  /* (base, extents, strides, offsets, value, buffer). Each warp stores its own boxes. */ \
  OP(warp_copy_out, TensorAttr, -1, 0, warp_copy_out, none, elementwise, kWarpsCopyOut) \
  /* A tile whose elements are never used. */ \
  OP(undefined, NoAttr,   0, 0, undefined, given, elementwise, kPure) \
  /* Groups of warps take turns with the matrix unit. */ \
  OP(turn,      TurnAttr, 0, 0, no_values, none,  none, kPinned) \
  /* Which of a partition's teams this is, and a barrier for all of them. */ \
  OP(team,      NoAttr,   0, 0, block_rank, int32, none, kPure) \
  OP(hand_over, NoAttr,   0, 0, no_values,  none,  none, kPinned) \
  \
  /* A buffer in tensor memory, whose offset counts columns. It belongs to a channel. */ \
  OP(tmem_alloc, AllocAttr, 0, 0, tmem_access, given, none,        kUnique) \
  OP(tmem_load,  NoAttr,    1, 0, tmem_access, given, elementwise, kReadsShared) \
  /* (buffer, value) */ \
  OP(tmem_store, NoAttr,    2, 0, tmem_access, none,  elementwise, kWritesShared) \
  /* (a, b, accumulator, whether to add it), all buffers. The channel's commit signals its end. */ \
  /* A scaled one also has a's and b's scales, and room in tensor memory for copies of them. */ \
  OP(tmem_mma,   NoAttr,   -1, 0, tmem_mma,    none,  none,        kMatrixUnitWrites) \
  /* Gives up the block's tensor memory, once all warps are done with it. */ \
  OP(tmem_free,  NoAttr,    0, 0, no_values,   none,  none,        kPinned) \
  \
  /* This block's number within its cluster. */ \
  OP(block_rank,      NoAttr,      0,  0, block_rank,    int32, none, kPure) \
  OP(cluster_barrier, NoAttr,      0,  0, no_values,     none,  none, kPinned) \
  /* Combines the blocks' values of each element, in their order, as `reduce` does along an axis. */ \
  OP(reduce_blocks,   NoAttr,      -1, 1, reduce_blocks, given, elementwise, kExchanges) \
  \
  /* In a persistent kernel: how many programs this block runs, and a coordinate of the n-th. */ \
  OP(program_count, NoAttr,   0, 0, block_rank, int32, none, kPure) \
  OP(nth_program,   AxisAttr, 1, 0, nth_program, int32, none, kPure) \
  \
  /* Runs each region on warps of its own. It is the last op of a kernel. */ \
  OP(partitions, PartitionAttr, 0, -1, partitions, none, none, kPure) \
  \
  /* The explicit level. Its authors also write those of the above that explicit.h names. */ \
  OP(pin_layout,     LayoutAttr,    1,  0, pin_layout,     first, elementwise, kPure) \
  /* Each thread, or only one, runs the region by itself. Its scalars and results are its own. */ \
  OP(per_thread,     ThreadsAttr,   0,  1, per_thread,     given, none, kPinned) \
  OP(thread_index,   NoAttr,        0,  0, thread_index,   int32, none, kPure) \
  /* Between a tile and each thread's live elements. They stand before and after per_thread. */ \
  OP(to_fragment,    LayoutAttr,    1,  0, to_fragment,    given, elementwise, kPure) \
  OP(from_fragment,  LayoutAttr,    -1, 0, from_fragment,  given, elementwise, kPure) \
  /* A row of the target's table. */ \
  OP(intrinsic,      IntrinsicAttr, -1, 0, intrinsic,      given, none, kPinned) \
  /* (buffer, how many elements into it the view starts) */ \
  OP(shared_view,    NoAttr,        2,  0, shared_view,    given, none, kPure) \
  /* (buffer, coordinates) */ \
  OP(shared_address, NoAttr,        -1, 0, shared_address, given, none, kPure) \
  /* (base, extents, strides, zeros): the generic address of a map that the launch encodes. */ \
  OP(tensor_map,     TensorMapAttr, -1, 0, tensor_map,     given, none, kPure) \
  /* They become mma_async and mma_wait once scheduling is over. */ \
  OP(dot_async,      MmaAttr,       4,  0, dot,            given, matrix, kMatrixUnitReads) \
  OP(dot_wait,       WaitAttr,      1,  0, mma_wait,       first, elementwise, kPinned) \
  /* (base, extents, strides, offsets, flags, buffer), for AMD's tensor data mover. */ \
  OP(mover_load,     PaddingAttr,   -1, 0, mover,          none,  none, kCopiesIn) \
  OP(mover_store,    PaddingAttr,   -1, 0, mover,          none,  none, kCopiesOut) \
  OP(memrealtime,    NoAttr,        0,  0, memrealtime,    given, none, kPinned)
// clang-format on
