"""Triton's back end for a vendor, with Kiln in place of all that follows TTIR.

Triton fixes a compilation's stages before it runs one, stores what each gives in its cache, and
only then can Kiln say whether it takes the kernel. So the stages stay Triton's, and each either
does its own work or, once Kiln has the kernel, leaves an empty file.

The last stage is `kiln` for both compilers. Kiln's code takes other parameters than Triton's, so it
must never lie in a file that Inductor's static launcher, or any other, would take for a cubin.
"""

import dataclasses
import functools
import hashlib
import os
import re
from collections.abc import Callable, MutableMapping
from pathlib import Path
from typing import Any

from triton._C.libtriton import ir, passes
from triton.backends.compiler import BaseBackend, Language

from kiln import _host, _inductor
from kiln._devices import chip_of
from kiln._native import Assembler, Error, compiler_identity
from kiln._source import Source, use_tritons_tools

Metadata = MutableMapping[str, Any]
Stage = Callable[[Any, Metadata], Any]

BINARY_STAGE = "kiln"
ASSEMBLY_STAGES = ("ptx", "amdgcn")
REGISTER_BYTES = 4


@functools.cache
def identity() -> str:
    """Differs between any two builds of Kiln, and versions of this package."""
    digest = hashlib.sha256(compiler_identity().encode())
    for path in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(path.read_bytes())
    return f"kiln-{digest.hexdigest()}"


@functools.cache
def on_kiln(vendor: type[BaseBackend]) -> type[BaseBackend]:
    class KilnBackend(vendor):  # type: ignore[misc]
        def __init__(self, target: Any) -> None:
            super().__init__(target)
            self.binary_ext = BINARY_STAGE

        def hash(self) -> str:
            """Goes into the keys of Triton's caches on disk, and of Inductor's kernels."""
            choices = (_host.active_device(), _older_target(), _inductor.needs_tritons_code())
            return f"{identity()}-{choices}-{super().hash()}"

        def parse_options(self, given: dict[str, Any]) -> Any:
            """Without `debug`, the checks for overflow would be built only to be deleted."""
            options = super().parse_options(given)
            if options.debug:
                return options
            return dataclasses.replace(options, sanitize_overflow=False)

        def add_stages(self, stages: dict[str, Stage], options: Any, language: Language) -> None:
            own: dict[str, Stage] = {}
            super().add_stages(own, options, language)
            stages.update(_Compilation(own, chip_of(self.target)).stages())

    return KilnBackend


def _older_target() -> str | None:
    return os.environ.get("KILN_TARGET") or None


def _simplify(module: Any, metadata: Metadata) -> Any:
    """Triton's own first stage, less its lowering of block pointers and descriptors to pointers."""
    manager = ir.pass_manager(module.context)
    manager.enable_debug()
    passes.common.add_inliner(manager)
    passes.common.add_canonicalizer(manager)
    passes.ttir.add_combine(manager)
    passes.ttir.add_reorder_broadcast(manager)
    passes.common.add_cse(manager)
    passes.common.add_symbol_dce(manager)
    passes.ttir.add_loop_unroll(manager)
    manager.run(module, "make_ttir")
    return module


def _check_options(metadata: Metadata) -> None:
    """Raises if the kernel is asked for in a way that Kiln cannot honour."""
    if metadata.get("launch_cooperative_grid") and metadata["target"].backend == "hip":
        raise Error("it asks for a cooperative launch, which Kiln has only on NVIDIA's GPUs")
    if metadata.get("instrumentation_mode"):
        raise Error(f"it is instrumented for {metadata['instrumentation_mode']}")
    if not (metadata.get("ir_override") or ".ttir").endswith(".ttir"):
        raise Error("its ir_override replaces one of Triton's own stages")
    if _inductor.needs_tritons_code():
        raise Error("Inductor's C++ wrapper launches its kernels itself")


def _number(pattern: str, report: str) -> int:
    found = re.search(pattern, report)
    return int(found[1]) if found else 0


def _usage(report: str) -> dict[str, int]:
    """Registers and spills in Triton's units, from ptxas's report or from LLVM's for AMD."""
    spilled_bytes = _number(r"(\d+) bytes spill stores", report)
    return {
        "n_regs": _number(r"(?:Used|vgpr_count:) +(\d+)", report),
        "n_spills": spilled_bytes // REGISTER_BYTES + _number(r"vgpr_spill_count: +(\d+)", report),
    }


class _Compilation:
    """The stages of one kernel."""

    def __init__(self, tritons: dict[str, Stage], chip: str) -> None:
        self._tritons = tritons
        self._chip = chip
        self._device = _host.active_device()
        self._outputs: dict[str, str | bytes] | None = None  # by stage, once Kiln has the kernel
        self._assembler: Assembler | None = None
        if not self._device:
            # It starts up while Triton's front end runs.
            use_tritons_tools([chip])
            self._assembler = Assembler(chip)

    def stages(self) -> dict[str, Stage]:
        stages: dict[str, Stage] = {}
        *texts, binary = self._tritons
        for name in texts:
            stages[name] = functools.partial(self._run, name)
        stages[BINARY_STAGE] = functools.partial(self._run, binary)
        if "ttir" in stages:
            stages["ttir"] = _simplify
        return stages

    def _run(self, name: str, code: Any, metadata: Metadata) -> Any:
        if "kiln_fallback" not in metadata:
            code = self._choose_compiler(name, code, metadata)
        if self._outputs is None:
            return self._tritons[name](code, metadata)
        return self._outputs.get(name, "")

    def _choose_compiler(self, stage: str, code: Any, metadata: Metadata) -> Any:
        """Offers the kernel to Kiln before `stage`, and gives what that stage is to start from."""
        is_ttir = stage == "ttgir" and "ttir" in self._tritons
        try:
            if not is_ttir:
                raise Error("it is written in Gluon, or in one of Triton's own later stages")
            _check_options(metadata)
            self._outputs = self._compile(str(code), metadata)
        except Error as error:
            if self._device:
                raise Error(f"{self._device} cannot run this kernel: {error}") from None
            metadata["kiln_fallback"] = str(error)
            return self._tritons["ttir"](code, metadata) if is_ttir else code
        finally:
            self._assembler = None
        metadata["kiln_fallback"] = None
        return code

    def _compile(self, ttir: str, metadata: Metadata) -> dict[str, str | bytes]:
        target = self._chip if self._device else _older_target() or self._chip
        metadata.update(kiln_device=self._device, kiln_target=target)
        source = Source(ttir, metadata)
        kernel = source.read()
        metadata["name"] = kernel.name
        if self._device:
            # The first launch compiles it. Scripts divide by the first two of these.
            metadata.update(shared=1, n_regs=1, n_spills=0)
            return {}
        compiled = kernel.compile(target)
        # The launch, which may be in another process, finds it in Kiln's own cache.
        binary = compiled.add_to_cache(self._chip)
        metadata.update(shared=compiled.shared_bytes, **_usage(binary.report))
        outputs: dict[str, str | bytes] = dict.fromkeys(ASSEMBLY_STAGES, compiled.assembly)
        return outputs | {list(self._tritons)[-1]: binary.code}
