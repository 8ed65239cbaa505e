"""Link the simple x86-64 ELF objects that our kernels compile to, so that cached code runs without loading LLVM.

Such an object has only code and constants, which name each other by 32-bit distances. Linking it is laying its sections
end to end and filling in those distances. Any other object is left to LLVM's linker.
"""

from __future__ import annotations

import mmap
import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from evenflame._codegen.platforms import executable_copy

_HEADER = struct.Struct("<6s12xH20xQ12xH")
_SECTION = struct.Struct("<4xIQ8xQQIIQ8x")
_SYMBOL = struct.Struct("<I2xHQ8x")
_RELOCATION = struct.Struct("<QIIq")

# The names of the ELF standard, and of its supplement for x86-64.
_ELF64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_EM_X86_64 = 62
_SHT_PROGBITS, _SHT_SYMTAB, _SHT_RELA = 1, 2, 4
_SHF_WRITE, _SHF_ALLOC = 1, 2
_SHN_UNDEF = 0
_PC32, _PLT32, _GOTPCREL, _GOTPCRELX, _REX_GOTPCRELX = 2, 4, 9, 41, 42

_JUMP_THROUGH_PREVIOUS_WORD = b"\xff\x25" + struct.pack("<i", -14) + b"\xcc\xcc"  # jmp [rip - 14], and padding.


class _Section(NamedTuple):
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    """For a table of symbols, the section that holds their names."""
    info: int
    """For relocations, the section that they apply to."""
    alignment: int

    def contents(self, code: bytes) -> bytes:
        return code[self.offset : self.offset + self.size]


def link(code: bytes, exports: Sequence[str], imports: Mapping[str, int]) -> tuple[object, list[int]] | None:
    """As `llvm_backend.link`, or None if the object is not a simple one."""
    magic, machine, table, count = _HEADER.unpack_from(code)
    if (magic, machine) != (_ELF64_LITTLE_ENDIAN, _EM_X86_64):
        return None
    sections = [_Section(*_SECTION.unpack_from(code, table + at * _SECTION.size)) for at in range(count)]
    image, starts = bytearray(), dict[int, int]()
    for number, section in enumerate(sections):
        if section.flags & _SHF_ALLOC:
            if section.kind != _SHT_PROGBITS or section.flags & _SHF_WRITE or section.alignment > mmap.PAGESIZE:
                return None
            starts[number] = _append(image, section.contents(code), section.alignment)

    symbols = next(section for section in sections if section.kind == _SHT_SYMTAB)
    names = sections[symbols.link].contents(code)
    places: dict[tuple[int, int], int] = {}
    """Where in the image a relocation leads, by its kind and its symbol."""
    defined: dict[str, int] = {}
    for number, (name_start, home, offset) in enumerate(_SYMBOL.iter_unpack(symbols.contents(code))):
        name = names[name_start : names.index(0, name_start)].decode()
        if home in starts:
            defined[name] = places[_PC32, number] = places[_PLT32, number] = starts[home] + offset
        elif home == _SHN_UNDEF and name in imports:
            # An import may be too far away for 32 bits. The code reaches it through a word that holds its address.
            word = _append(image, struct.pack("<Q", imports[name]), alignment=16)
            places |= {(kind, number): word for kind in (_GOTPCREL, _GOTPCRELX, _REX_GOTPCRELX)}
            places[_PLT32, number] = _append(image, _JUMP_THROUGH_PREVIOUS_WORD)

    for section in (x for x in sections if x.kind == _SHT_RELA and x.info in starts):
        for offset, kind, symbol, addend in _RELOCATION.iter_unpack(section.contents(code)):
            if (kind, symbol) not in places:
                return None
            field = starts[section.info] + offset
            struct.pack_into("<i", image, field, places[kind, symbol] + addend - field)
    owner, address = executable_copy(image)
    return owner, [address + defined[name] for name in exports]


def _append(image: bytearray, data: bytes, alignment: int = 1) -> int:
    """Return where the data starts."""
    image += bytes(-len(image) % max(alignment, 1)) + data
    return len(image) - len(data)
