"""Copies the shared libraries that ELF files need, and gives them and their symbols private names.

Another library in the process, such as torch's libstdc++ or pyarrow's protobuf, can then neither
interpose a symbol of theirs nor bind to one. auditwheel renames files only, and never libstdc++.
"""

import io
import re
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Sequence
from os.path import relpath
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.hash import ELFHashTable

PREFIX = "sparseprep_"

_LIBGCC = "libgcc_s.so.1"
# The prefixes of each runtime's symbol versions. ELF strings cannot grow in place, so the lengths
# are equal.
_PRIVATE_VERSIONS = {
    "libstdc++.so.6": {b"\0GLIBCXX_": b"\0SPRPCXX_", b"\0CXXABI_": b"\0SPRABI_"},
    _LIBGCC: {b"\0GCC_": b"\0SPR_"},
}


def bundle_libraries(binaries: Sequence[Path], toolchain: Path, directory: Path) -> list[Path]:
    """Makes `binaries` load copies, in `directory`, of the libraries that they need in `toolchain`.

    Returns the paths of the originals.
    """
    originals = _find_libraries(binaries, toolchain)
    copies = {name: directory / _make_private_soname(name) for name in originals}
    directory.mkdir(parents=True)
    for name, copy in copies.items():
        shutil.copyfile(originals[name], copy)
        _run_command("strip", "--strip-unneeded", copy)
        _run_command("patchelf", "--set-soname", copy.name, copy)
    exports = {name: _list_symbols(copy, "--defined-only") for name, copy in copies.items()}

    for file in [*binaries, *copies.values()]:
        # An exception that passes through nanobind's backend must use one unwinder throughout: the
        # system's. The private libgcc is for files that only need its arithmetic, as Highway does.
        unwinds = any(name.startswith("_Unwind_") for name in _list_symbols(file, "-u"))
        sonames = [name for name in copies if name != _LIBGCC or not unwinds]
        _rename_versions(file, sonames)
        _rename_symbols(file, set().union(*(exports[name] for name in sonames)))
        options = [
            word for name in sonames for word in ("--replace-needed", name, copies[name].name)
        ]
        _run_command("patchelf", *options, file)
        # Unlike RUNPATH, RPATH takes precedence over LD_LIBRARY_PATH.
        rpath = f"$ORIGIN/{relpath(directory, file.parent)}"
        _run_command("patchelf", "--force-rpath", "--set-rpath", rpath, file)
        _remove_prefix(file, toolchain)
    return list(originals.values())


def _make_private_soname(soname: str) -> str:
    return f"lib{PREFIX}{soname.removeprefix('lib')}"


def _list_symbols(file: Path, nm_filter: str) -> set[str]:
    lines = _run_command("nm", "--dynamic", "--without-symbol-versions", nm_filter, file)
    # Type A marks the name of a symbol version.
    return set(re.findall(r" [^A ] (\S+)$", lines, re.MULTILINE))


def _rename_symbols(file: Path, names: set[str]) -> None:
    with tempfile.NamedTemporaryFile("w") as name_map:
        name_map.writelines(f"{name} {PREFIX}{name}\n" for name in names)
        name_map.flush()
        _run_command("patchelf", "--rename-dynamic-symbols", name_map.name, file)


def _run_command(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def _find_libraries(binaries: Sequence[Path], toolchain: Path) -> dict[str, Path]:
    """Returns the transitive dependencies that are in `toolchain`, by soname."""
    dependencies = re.findall(r"(\S+) => (.+) \(0x", _run_command("ldd", *binaries))
    paths = {name: Path(path).resolve() for name, path in dependencies}
    return {name: path for name, path in paths.items() if path.is_relative_to(toolchain)}


def _rename_versions(file: Path, sonames: Sequence[str]) -> None:
    """Renames the runtimes' symbol versions, which would claim that the system must have them."""
    contents = bytearray(file.read_bytes())
    strings = ELFFile(io.BytesIO(contents)).get_section_by_name(".dynstr")
    extent = slice(strings["sh_offset"], strings["sh_offset"] + strings["sh_size"])
    for soname in sonames:
        for public_name, private_name in _PRIVATE_VERSIONS.get(soname, {}).items():
            contents[extent] = contents[extent].replace(public_name, private_name)

    # Each Elf64_Verdef has the hash of its name at byte 8, and each Elf64_Vernaux at byte 0.
    elf = ELFFile(io.BytesIO(contents))
    for section in elf.iter_sections("SHT_GNU_verdef"):
        offset = section["sh_offset"]
        for definition, names in section.iter_versions():
            struct.pack_into("<I", contents, offset + 8, ELFHashTable.elf_hash(next(names).name))
            offset += definition["vd_next"]
    for section in elf.iter_sections("SHT_GNU_verneed"):
        offset = section["sh_offset"]
        for library, versions in section.iter_versions():
            version_offset = offset + library["vn_aux"]
            for version in versions:
                struct.pack_into(
                    "<I", contents, version_offset, ELFHashTable.elf_hash(version.name)
                )
                version_offset += version["vna_next"]
            offset += library["vn_next"]
    file.write_bytes(contents)


def _remove_prefix(file: Path, toolchain: Path) -> None:
    """Keeps OpenSSL from reading its configuration from the build's path on a user's machine."""
    prefix = bytes(toolchain)
    file.write_bytes(file.read_bytes().replace(prefix, b"/nonexistent".ljust(len(prefix), b"/")))
