"""Has PyTorch build its CUDA extensions with PTX and source lines, with any kind of toolkit."""

import functools
from pathlib import Path
from typing import Any


def patch(cpp_extension: Any) -> None:
    architecture_flags = cpp_extension._get_cuda_arch_flags
    linker_flags = cpp_extension._prepare_ldflags
    describe_extension = cpp_extension.CUDAExtension

    @functools.wraps(architecture_flags)
    def with_ptx_and_lines(*arguments: Any, **options: Any) -> list[str]:
        flags = architecture_flags(*arguments, **options)
        ptx = [flag.replace("code=sm_", "code=compute_") for flag in flags]
        return [*sorted({*flags, *ptx}), "-lineinfo"]

    @functools.wraps(linker_flags)
    def with_runtime(*arguments: Any, **options: Any) -> list[str]:
        flags = linker_flags(*arguments, **options)
        return [f"-l{_runtime(cpp_extension)}" if it == "-lcudart" else it for it in flags]

    @functools.wraps(describe_extension)
    def extension_with_runtime(*arguments: Any, **options: Any) -> Any:
        extension = describe_extension(*arguments, **options)
        libraries = extension.libraries
        extension.libraries = [
            _runtime(cpp_extension) if it == "cudart" else it for it in libraries
        ]
        return extension

    cpp_extension._get_cuda_arch_flags = with_ptx_and_lines
    cpp_extension._prepare_ldflags = with_runtime
    cpp_extension.CUDAExtension = extension_with_runtime


def _runtime(cpp_extension: Any) -> str:
    """The runtime's name for the linker. A toolkit from PyPI lacks the link `libcudart.so`."""
    versioned = next(Path(cpp_extension.CUDA_HOME).glob("lib/libcudart.so.[0-9][0-9]"), None)
    return f":{versioned.name}" if versioned else "cudart"
