"""The simulated device's tensors, and CUDA's rules for each operator."""

import math

import torch
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.device.simulator.graphs import STATE, wait
from tests.device.simulator.ledger import note_launch
from tests.device.simulator.operators import STAND_INS

aten = torch.ops.aten
DEVICE, HOST = torch.device("cuda", 0), torch.device("cpu")


def _named(names):
    return {getattr(aten, name) for name in names.split()}


# The host needs their value, or the size of their result.
_WAITING = _named(
    "_local_scalar_dense is_nonzero equal allclose nonzero masked_select bincount _unique _unique2 "
    "unique_dim unique_consecutive"
)
_INDEXING = _named("index index_put index_put_ _index_put_impl_")
_WITHOUT_KERNEL = _named(
    "empty empty_like empty_strided new_empty new_empty_strided _unsafe_view unsafe_split "
    "_local_scalar_dense record_stream"
)
# Of a multi-tensor operator on three lists, by MultiTensorApply.cuh. With fewer lists, more fit.
_TENSORS_A_LAUNCH = 48
_TAKING_BOTH = _named("_pack_padded_sequence new_zeros new_empty _has_compatible_shallow_copy_type")


class DeviceTensor(torch.Tensor):
    """`numbers` is the host tensor that stands behind it."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, numbers):
        layout = {"strides": numbers.stride(), "storage_offset": numbers.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, numbers.shape, **layout, dtype=numbers.dtype, device=DEVICE
        )
        tensor.numbers = numbers
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _execute(operator, args, kwargs or {})

    # torch refuses these for a subclass.
    def __repr__(self):
        return f"{self.numbers} on {DEVICE}"

    def __format__(self, spec):
        return format(self.detach().cpu(), spec)

    def tolist(self):
        return self.cpu().tolist()

    def data_ptr(self):
        return self.numbers.data_ptr()

    def __deepcopy__(self, memo):
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        vars(copy).update(vars(self), numbers=copy.numbers)
        return copy


class Dispatcher(TorchDispatchMode):
    """Catches the operators that get no tensor, such as `zeros(3, device="cuda")`."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # Nothing is compiled here, and the guard against it costs at every call.

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return _execute(operator, args, kwargs or {})


def _execute(operator, args, kwargs):
    if kwargs.get("pin_memory"):
        kwargs = kwargs | {"pin_memory": False}
    resident, visiting = [], []

    def unwrap(tensor):
        (resident if type(tensor) is DeviceTensor else visiting).append(tensor)
        return getattr(tensor, "numbers", tensor)

    host_args = _map(unwrap, args)
    host_kwargs = {name: _map(unwrap, value) for name, value in kwargs.items()}
    stays = kwargs["device"].type == "cuda" if kwargs.get("device") else bool(resident)
    if not resident and not stays:
        return operator(*args, **kwargs)
    if kwargs.get("device"):
        host_kwargs["device"] = HOST
    packet = operator.overloadpacket
    if packet is aten.copy_:
        stays = type(args[0]) is DeviceTensor
    _apply_rules(operator, args, kwargs, stays, bool(resident), visiting)
    function = STAND_INS.get(packet, operator)
    with torch._C._DisableAutocast():
        if STATE.graph is None:
            result = function(*host_args, **host_kwargs)
        else:
            numbers = [each.numbers for each in resident]
            kinds = operator._schema.is_mutable, _launches(operator)
            result = STATE.graph.run(function, host_args, host_kwargs, numbers, *kinds)
    if packet is aten._pack_padded_sequence:  # Its batch sizes are on the host.
        return DeviceTensor(result[0]), result[1]
    written = {id(each.numbers): each for each in resident} if operator._schema.is_mutable else {}

    def wrap(numbers):
        if id(numbers) in written:
            return _with_current_layout(written[id(numbers)])
        return DeviceTensor(numbers) if stays else numbers

    return _map(wrap, result)


def _apply_rules(operator, args, kwargs, stays, has_resident, visiting):
    """Raise what CUDA would raise, and note the launch and any wait."""
    packet = operator.overloadpacket
    arrays = [tensor for tensor in visiting if tensor.dim()]  # A host scalar may go anywhere.
    if packet is aten.sort and args[0].dtype == torch.bool:
        raise RuntimeError("CUDA sorts no booleans before torch 2.6")
    if packet in (aten._to_copy, aten.copy_):
        source = args[1] if packet is aten.copy_ else args[0]
        crosses = (type(source) is DeviceTensor) != stays
        if crosses and not (kwargs.get("non_blocking") or any(args[2:])):
            wait("a copy to the device" if stays else "a copy to the host")
        if crosses and STATE.graph is not None:
            raise RuntimeError("cannot copy between CPU and CUDA tensors during CUDA graph capture")
    elif packet in _INDEXING and type(args[0]) is DeviceTensor:
        indices = [index for index in args[1] if index is not None]
        if any(tensor is value for tensor in arrays for value in args[2:3]):
            raise _mixed_devices(operator)
        if any(type(index) is not DeviceTensor for index in indices):
            wait("an index on the host")
        if any(index.dtype == torch.bool for index in indices):
            wait("a boolean index")
    elif has_resident and packet not in _TAKING_BOTH:
        target = kwargs.get("out", args[0]) if operator._schema.is_mutable else None
        if arrays or any(tensor is target for tensor in visiting):
            raise _mixed_devices(operator)
    sized_by_values = operator is aten.repeat_interleave.Tensor and not kwargs.get("output_size")
    if packet in _WAITING or sized_by_values:
        wait(packet.__name__)
    if STATE.generator_is_stuck and torch.Tag.nondeterministic_seeded in operator.tags:
        raise RuntimeError("offset increment outside graph capture encountered unexpectedly")
    if _launches(operator):
        many = packet.__name__.startswith("_foreach")
        for _ in range(math.ceil(len(args[0]) / _TENSORS_A_LAUNCH) if many else 1):
            note_launch(packet.__name__)


def _launches(operator):
    is_view = operator.is_view or torch.Tag.inplace_view in operator.tags
    return not (is_view or operator.overloadpacket in _WITHOUT_KERNEL)


def _mixed_devices(operator):
    return RuntimeError(f"{operator} got tensors on two devices, {DEVICE} and {HOST}")


def _with_current_layout(tensor):
    """`unsqueeze_`, `resize_` and `out=` may have changed the shape of its numbers."""
    numbers = tensor.numbers
    if tensor.shape != numbers.shape or tensor.stride() != numbers.stride():
        storage = DeviceTensor(numbers).untyped_storage()
        with no_dispatch(), torch._C._PreserveDispatchKeyGuard():
            torch._C._set_meta_in_tls_dispatch_include(True)
            aten.set_(tensor, storage, numbers.storage_offset(), numbers.shape, numbers.stride())
    return tensor


def _map(function, value):
    """Over the tensors in nested lists and tuples. torch's own `tree_map` would double the time."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if type(value) in (list, tuple):
        return type(value)([_map(function, each) for each in value])
    return value
