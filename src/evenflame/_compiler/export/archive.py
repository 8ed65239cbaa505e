"""The file that holds an exported program.

A mark, the format's version, the length of a JSON description, that description, the bytes of each tensor in turn,
and last the SHA-256 of all before it. Numbers are little-endian. Nothing in it is code, or belongs to one CPU.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import json
import os
import stat
import struct
from collections.abc import Iterator
from typing import IO, Any

from evenflame._codegen.buffers import ALIGNMENT
from evenflame._compiler.export.encoding import decode, decode_structure, encode, encode_structure, literal
from evenflame._compiler.export.program import ExportedProgram
from evenflame._compiler.export.signature import Results, Signature, Slot, Varying
from evenflame._compiler.export.templates import Template
from evenflame._compiler.ir.graph import Constant
from evenflame._core import dtypes
from evenflame._core.files import write_atomically
from evenflame._core.mapped_files import MappedFile
from evenflame._core.tensor import Tensor, make_tensor, uninitialised
from evenflame._core.types import TensorType
from evenflame._version import numerics_version

_HEADER = struct.Struct("<8sIQ")
_MARK, _VERSION = b"EFGRAPH\n", 2
_DIGEST_SIZE = 32
_LONGEST_DESCRIPTION, _DEEPEST_DESCRIPTION = 256 << 20, 200

File = str | os.PathLike[str] | IO[bytes]


def save(ep: ExportedProgram, f: File, *, extra_files: dict[str, str] | None = None) -> None:
    """Write an exported program to a path or a binary file, with any texts in `extra_files`.

    Args:
        ep: what `export` returned.
        extra_files: a dict from names to texts.

    Example:
        >>> model, x = nn.Sequential(nn.Linear(8, 16), nn.ReLU()).eval(), ef.randn(4, 8)
        >>> ef.export.save(ef.export.export(model, (x,)), "model.efgraph")
        >>> ef.equal(ef.export.load("model.efgraph")(x), model(x))
        True
    """
    if not isinstance(ep, ExportedProgram):
        raise TypeError(f"export.save: expected an ExportedProgram, but got {type(ep).__name__}.")
    if isinstance(f, str | os.PathLike):
        write_atomically(f, _pieces(ep, extra_files or {}))
    else:
        f.writelines(_pieces(ep, extra_files or {}))


def _pieces(program: ExportedProgram, extra_files: dict[str, str]) -> Iterator[Any]:
    signature = program._signature
    description = {
        "numerics_version": numerics_version,
        "arguments": {name: encode_structure(x) for name, x in signature.arguments.items()},
        "slots": [[slot.name, slot.dtype._name, slot.shape] for slot in signature.slots],
        "ranges": signature.ranges,
        "example": program._example,
        "results": encode_structure(program._results.structure),
        "number_results": program._results.numbers,
        "templates": [template._asdict() for template in program._templates],
        "constants": [[x.name, encode(x.type, literal)] for x in program._constants],
        "state": [[x.name, encode(x.type, literal)] for x in program._state],
        "extra_files": extra_files,
    }
    text, checksum = json.dumps(description, separators=(",", ":")).encode(), hashlib.sha256()
    text += b" " * (-(_HEADER.size + len(text)) % ALIGNMENT)  # So that the tensors can be used where they lie.
    if len(text) > _LONGEST_DESCRIPTION:
        raise ValueError(f"export.save: the graph and extra_files take over {_LONGEST_DESCRIPTION >> 20} MiB.")
    tensors = (x.data._storage.as_bytes()[: x.type.extent].data for x in (*program._constants, *program._state))
    pieces: list[Any] = [_HEADER.pack(_MARK, _VERSION, len(text)), text, *tensors]
    for piece in pieces:
        checksum.update(piece)
        yield piece
    yield checksum.digest()


def load(f: File, *, extra_files: dict[str, str] | None = None) -> ExportedProgram:
    """Read what `save` wrote. The texts that were saved with it are put into `extra_files`.

    Args:
        f: a path, or a binary file. No code from it runs. A path to a read-only file is mapped, so that weights are in
            memory only once. That file must not be rewritten while the program is in use.

    Example:
        >>> program = ef.export.export(ef.relu, (ef.ones(2),))
        >>> ef.export.save(program, "relu.efgraph", extra_files={"note": "first"})
        >>> texts = {"note": ""}
        >>> ef.export.load("relu.efgraph", extra_files=texts)(ef.tensor([-1.0, 1.0])), texts
        (tensor([0., 1.]), {'note': 'first'})
    """
    with open(f, "rb") if isinstance(f, str | os.PathLike) else contextlib.nullcontext(f) as file:
        where = f"export.load: {os.fspath(f) if isinstance(f, str | os.PathLike) else 'the file'}"
        length, rest = _check(file, where)
        try:
            description = json.loads(file.read(length))
            _check_depth(description)
            program = _program(description, file, rest, _mapping_of(file) if file is not f else None)
            if extra_files is not None:
                extra_files.update(description["extra_files"])
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError) as error:
            raise RuntimeError(f"{where} does not describe a valid program: {error!r}") from error
    return program


def _check(file: IO[bytes], where: str) -> tuple[int, int]:
    """Check the whole file. Return the lengths of the description, at which it is left, and of the tensors."""
    start, header = file.tell(), file.read(_HEADER.size)
    if len(header) < _HEADER.size or not header.startswith(_MARK):
        raise RuntimeError(f"{where} is not a program that evenflame.export.save wrote. PyTorch's cannot be read.")
    _, version, length = _HEADER.unpack(header)
    if not 1 <= version <= _VERSION:
        raise RuntimeError(f"{where} has format version {version}, and this release reads up to {_VERSION}.")
    if length > _LONGEST_DESCRIPTION:
        raise RuntimeError(f"{where} is damaged: it claims a graph of over {_LONGEST_DESCRIPTION >> 20} MiB.")
    left = body = file.seek(0, os.SEEK_END) - start - _HEADER.size - _DIGEST_SIZE
    if body < length:
        raise RuntimeError(f"{where} is damaged: it is cut short.")
    file.seek(start + _HEADER.size)
    checksum = hashlib.sha256(header)
    while left and (block := file.read(min(left, 1 << 20))):
        checksum.update(block)
        left -= len(block)
    if file.read() != checksum.digest():
        raise RuntimeError(f"{where} is damaged or cut short: its checksum does not match its contents.")
    file.seek(start + _HEADER.size)
    return length, body - length


def _check_depth(description: Any) -> None:
    level = [description]
    for _ in range(_DEEPEST_DESCRIPTION):
        items = (item for x in level for item in (x.values() if isinstance(x, dict) else x))
        if not (level := [item for item in items if isinstance(item, dict | list)]):
            return
    raise ValueError(f"it is nested more than {_DEEPEST_DESCRIPTION} deep")


def _mapping_of(file: IO[bytes]) -> MappedFile | None:
    """A program must outlive its file being written anew, so only a file that nobody may write is mapped."""
    status = os.fstat(file.fileno())
    if status.st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH):
        return None
    try:
        return MappedFile(file.fileno(), status.st_size)
    except OSError:  # Its file system cannot.
        return None


def _read_tensor(type: TensorType, file: Any, mapping: MappedFile | None) -> Tensor:
    start = file.tell()
    if mapping is not None and type.extent and start % type.dtype.itemsize == 0:
        return make_tensor(mapping.storage(start, file.seek(type.extent, os.SEEK_CUR)), 0, type)
    tensor = uninitialised(type)
    file.readinto(tensor._storage.as_bytes().data)
    return tensor


def _program(description: dict[str, Any], file: Any, tensor_bytes: int, mapping: MappedFile | None) -> ExportedProgram:
    listed = [(name, decode(type, int)) for name, type in (*description["constants"], *description["state"])]
    if sum(type.extent for _, type in listed) != tensor_bytes:
        raise ValueError(f"its tensors' types do not add up to the {tensor_bytes} bytes that it holds")
    tensors = [Constant(_read_tensor(type, file, mapping), name) for name, type in listed]
    slots = [
        Slot(name, dtypes.BY_NAME[dtype], tuple(x if isinstance(x, int) else Varying(*x) for x in shape))
        for name, dtype, shape in description["slots"]
    ]
    arguments = {name: decode_structure(x) for name, x in description["arguments"].items()}
    signature = Signature(
        arguments, slots, {dim: (least, most) for dim, (least, most) in description["ranges"].items()}
    )
    templates, count = [Template(**x) for x in description["templates"]], len(description["constants"])
    results = Results(decode_structure(description["results"]), tuple(description.get("number_results", ())))
    program = ExportedProgram(signature, results, templates, tensors[:count], tensors[count:], description["example"])
    program.graph  # noqa: B018  Decoding it checks it.
    return program


def to_bytes(program: ExportedProgram) -> bytes:
    return b"".join(_pieces(program, {}))


def from_bytes(data: bytes) -> ExportedProgram:
    return load(io.BytesIO(data))
