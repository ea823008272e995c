// The module kiln._native: the part of Kiln's public API that the package uses. _native.pyi has
// its types.
#include <kiln/cache.h>
#include <kiln/dynamic_kernel.h>
#include <kiln/export.h>
#include <kiln/report.h>
#include <kiln/version.h>

#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "driver/command/command.h"
#include "errors.h"
#include "kernels.h"
#include "launcher.h"
#include "selftest/selftest.h"

namespace kiln::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

// For the calls that may take long, so that Python's other threads compile beside them.
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

struct Loan {
  std::shared_ptr<void> memory;
};

nb::bytes to_bytes(const std::string& text) { return nb::bytes(text.data(), text.size()); }

// Arguments that have every property that the kernel's text may promise of them.
DynamicKernel::Arguments best_arguments(const DynamicKernel& kernel) {
  constexpr uint64_t kMostDivisible = 16;
  DynamicKernel::Arguments arguments;
  for (const ParameterType& type : kernel.parameters()) {
    arguments.push_back(DynamicArgument::from_bits(type.is_pointer ? 0 : kMostDivisible));
  }
  return arguments;
}

void define_device(nb::module_& module) {
  const nb::class_<Loan> loan(module, "Loan");
  nb::class_<Device>(module, "Device")
      .def(nb::new_([](const std::string& name, uint64_t seed) {
             return value_of(Device::open(name, {.seed = seed}));
           }),
           "name"_a, "seed"_a = 0)
      .def_static("default", [] { return value_of(Device::open()); })
      .def_prop_ro("name", &Device::name)
      .def_prop_ro("target", &Device::target)
      .def_prop_ro("multiprocessors", &Device::multiprocessors)
      .def("poll", [](const Device& device) { check(device.poll()); })
      .def(
          "synchronize", [](const Device& device) { check(device.synchronize()); }, Unlocked())
      .def("borrow", [](const Device& device, uintptr_t address, size_t bytes) {
        return Loan{value_of(device.borrow(reinterpret_cast<void*>(address), bytes))};
      });
}

DynamicKernel read_kernel(const std::string& text, const std::string& file, int num_warps,
                          int num_stages, int num_ctas, bool launch_pdl, bool cooperative,
                          bool fp_fusion, const std::vector<std::pair<bool, bool>>& descriptors) {
  ReadOptions options{.kernel = KernelOptions{.num_warps = num_warps,
                                              .num_stages = num_stages,
                                              .num_ctas = num_ctas,
                                              .launch_pdl = launch_pdl},
                      .fp_fusion = fp_fusion,
                      .is_cooperative = cooperative};
  for (const auto& [pads_with_nan, rounds_to_tf32] : descriptors) {
    options.descriptors.push_back({pads_with_nan, rounds_to_tf32});
  }
  return value_of(DynamicKernel::read(text, file, options));
}

void define_kernel(nb::module_& module) {
  nb::class_<DynamicKernel>(module, "Kernel")
      .def_static("read", read_kernel, "text"_a, "file"_a, nb::kw_only(), "num_warps"_a,
                  "num_stages"_a, "num_ctas"_a, "launch_pdl"_a, "cooperative"_a, "fp_fusion"_a,
                  "descriptors"_a, Unlocked())
      .def_prop_ro("name", &DynamicKernel::name)
      .def(
          "compile",
          [](const DynamicKernel& kernel, const std::string& target) {
            return value_of(kernel.compile(target, best_arguments(kernel)));
          },
          Unlocked());

  nb::class_<Launcher::Pointers>(module, "Pointers")
      .def(nb::init<nb::object, nb::callable, nb::callable>(), "tensor_type"_a.none(),
           "address_of"_a, "storage_of"_a);
  nb::class_<Launcher>(module, "Launcher")
      .def(
          nb::init<DynamicKernel, Device, const std::vector<size_t>&, size_t, Launcher::Pointers>())
      .def("__call__", &Launcher::call);
}

void define_compiled_kernel(nb::module_& module) {
  using Binary = CompiledKernel::Binary;
  using Stage = CompiledKernel::Stage;
  nb::class_<Binary>(module, "Binary")
      .def_prop_ro("code", [](const Binary& binary) { return to_bytes(binary.bytes); })
      .def_ro("report", &Binary::report);
  struct Assembler {
    std::shared_ptr<void> process;
  };
  nb::class_<Assembler>(module, "Assembler").def(nb::new_([](const std::string& chip) {
    return Assembler{start_assembler(chip)};
  }));
  nb::class_<Stage>(module, "Stage").def_ro("name", &Stage::name).def_ro("text", &Stage::text);
  nb::class_<Report>(module, "Report").def_ro("text", &Report::text).def_ro("html", &Report::html);

  nb::class_<CompiledKernel>(module, "CompiledKernel")
      .def_prop_ro("assembly", &CompiledKernel::assembly)
      .def_prop_ro("shared_bytes", &CompiledKernel::shared_bytes)
      .def(
          "assemble", [](const CompiledKernel& kernel) { return value_of(kernel.assemble()); },
          Unlocked())
      .def(
          "add_to_cache",
          [](const CompiledKernel& kernel, const std::string& chip) {
            return value_of(add_to_cache(kernel, chip));
          },
          Unlocked())
      .def(
          "stages", [](const CompiledKernel& kernel) { return value_of(kernel.stages()); },
          Unlocked())
      .def(
          "report", [](const CompiledKernel& kernel) { return value_of(make_report(kernel)); },
          Unlocked());
}

void define_export(nb::module_& module) {
  nb::class_<ExportedFiles>(module, "ExportedFiles")
      .def_prop_ro("object", [](const ExportedFiles& files) { return to_bytes(files.object); })
      .def_ro("header", &ExportedFiles::header);
  module.def(
      "export",
      [](const std::vector<DynamicKernel>& kernels, const std::string& name,
         const std::vector<std::string>& targets) {
        Export library;
        for (const DynamicKernel& kernel : kernels) library.add_general(kernel);
        return value_of(library.build({.name = name, .targets = targets}));
      },
      Unlocked());
}

// Python's own exit handlers cannot change the status, short of skipping those that come later and
// the flushing of files. This one runs after all of that.
void fail_at_exit() {
  Py_AtExit([] {
    std::fflush(nullptr);
    std::_Exit(EXIT_FAILURE);
  });
}

int run_command(std::vector<std::string> words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size());
  for (std::string& word : words) arguments.push_back(word.data());
  return detail::run_command(static_cast<int>(words.size()), arguments.data(), selftest::run);
}

void define_module(nb::module_& module) {
  const nb::exception<Error> error(module, "Error", PyExc_RuntimeError);
  const nb::exception<ResourceError> resource_error(module, "ResourceError", error);
  error.attr("__module__") = "kiln";
  module.attr("version") = KILN_VERSION;
  module.def("compiler_identity", compiler_identity);
  module.def("fail_at_exit", fail_at_exit);
  module.def("run_command", run_command);
  define_device(module);
  define_compiled_kernel(module);
  define_kernel(module);
  define_export(module);
  define_library(module);
}

}  // namespace
}  // namespace kiln::python

NB_MODULE(_native, module) {
  // Kernels and devices are held by caches that live as long as the process.
  nanobind::set_leak_warnings(false);
  kiln::python::define_module(module);
}
