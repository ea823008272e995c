// The `kiln` command: devices, selftest, opt, compile, report, layout and export.
#include "driver/command/command.h"

#include <kiln/export.h>
#include <kiln/version.h>

#include <cstdio>
#include <cstring>
#include <iostream>
#include <ranges>

#include <CLI/CLI.hpp>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "driver/compile.h"
#include "driver/files.h"
#include "driver/launching/read_function.h"
#include "driver/report/page.h"
#include "driver/report/text.h"
#include "ir/core/limits.h"
#include "ir/rules/verifier.h"
#include "ir/text/text.h"
#include "runtime/drivers.h"
#include "status_macros.h"

namespace kiln::detail {
namespace {

// Triton's IR does not hold the options that its kernel is launched with.
struct LaunchFlags {
  std::optional<int> num_warps;
  std::optional<int> num_stages;
  std::optional<int> num_ctas;
  std::optional<int> schedule_rank;
  bool are_near = false;
};

struct Request {
  std::string input;
  LaunchFlags flags;
  std::string output = "-";
  std::string target = "sm90";
  std::string emit = "asm";
  std::optional<std::string> ir_output;
  std::vector<std::string> passes;
  bool hide_locations = false;
  bool time_passes = false;
  bool as_html = false;
  std::vector<int> layouts;
  driver::Window window;
  passes::RunOptions run{.verify_each = true};
};

struct ExportRequest {
  ExportOptions options;
  std::string folder = ".";
};

absl::Status list_devices() {
  for (const std::string& name : Device::available()) {
    // One that is full, or that another process has to itself, does not hide the rest.
    const absl::StatusOr<Device> device = Device::open(name);
    absl::PrintF("%-8s %-8s %s\n", name, device.ok() ? device->target() : "",
                 device.ok() ? device->description() : device.status().message());
  }
  if (runtime::list_gpus().empty()) absl::FPrintF(stderr, "%s\n", runtime::why_no_gpu());
  return absl::OkStatus();
}

// It stops one byte past the longest IR text, which the parser then refuses.
absl::StatusOr<std::string> read_text(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(
      path == "-" ? stdin : std::fopen(path.c_str(), "rb"), std::fclose);
  const auto bytes = std::make_unique_for_overwrite<char[]>(ir::kMaxTextBytes + 1);
  const size_t count = file ? std::fread(bytes.get(), 1, ir::kMaxTextBytes + 1, file.get()) : 0;
  if (!file || std::ferror(file.get()) != 0) {
    return absl::NotFoundError(absl::StrCat("cannot read ", path, ": ", std::strerror(errno)));
  }
  return std::string(bytes.get(), count);
}

absl::StatusOr<std::unique_ptr<ir::Function>> read_function(const std::string& path,
                                                            const LaunchFlags& flags) {
  KILN_ASSIGN_OR_RETURN(const std::string text, read_text(path));
  KILN_ASSIGN_OR_RETURN(auto function, driver::read_function(text, path));
  for (size_t position = 0; flags.are_near && position < function->facts.size(); ++position) {
    function->facts[position].is_near = function->parameters()[position]->type.is_pointer();
  }
  ir::FunctionAttr& attr = function->attr;
  if (!flags.num_warps && !flags.num_stages && !flags.num_ctas && !flags.schedule_rank)
    return function;
  if (attr.level != ir::Level::traced) {
    return ir::error_at(function->location, "only traced IR can take other options");
  }
  attr.num_warps = flags.num_warps.value_or(attr.num_warps);
  attr.num_stages = flags.num_stages.value_or(attr.num_stages);
  attr.num_ctas = flags.num_ctas.value_or(attr.num_ctas);
  attr.schedule_rank = flags.schedule_rank.value_or(attr.schedule_rank);
  KILN_RETURN_IF_ERROR(ir::verify(*function));
  return function;
}

absl::Status optimise(const Request& request) {
  KILN_ASSIGN_OR_RETURN(const ir::Target* target, targets::find_target(request.target));
  KILN_ASSIGN_OR_RETURN(const auto function, read_function(request.input, request.flags));
  for (const std::string& pass : request.passes) {
    KILN_RETURN_IF_ERROR(passes::run_pass(pass, *function, *target));
  }
  for (const ir::Remark& remark : function->remarks.all()) {
    if (!remark.objection) continue;
    std::cerr << remark.location.text() << ": remark: " << remark.text() << "\n";
  }
  return driver::write_file(request.output,
                            ir::print(*function, {.locations = !request.hide_locations}));
}

absl::StatusOr<std::string> emitted_text(const driver::Compilation& compilation,
                                         const std::string& emit) {
  if (emit == "ir") return ir::print(*compilation.lowered);
  if (emit == "asm") return compilation.assembly;
  if (emit == "binary") {
    KILN_ASSIGN_OR_RETURN(const targets::Binary binary,
                          driver::assemble_for(compilation.target->name, compilation));
    return binary.bytes;
  }
  const auto llvm = std::ranges::find(compilation.stages, "llvm", &CompiledKernel::Stage::name);
  return std::next(llvm)->text;
}

absl::StatusOr<driver::Compilation> compile_input(const Request& request, bool keeps_stages) {
  KILN_ASSIGN_OR_RETURN(const ir::Target* target, targets::find_target(request.target));
  KILN_ASSIGN_OR_RETURN(auto function, read_function(request.input, request.flags));
  // Its own location would name the file that it was compiled from.
  if (function->attr.level != ir::Level::traced)
    function->location = ir::Location::at(request.input, 1);
  return driver::compile(
      std::move(function), *target,
      {.keep_lowered = true, .keep_stages = keeps_stages, .passes = request.run});
}

absl::Status compile(const Request& request) {
  const bool keeps_stages = request.time_passes || request.emit == "llvm";
  KILN_ASSIGN_OR_RETURN(const driver::Compilation compilation,
                        compile_input(request, keeps_stages));
  for (const std::string& remark : compilation.remarks) std::cerr << "remark: " << remark << "\n";
  if (request.time_passes) std::cerr << driver::to_text(driver::tabulate_passes(compilation));
  if (request.ir_output) {
    KILN_RETURN_IF_ERROR(driver::write_file(*request.ir_output, ir::print(*compilation.lowered)));
  }
  KILN_ASSIGN_OR_RETURN(const std::string text, emitted_text(compilation, request.emit));
  return driver::write_file(request.output, text);
}

absl::Status write_report(const Request& request) {
  KILN_ASSIGN_OR_RETURN(const driver::Compilation compilation,
                        compile_input(request, /*keeps_stages=*/true));
  const driver::Summary summary = driver::summarize(compilation);
  const bool as_html = request.as_html || request.output.ends_with(".html");
  return driver::write_file(
      request.output, as_html ? driver::make_page(compilation, summary) : driver::to_text(summary));
}

absl::Status draw_layouts(const Request& request) {
  KILN_ASSIGN_OR_RETURN(const ir::Target* target, targets::find_target(request.target));
  KILN_ASSIGN_OR_RETURN(const auto function, read_function(request.input, request.flags));
  if (function->attr.level == ir::Level::traced) {
    KILN_RETURN_IF_ERROR(passes::run_pipeline(*function, *target));
  }
  const std::vector<const ir::Value*> values = ir::first_with_each_layout(*function);
  std::vector<int> numbers = request.layouts;
  if (numbers.empty()) {
    std::ranges::copy(std::views::iota(0, int(values.size())), std::back_inserter(numbers));
  }
  std::vector<std::string> pictures;
  for (int number : numbers) {
    if (number < 0 || number >= std::ssize(values)) {
      return absl::InvalidArgumentError(absl::StrCat("there is no layout #", number, ": ",
                                                     request.input, " has ", values.size()));
    }
    pictures.push_back(driver::draw_layout(*values[number], number, target->banks, request.window));
  }
  return driver::write_file(
      request.output, pictures.empty() ? "There are no layouts.\n" : absl::StrJoin(pictures, "\n"));
}

void add_export_options(CLI::App& command, ExportRequest& request) {
  command.add_option("--name", request.options.name, "Of the two files, and the functions' prefix")
      ->required();
  command.add_option("--target", request.options.targets, "Such as sm80,sm90,gfx942")
      ->required()
      ->delimiter(',')
      ->allow_extra_args(false);
  command.add_option("--folder", request.folder, "Where to write NAME.o and NAME.h")
      ->capture_default_str();
}

absl::Status write_export(const Export& kernels, const ExportRequest& request) {
  KILN_ASSIGN_OR_RETURN(const ExportedFiles files, kernels.build(request.options));
  const std::string stem = absl::StrCat(request.folder, "/", request.options.name);
  KILN_RETURN_IF_ERROR(driver::write_file(stem + ".o", files.object));
  return driver::write_file(stem + ".h", files.header);
}

absl::Status export_files(const std::vector<std::string>& paths, const LaunchFlags& flags,
                          const ExportRequest& request) {
  Export kernels;
  for (const std::string& path : paths) {
    KILN_ASSIGN_OR_RETURN(const auto function, read_function(path, flags));
    kernels.add_ir(ir::print(*function), path);
  }
  return write_export(kernels, request);
}

int exit_status(const absl::Status& status) {
  if (!status.ok()) std::cerr << "kiln: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}

}  // namespace

int run_command(int argc, char** argv, SelfTest* self_test) {
  CLI::App app("Kiln, a GPU tile compiler", "kiln");
  app.set_version_flag("--version", KILN_VERSION);
  app.require_subcommand(0, 1);
  Request request;
  CLI::App* devices = app.add_subcommand("devices", "List the devices of this machine");
  CLI::App* selftest = app.add_subcommand("selftest", "Check and time Kiln on this machine's GPU");
  std::string report_path = "kiln-selftest.txt";
  selftest->add_option("-o,--output", report_path, "The file for the report")
      ->capture_default_str();
  CLI::App* opt = app.add_subcommand("opt", "Run passes on IR text and print the result");
  CLI::App* build = app.add_subcommand("compile", "Compile traced IR text for a target");
  CLI::App* report = app.add_subcommand("report", "Show what the compiler makes of traced IR text");
  CLI::App* layout = app.add_subcommand("layout", "Draw the layouts of IR text");
  for (CLI::App* command : {opt, build, report, layout}) {
    command->add_option("file", request.input, "Kiln's or Triton's IR, or - for standard input")
        ->required();
    command->add_option("--target", request.target, "Such as sm90 or gfx942")
        ->capture_default_str();
    command->add_option("-o,--output", request.output, "Where to write")->capture_default_str();
  }
  opt->add_option("--pass", request.passes, "Passes to run, in order")
      ->delimiter(',')
      ->allow_extra_args(false);
  opt->add_flag("--no-locations", request.hide_locations, "Leave out source lines");
  build->add_option("--emit", request.emit, "What to write")
      ->check(CLI::IsMember({"ir", "llvm", "asm", "binary"}))
      ->capture_default_str();
  for (CLI::App* command : {build, report}) {
    command->add_option("--skip", request.run.skip, "Optional passes to leave out")
        ->delimiter(',')
        ->allow_extra_args(false);
    command->add_flag("--near", request.flags.are_near,
                      "Give each pointer the fact `near`, as a launch on AMD would");
    command->add_option("--bisect", request.run.optional_limit,
                        "Run only the first N optional passes");
  }
  build->add_option("--ir", request.ir_output, "Where to write the last tile IR as well");
  build->add_flag("--time", request.time_passes, "Print how long each pass took");
  report->add_flag("--html", request.as_html, "Write the page, as an output named *.html does");
  layout->add_option("numbers", request.layouts, "Such as 2 for #2; by default all");
  for (const auto& [name, count] :
       {std::pair("--rows", &request.window.rows), {"--columns", &request.window.columns}}) {
    layout->add_option(name, *count, "How many to draw")
        ->check(CLI::Range(1, int{ir::kMaxTileElements}))
        ->capture_default_str();
  }
  CLI::App* pack = app.add_subcommand("export", "Compile traced IR text to an object and a header");
  std::vector<std::string> variants;
  ExportRequest export_request;
  pack->add_option("files", variants, "Kiln's or Triton's IR, a file for each variant")->required();
  add_export_options(*pack, export_request);
  for (CLI::App* command : {opt, build, report, layout, pack}) {
    for (const auto& [name, value] : {std::pair("--num-warps", &request.flags.num_warps),
                                      {"--num-stages", &request.flags.num_stages},
                                      {"--num-ctas", &request.flags.num_ctas},
                                      {"--schedule-rank", &request.flags.schedule_rank}}) {
      command->add_option(name, *value, "In place of the text's own, or the default");
    }
  }
  CLI11_PARSE(app, argc, argv);
  // Only now, so that a mistyped one is named.
  if (app.get_subcommands().empty()) return app.exit(CLI::RequiredError::Subcommand(1));

  absl::Status status;
  if (*devices) status = list_devices();
  if (*selftest) status = self_test(report_path);
  if (*opt) status = optimise(request);
  if (*build) status = compile(request);
  if (*report) status = write_report(request);
  if (*layout) status = draw_layouts(request);
  if (*pack) status = export_files(variants, request.flags, export_request);
  return exit_status(status);
}

}  // namespace kiln::detail

int kiln::Export::run_main(int argc, char** argv) const {
  CLI::App app("Exports this program's Kiln kernels");
  detail::ExportRequest request;
  detail::add_export_options(app, request);
  CLI11_PARSE(app, argc, argv);
  return detail::exit_status(detail::write_export(*this, request));
}
