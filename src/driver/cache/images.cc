// Keys an image by all that shapes its code, and stores it.
#include <kiln/cache.h>

#include <absl/strings/escaping.h>

#include "driver/cache/build_id.h"
#include "driver/cache/cache.h"
#include "driver/compile.h"
#include "driver/dump.h"
#include "driver/launching/code_source.h"
#include "ir/nvshmem.h"
#include "ir/text/text.h"
#include "runtime/access.h"
#include "runtime/export/formats.h"
#include "status_macros.h"
#include "targets/nvidia/nvshmem.h"

namespace kiln::driver {
namespace {

CacheKey key_of(const ir::Function& source, const std::string& text, const ir::Target& target,
                const CompileOptions& options, const runtime::DeviceInfo& device) {
  CacheKey key = {"image",       build_id(),
                  text,          target.name,
                  device.target, absl::StrCat(options.use_copy_engine, options.keep_bitcode)};
  for (const std::string& path : targets::toolchain_files(target)) {
    if (std::string identity = file_identity(path); !identity.empty()) key.push_back(identity);
  }
  for (const ir::Op* call : ir::find_ops(source.body(), ir::OpKind::call)) {
    key.push_back(file_identity(call->attr<ir::CallAttr>().library));
  }
  if (!ir::nvshmem::find_calls(source).empty()) {
    key.push_back(file_identity(targets::nvidia::nvshmem_bitcode_path(target)));
  }
  return key;
}

void store(const DiskCache& cache, const CacheKey& key, const runtime::KernelImage& image) {
  // Without a build id, another compiler's code could not be told from this one's.
  if (!build_id().empty()) cache.write(key, runtime::encode(image));
}

}  // namespace

absl::StatusOr<runtime::KernelImage> obtain_image(const std::shared_ptr<const ir::Function>& source,
                                                  const std::string& text, bool use_copy_engine,
                                                  const runtime::DeviceInfo& device) {
  KILN_ASSIGN_OR_RETURN(const ir::Target* target, target_for(device));
  KILN_ASSIGN_OR_RETURN(const DiskCache cache, DiskCache::from_environment());
  const CompileOptions options{.use_copy_engine = use_copy_engine,
                               .keep_bitcode = device.code_kind == runtime::CodeKind::llvm_bitcode};
  const CacheKey key = key_of(*source, text, *target, options, device);
  // Whoever asks for a dump wants the compilation to happen.
  if (const auto stored = dump_folder_from_environment().empty() ? cache.read(key) : std::nullopt) {
    if (auto image = runtime::decode_image(*stored); image.ok()) return image;
  }
  const std::shared_ptr<void> assembler =
      target->name == device.target ? targets::start_assembler(*target) : nullptr;
  KILN_ASSIGN_OR_RETURN(const Compilation compilation, compile(source, *target, options));
  KILN_ASSIGN_OR_RETURN(runtime::KernelImage image, make_image(compilation, device));
  store(cache, key, image);
  return image;
}

}  // namespace kiln::driver

namespace kiln {

absl::StatusOr<CompiledKernel::Binary> add_to_cache(const CompiledKernel& kernel,
                                                    std::string_view chip) {
  const driver::Compilation& compilation = detail::Access::compilation(kernel);
  const runtime::DeviceInfo device{.target = std::string(chip)};
  KILN_ASSIGN_OR_RETURN(const driver::DiskCache cache, driver::DiskCache::from_environment());
  std::string report;
  KILN_ASSIGN_OR_RETURN(runtime::KernelImage image, make_image(compilation, device, &report));
  const ir::Function& source = *compilation.source;
  driver::store(cache, driver::key_of(source, ir::print(source), *compilation.target, {}, device),
                image);
  return CompiledKernel::Binary{std::move(image.code), std::move(report)};
}

std::shared_ptr<void> start_assembler(std::string_view chip) {
  // Compiling for it will report an unknown chip.
  const absl::StatusOr<const ir::Target*> target = targets::find_target(std::string(chip));
  return target.ok() ? targets::start_assembler(**target) : nullptr;
}

std::string compiler_identity() { return absl::BytesToHexString(driver::build_id()); }

}  // namespace kiln
