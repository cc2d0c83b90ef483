"""Operators, and forms of them, that only CUDA has."""

import torch
from torch.nn import functional

aten = torch.ops.aten
_stock_attention = functional.scaled_dot_product_attention


def _widening(operator):
    return lambda x, dim, to_float: operator(x.float() if to_float else x, dim, False)


def _narrowing(operator):
    return lambda grad, result, dim, dtype: operator(grad, result, dim, result.dtype).to(dtype)


def _lstm_cell(from_input, from_hidden, cell, *biases):
    gates = from_input + from_hidden + sum(bias for bias in biases if bias is not None)
    active = gates.sigmoid()
    write, forget, candidate, read = active.chunk(4, 1)
    candidate.copy_(gates.chunk(4, 1)[2].tanh())
    cell = forget * cell + write * candidate
    return read * cell.tanh(), cell, active


def _lstm_cell_backward(to_hidden, to_cell, old_cell, cell, active, has_bias):
    to_hidden, to_cell = (cell * 0 if grad is None else grad for grad in (to_hidden, to_cell))
    write, forget, candidate, read = active.chunk(4, 1)
    to_cell = to_cell + aten.tanh_backward(to_hidden * read, cell.tanh())
    to_gates = [
        aten.sigmoid_backward(to_cell * candidate, write),
        aten.sigmoid_backward(to_cell * old_cell, forget),
        aten.tanh_backward(to_cell * write, candidate),
        aten.sigmoid_backward(to_hidden * cell.tanh(), read),
    ]
    to_gates = torch.cat(to_gates, 1)
    return to_gates, to_cell * forget, to_gates.sum(0) if has_bias else None


STAND_INS = {
    aten._softmax: _widening(aten._softmax),
    aten._log_softmax: _widening(aten._log_softmax),
    aten._softmax_backward_data: _narrowing(aten._softmax_backward_data),
    aten._log_softmax_backward_data: _narrowing(aten._log_softmax_backward_data),
    aten._thnn_fused_lstm_cell: _lstm_cell,
    aten._thnn_fused_lstm_cell_backward_impl: _lstm_cell_backward,
}


def fused_attention(query, keys, values, attn_mask=None, dropout_p=0.0, is_causal=False):
    """One launch each way, as on a GPU. A CPU build would take a dozen for a CUDA tensor."""
    if query.is_cpu or dropout_p:
        return _stock_attention(query, keys, values, attn_mask, dropout_p, is_causal)
    tensors = [query, keys, values] + ([] if attn_mask is None else [attn_mask])
    if torch.is_autocast_enabled("cuda"):
        tensors = [tensor.to(torch.get_autocast_dtype("cuda")) for tensor in tensors]
    if len({tensor.dtype for tensor in tensors}) > 1:
        raise RuntimeError("fused attention takes one type, for its mask too")
    mask = None if attn_mask is None else tensors[3]
    fused = aten._scaled_dot_product_flash_attention_for_cpu
    return fused(*tensors[:3], is_causal=is_causal, attn_mask=mask)[0]
