"""Copies a torch tensor without the rest of its storage."""

import sys
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray


def copy_tensor(tensor: Any, copy_contents: Callable[[NDArray[Any], NDArray[Any]], None]) -> Any:
    """`copy_contents(target, source)` fills a plain CPU tensor, and may defer the copy.

    That copy uses NumPy, because torch would start a thread pool for each task thread. Any
    other tensor is cloned on this thread's current stream, and stays in its autograd graph.
    """
    torch = sys.modules["torch"]
    # False in a forked child of a process that used CUDA, where any CUDA call is invalid.
    can_use_cuda = torch.cuda.is_initialized()
    if tensor.is_cuda and not can_use_cuda:
        raise RuntimeError("a forked process cannot use CUDA")
    with torch.inference_mode(False), torch.enable_grad():
        if not _is_plain_cpu_tensor(torch, tensor):
            copied = tensor.clone()
            if tensor.requires_grad and tensor.is_leaf:
                copied.retain_grad()
            return copied
        # A DataLoader worker's output is pickled, so pinning it would gain nothing.
        may_pin = can_use_cuda and torch.utils.data.get_worker_info() is None
        copied = torch.empty_like(tensor, pin_memory=may_pin and tensor.is_pinned())
        integer_dtype = getattr(torch, f"int{8 * tensor.element_size()}")  # NumPy has no bfloat16.
        copy_contents(copied.view(integer_dtype).numpy(), tensor.view(integer_dtype).numpy())
        return copied


def _is_plain_cpu_tensor(torch: Any, tensor: Any) -> bool:
    return (
        type(tensor) is torch.Tensor
        and tensor.is_cpu
        and tensor.layout == torch.strided
        and not (tensor.requires_grad or tensor.is_quantized or tensor.is_nested)
        and not (tensor.is_complex() or tensor.is_neg())
    )
