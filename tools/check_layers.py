"""Fails if a C++ file includes a header from a layer that it may not depend on."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A file may include its own layer and those before it in its list.
_CORE_LAYERS = [
    *("core/include", "core/base", "core/ir", "core/simd", "core/rows", "core/cpu", "core/cuda"),
    *("core/columns", "core/extract", "core/stages", "core"),
]
_SERVICE_LAYERS = [
    *("core/include", "core/base", "service/include", "service/common", "service/shared_memory"),
    *("service/codec/wire", "service/codec/tensor", "service/codec/table", "service/codec"),
    *("service/transport", "service/client", "service/server/admission"),
    *("service/server/processor", "service/server/rpc", "service/cli"),
]
# The native module must not link gRPC, so it may include only the layers that do not use it.
_BINDING_LAYERS = [
    *_SERVICE_LAYERS[: _SERVICE_LAYERS.index("service/transport")],
    *("service/server/admission", "service/server/processor", "python/bindings"),
]
_COMPONENTS = {"core": _CORE_LAYERS, "service": _SERVICE_LAYERS, "python/bindings": _BINDING_LAYERS}
_INCLUDE = re.compile(
    r'^\s*#\s*include\s*["<]((?:core|service|sparseprep|python|tests|bench)/[^">]+)'
)


def find_violations(root: Path) -> Iterator[str]:
    """Yields a message for each include that breaks the layer order."""
    for component, layers in _COMPONENTS.items():
        for path in sorted((root / component).rglob("*")):
            if path.suffix in (".h", ".cc", ".cu"):
                yield from _check_file(root, path.relative_to(root), layers)


def _check_file(root: Path, path: Path, layers: list[str]) -> Iterator[str]:
    layer = _find_layer(path)
    if layer not in layers:
        yield f"{path}: {layer} is not a layer; add it to {Path(__file__).name}"
        return
    allowed_layers = layers[: layers.index(layer) + 1]
    for line_number, line in enumerate((root / path).read_text().splitlines(), 1):
        if (match := _INCLUDE.match(line)) and not match[1].endswith(".pb.h"):
            included_layer = _find_layer(_resolve_header(root, match[1]))
            if included_layer not in allowed_layers:
                yield f"{path}:{line_number}: {layer} may not include {match[1]}"


def _resolve_header(root: Path, name: str) -> Path:
    """Public headers are included relative to their include directory."""
    if not name.startswith("sparseprep/"):
        return Path(name)
    component = "service" if (root / "service/include" / name).exists() else "core"
    return Path(component, "include", name)


def _find_layer(path: Path) -> str:
    # These two subdirectories belong to their parent's layer.
    return path.parent.as_posix().removesuffix("/sparseprep").removesuffix("/kernels")


def main() -> int:
    violations = list(find_violations(Path.cwd()))
    for violation in violations:
        print(violation, file=sys.stderr)
    return int(bool(violations))


if __name__ == "__main__":
    sys.exit(main())
