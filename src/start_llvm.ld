/* Keeps LLVM's static constructors from running when the library is loaded: see start_llvm.h. */
SECTIONS {
  .llvm_constructors : {
    HIDDEN(kiln_llvm_constructors = .);
    KEEP(*libLLVM*.a:*(EXCLUDE_FILE(*libLLVMSupport.a:*) .init_array))
    KEEP(*liblld*.a:*(.init_array))
    HIDDEN(kiln_llvm_constructors_end = .);
  }
} INSERT BEFORE .init_array;
