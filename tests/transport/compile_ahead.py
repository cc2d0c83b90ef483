"""Compile Triton kernels for one GPU architecture, without a GPU, and print each one's size.

Usage: compile_ahead.py CAPABILITY KERNEL..., where a kernel is like "ipot/cosine/32"; the cost
"given" names the kernel that takes a cost matrix.
"""

import sys

import triton
from triton.backends.compiler import GPUTarget

from fairseq_ot.transport.kernels import gpu


def compile_kernel(capability, method, cost, block):
    constants = {"IPOT": method == "ipot", "BLOCK": block}
    kernel = gpu.solve_kernel if cost == "given" else gpu.loss_kernel
    if cost != "given":
        constants["COST"] = cost
    products = "*fp32" if cost == "cosine" else "*fp64"
    types = {
        **dict.fromkeys(("gram_ptr", "weights_ptr", "scales_ptr"), products),
        **dict.fromkeys(("n", "m", "iterations"), "i32"),
        **dict.fromkeys(constants, "constexpr"),
        "mask_ptr": "*u1",
    }
    signature = {
        name: types.get(name, "*fp32" if name.endswith("_ptr") else "fp32")
        for name in kernel.arg_names
    }
    aligned = {
        (index,): [["tt.divisibility", 16]]
        for index, name in enumerate(kernel.arg_names)
        if name.endswith("_ptr") or name in ("n", "m")
    }
    return triton.compile(
        triton.compiler.ASTSource(kernel, signature, constants, aligned),
        target=GPUTarget("cuda", capability, 32),
        options=gpu.compiler_options(block),
    )


if __name__ == "__main__":
    for name in sys.argv[2:]:
        method, cost, block = name.split("/")
        compiled = compile_kernel(int(sys.argv[1]), method, cost, int(block))
        print(name, len(compiled.asm["cubin"]), compiled.metadata.shared)
