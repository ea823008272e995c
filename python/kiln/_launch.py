"""Launchers: a native one, and those around it for arguments and devices that need more."""

import gc
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from triton.runtime import OutOfResources

from kiln import _native, _pointers
from kiln._devices import is_host
from kiln._source import Source

Launcher = Callable[..., None]

# A launcher's first arguments are the grid, the stream, and Triton's metadata and hooks.
LEADING_ARGUMENTS = 9


class _DoesNotFit(OutOfResources, _native.Error):
    """Tuners pass over a configuration that raises OutOfResources."""

    def __init__(self, message: str) -> None:
        _native.Error.__init__(self, message)

    def __str__(self) -> str:
        return str(self.args[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args


def make_launcher(source: Source, triton_source: Any, device: _native.Device) -> Launcher:
    types = list(_types_without_constants(triton_source))
    if any(isinstance(kind, tuple) or kind.startswith("tensordesc") for kind in types):
        return _NestedLauncher(source, types, device)
    positions = [position for position, kind in enumerate(types) if kind != "constexpr"]
    return _flat_launcher(source, source.read(), positions, len(types), device)


def _types_without_constants(triton_source: Any) -> Iterator[Any]:
    """The signature, with `constexpr` for all that was compiled in, whatever type it was given."""
    constants = getattr(triton_source, "constants", {})

    def mark(kind: Any, path: tuple[int, ...]) -> Any:
        if path in constants:
            return "constexpr"
        if isinstance(kind, tuple):
            return tuple(mark(part, (*path, index)) for index, part in enumerate(kind))
        return kind

    for key, kind in triton_source.signature.items():
        yield mark(kind, (triton_source.fn.arg_names.index(key) if isinstance(key, str) else key,))


def _flat_launcher(
    source: Source,
    kernel: _native.Kernel,
    positions: Sequence[int],
    arity: int,
    device: _native.Device,
) -> Launcher:
    if not is_host(device.name):
        on_gpu = _native.Pointers(_pointers.tensor_type(), _pointers.gpu_address, _pointers.storage)
        return _native.Launcher(kernel, device, positions, arity, on_gpu)
    on_host = _native.Pointers(None, _pointers.host_address, _pointers.storage)
    launcher = _native.Launcher(kernel, device, positions, arity, on_host)
    return _HostLauncher(launcher, device, reaches_any_tensor="tt.int_to_ptr" in source.ttir)


class _NestedLauncher:
    """Takes tuples and descriptors apart, as Triton's front end did with the parameters."""

    def __init__(self, source: Source, types: Sequence[Any], device: _native.Device) -> None:
        self._source = source
        self._types = types
        self._device = device
        # How a descriptor pads and rounds is compiled in, but is no part of its type.
        self._launchers: dict[tuple[tuple[bool, bool], ...], Launcher] = {}

    def __call__(self, *call: Any) -> None:
        values: list[Any] = []
        descriptors: list[tuple[bool, bool]] = []
        _flatten(self._types, call[LEADING_ARGUMENTS:], values, descriptors)
        key = tuple(descriptors)
        launcher = self._launchers.get(key)
        if launcher is None:
            count = len(values)
            kernel = self._source.read(descriptors)
            launcher = _flat_launcher(self._source, kernel, range(count), count, self._device)
            self._launchers[key] = launcher
        launcher(*call[:LEADING_ARGUMENTS], *values)


def _flatten(
    types: Sequence[Any],
    arguments: Sequence[Any],
    values: list[Any],
    descriptors: list[tuple[bool, bool]],
) -> None:
    if len(arguments) != len(types):
        raise TypeError(f"the kernel takes {len(types)} arguments, not {len(arguments)}")
    for kind, argument in zip(types, arguments, strict=True):
        if kind == "constexpr":
            continue
        if isinstance(kind, tuple):
            _flatten(kind, argument, values, descriptors)
        elif kind.startswith("tensordesc"):
            values += (argument.base, *argument.shape, *argument.strides)
            rounds = getattr(argument, "round_f32_to_tf32", False)
            descriptors.append((argument.padding == "nan", rounds))
        else:
            values.append(argument)


class _HostLauncher:
    """Lends the device the storage of a launch's tensors: any other access is out of bounds."""

    def __init__(
        self, launcher: Launcher, device: _native.Device, reaches_any_tensor: bool
    ) -> None:
        self._launcher = launcher
        self._device = device
        # A kernel that makes pointers of integers, such as those of a table, may use any tensor.
        self._reaches_any_tensor = reaches_any_tensor

    def __call__(self, *call: Any) -> None:
        given = [it for argument in call for it in _pointers.tensors_held_by(argument)]
        candidates = gc.get_objects() if self._reaches_any_tensor else given
        storages = set(map(_pointers.storage, filter(_pointers.has_host_memory, candidates)))
        loans = [self._device.borrow(address, size) for address, size in storages if size]
        try:
            self._launcher(*call)
        except _native.ResourceError as error:
            raise _DoesNotFit(str(error)) from None
        finally:
            # A traceback would keep them.
            loans.clear()
