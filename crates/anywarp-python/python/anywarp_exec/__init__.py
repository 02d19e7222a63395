"""Adapts Python's GPU frameworks to the CPU device, under `anywarp exec`.

Python runs `anywarp_exec.pth` as it starts, and that calls `install` if `exec` has set the
journal's variable. From then on, importing a module that `ADAPTERS` names also calls its adapter's
`patch(module)`, before the program sees the module.

Every Python process under `exec` loads this file, so it imports nothing that Python has not loaded
already. That is also why it is no part of `anywarp`, which loads the native module.

pytest would warn that it came too late to rewrite this package, but for PYTEST_DONT_REWRITE.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.abc import Loader
    from importlib.machinery import ModuleSpec
    from types import ModuleType

# A framework's module, and the module of this package that adapts it.
ADAPTERS: dict[str, str] = {
    # One row for each framework, in alphabetical order.
    "cupy": "_cupy",
    "numba.cuda.codegen": "_numba",
    "torch": "_torch",
    "torch._inductor.compile_fx": "_torch_compile",
    "torch.utils.cpp_extension": "_torch_extension",
    "triton": "_triton",
    "warp.config": "_warp",
}


def install() -> None:
    """Adapt each framework when it is imported, or now if it has been."""
    # Python reads a virtual environment's `.pth` files twice.
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, _Finder())
    for name in ADAPTERS.keys() & sys.modules.keys():
        _adapt(name)


class _Finder:
    """Finds a framework as the other finders would, and wraps its loader."""

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name not in ADAPTERS:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                # numba-cuda's finder asks all the finders again, so this may be the second time.
                if spec.loader is not None and not isinstance(spec.loader, _AdaptingLoader):
                    spec.loader = _AdaptingLoader(spec, spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _AdaptingLoader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: "ModuleSpec", loader: "Loader") -> None:
        self._spec = spec
        self._loader = loader

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        _adapt(self._spec.name)


def _adapt(name: str) -> None:
    import importlib
    import warnings

    try:
        importlib.import_module(f"{__name__}.{ADAPTERS[name]}").patch(sys.modules[name])
    except Exception as error:
        # The program may never use this framework's GPU side, so the import must still succeed.
        warnings.warn(
            f"anywarp cannot adapt this version of {name} to the CPU device, so its GPU code may "
            f"not run: {error!r}",
            RuntimeWarning,
            stacklevel=1,
        )
