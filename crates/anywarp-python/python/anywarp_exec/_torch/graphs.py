"""Puts operators into CUDA graphs.

A captured operator must not run yet, so its results get their shapes from its kernel for the `meta`
device. The driver then makes it a node of the graph, and calls back at each launch.
"""

import functools
import itertools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from anywarp_exec._torch import driver
from anywarp_exec._torch.arguments import map_tensors
from anywarp_exec._torch.call import Call, empty_like
from anywarp_exec._torch.driver import Use
from anywarp_exec._torch.hiding import as_kernel, never_compiled

_META = torch.device("meta")

_ids = itertools.count()
# Each belongs to its graph.
_steps: weakref.WeakValueDictionary[int, Callable[[], None]] = weakref.WeakValueDictionary()
# PyTorch captures one graph at a time.
_steps_of_capture: list[Callable[[], None]] = []
_errors: list[BaseException] = []


def adapt_graphs() -> None:
    graph_type = torch.cuda.CUDAGraph
    capture_end, replay = graph_type.capture_end, graph_type.replay

    def end_and_keep_steps(graph: torch.cuda.CUDAGraph) -> None:
        graph._anywarp_steps = _steps_of_capture.copy()
        graph._anywarp_device = torch.cuda.current_device()
        _steps_of_capture.clear()
        capture_end(graph)

    def replay_and_finish(graph: torch.cuda.CUDAGraph) -> None:
        replay(graph)
        # A step needs the GIL, which the program might later hold while it waits for the device.
        if getattr(graph, "_anywarp_steps", None):
            try:
                driver.Stream(graph._anywarp_device).borrow([])
            except torch.AcceleratorError as error:
                raise error from (_errors.pop() if _errors else None)

    graph_type.capture_end = functools.wraps(capture_end)(never_compiled(end_and_keep_steps))
    graph_type.replay = functools.wraps(replay)(never_compiled(replay_and_finish))


def capture(call: Call) -> Any:
    """Add a call to the graph that is being captured, and give its results."""
    results = _allocate_results(call)
    call.borrow(list(call.uses.values()))
    # The step refers to no CUDA tensor, since a graph does not keep its inputs alive.
    compute = call.bound_to_views()
    targets = [call.views.get(id(it)) for it in _flat(results)]
    device = call.device

    def step() -> None:
        with as_kernel(), torch.cuda.device(device):
            for target, values in zip(targets, _flat(compute()), strict=True):
                if target is not None and values is not None and values is not target:
                    target.copy_(values)

    _steps_of_capture.append(step)
    step_id = next(_ids)
    _steps[step_id] = step
    call.stream.capture(call.schema.kernel_name, call.uses_with_bytes(), _replay, step_id)
    return results


def _allocate_results(call: Call) -> Any:
    stand_ins = {key: _stand_in(use.tensor) for key, use in call.uses.items()}
    arguments = map_tensors(lambda it: stand_ins.get(id(it), it), call.arguments)
    arguments.pop("generator", None)
    if "device" in arguments:
        arguments["device"] = _META
    results = call.schema.operator(**arguments)

    originals = {}
    for key, (tensor, _, _) in call.uses.items():
        originals[id(stand_ins[key])] = tensor
        if stand_ins[key].shape != tensor.shape:
            tensor.resize_(stand_ins[key].shape)

    def to_device(result: Tensor) -> Tensor:
        if id(result) in originals:
            return originals[id(result)]
        tensor = empty_like(result, call.device)
        call.uses[id(tensor)] = Use(tensor, is_read=False, is_written=True)
        return tensor

    return map_tensors(to_device, results)


def _flat(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def _stand_in(tensor: Tensor) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=_META)


def _run_step(step_id: int) -> bool:
    try:
        _steps[step_id]()
    except BaseException as error:
        _errors.append(error)
        return False
    return True


_replay = driver.Replay(_run_step)
