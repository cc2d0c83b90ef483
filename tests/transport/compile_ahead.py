"""Compile Triton kernels without a GPU, and print what ptxas says of each as a line of JSON.

Usage: compile_ahead.py KERNEL..., where a kernel is like "ipot/cosine/32/80": the method, the cost,
the tile and the compute capability. The cost "given" names the kernel that takes a cost matrix.
A tile like "w256" is a strip of that width.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import triton
from triton.backends.compiler import GPUTarget

from fairseq_ot.transport.kernels import gpu

VERSION = tuple(map(int, triton.__version__.split(".")[:2]))


def compile_kernel(method, cost, block, capability):
    given, in_strips = cost == "given", block.startswith("w")
    variant = gpu.Variant(method, None if given else cost, int(block.lstrip("w")), in_strips)
    kernel = getattr(gpu, f"{'long_' * in_strips}{'solve' if given else 'loss'}_kernel")
    constants = variant.constants()
    products = "*fp32" if cost == "cosine" else "*fp64"
    types = {
        **dict.fromkeys(("gram_ptr", "weights_ptr", "scales_ptr"), products),
        **dict.fromkeys(("n", "m", "iterations", "terms", "first_term"), "i32"),
        "ranks_ptr": "*i32",
        "logs_ptr": "*fp64",
        **dict.fromkeys(constants, "constexpr"),
        "mask_ptr": "*u1" if VERSION >= (3, 4) else "*i1",
    }
    signature = {
        name: types.get(name, "*fp32" if name.endswith("_ptr") else "fp32")
        for name in kernel.arg_names
        if name not in constants or VERSION >= (3, 3)
    }
    aligned = [
        index
        for index, name in enumerate(kernel.arg_names)
        if name.endswith("_ptr") or name in ("n", "m")
    ]
    return triton.compile(
        triton.compiler.ASTSource(kernel, signature, constants, multiples_of_16(aligned)),
        target=GPUTarget("cuda", capability, 32),
        options=variant.options(),
    )


def multiples_of_16(indices):
    """What Triton notes of these arguments at a real launch, in this version's words."""
    if VERSION >= (3, 3):
        return {(index,): [["tt.divisibility", 16]] for index in indices}
    if VERSION == (3, 2):
        return triton.backends.compiler.AttrsDescriptor.from_hints(dict.fromkeys(indices, 16))
    return triton.compiler.AttrsDescriptor(divisible_by_16=set(indices))


def resources(compiled):
    """A thread's registers and the bytes that it spills, and the program's shared memory."""
    reader = Path(triton.__file__).parent / "backends" / "nvidia" / "bin" / "cuobjdump"
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        report = subprocess.check_output([reader, "--dump-resource-usage", file.name], text=True)
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", report).groups())
    return {"registers": registers, "spilled": stack, "shared": compiled.metadata.shared}


if __name__ == "__main__":
    for name in sys.argv[1:]:
        method, cost, block, capability = name.split("/")
        compiled = compile_kernel(method, cost, block, int(capability))
        print(json.dumps({"kernel": name, **resources(compiled)}), flush=True)
