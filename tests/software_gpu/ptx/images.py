"""What a fatbin, a cubin or a text of PTX holds, and whether a card's driver would load it.

A capability is one number, as in sm_86. `cuda` is the driver's, as cuDriverGetVersion gives it.
"""

import ctypes
import re
import struct
from typing import NamedTuple

NO_BINARY_FOR_GPU, INVALID_PTX, UNSUPPORTED_PTX_VERSION = 209, 218, 222
_SYMBOLS, _FUNCTION = 2, 2  # ELF's SHT_SYMTAB and STT_FUNC
_PTX_ENTRY, _COMPRESSED, _ONE_ARCHITECTURE = 1, 0x2000, 0x100000


class Target(NamedTuple):
    capability: int
    # "a" ties the code to this capability, and "f" to its family.
    suffix: str = ""

    def runs_on(self, card):
        """As machine code."""
        if self.suffix == "a":
            return card == self.capability
        return card // 10 == self.capability // 10 and card >= self.capability

    def compiles_for(self, card):
        """As PTX."""
        return self.runs_on(card) if self.suffix else card >= self.capability


class Entry(NamedTuple):
    """`target` is what the fatbin says, which the PTX itself may contradict."""

    target: Target
    # None for machine code.
    ptx: bytes | None


def _unpack(layout, address):
    return struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))


def _decompressed(address, packed_size, plain_size):
    plain = ctypes.create_string_buffer(plain_size)
    decompress = ctypes.CDLL("liblz4.so.1").LZ4_decompress_safe
    done = decompress(ctypes.c_void_p(address), plain, packed_size, plain_size)
    assert done == plain_size, "the PTX does not decompress"
    return plain.value


def in_fatbin(address):
    """A fatbin lists machine code and PTX. The PTX is mostly one raw LZ4 block."""
    entries, at = [], address + 16
    end = at + _unpack("<8xQ", address)[0]
    while at < end:
        kind, header, size, packed, capability, flags, plain = _unpack("<H2xIQI8xI8xQ8xQ", at)
        if kind != _PTX_ENTRY:
            ptx = None
        elif flags & _COMPRESSED:
            ptx = _decompressed(at + header, packed, plain)
        else:
            ptx = ctypes.string_at(at + header, size).rstrip(b"\0")
        entries.append(Entry(Target(capability, "a" if flags & _ONE_ARCHITECTURE else ""), ptx))
        at += header + size
    return entries


def cubin_at(address):
    programs_at, sections_at, *tables = _unpack("<32xQQ6x4H", address)
    size = max(programs_at + tables[0] * tables[1], sections_at + tables[2] * tables[3])
    return ctypes.string_at(address, size)


def outline_of(cubin):
    """PTX that only declares the kernels and variables in a cubin's table of symbols."""
    sections_at, count = struct.unpack_from("<40xQ12xH", cubin)
    sections = [struct.unpack_from("<4xI16xQQI", cubin, sections_at + 64 * n) for n in range(count)]
    _, start, size, names = next(section for section in sections if section[0] == _SYMBOLS)
    lines = []
    for name_at, kind, length in struct.iter_unpack("<IB11xQ", cubin[start : start + size]):
        name_at += sections[names][1]
        name = cubin[name_at : cubin.index(0, name_at)]
        if kind & 0xF == _FUNCTION:
            lines.append(b".entry %b() {}" % name)
        elif name and length:
            lines.append(b".global .align 1 .b8 %b[%d];" % (name, length))
    return b"\n".join(lines)


def target_of(ptx):
    found = re.search(rb"\.target\s+sm_(\d+)([af]?)", ptx)
    return found and Target(int(found[1]), found[2].decode())


def ptx_status(ptx, card, cuda):
    target, version = target_of(ptx), re.search(rb"\.version\s+(\d+)\.(\d+)", ptx)
    if not (target and version):
        return INVALID_PTX
    # PTX 7.x came with CUDA 11.x and 8.x with 12.x. From 12.6 on, this lets one too many through.
    if (int(version[1]) + 4, int(version[2])) > (cuda // 1000, cuda % 1000 // 10):
        return UNSUPPORTED_PTX_VERSION
    return 0 if target.compiles_for(card) else INVALID_PTX


def cubin_status(cubin, card):
    abi, flags = struct.unpack_from("<8xB39xI", cubin)
    capability = flags >> 8 & 0xFF if abi >= 8 else flags & 0xFF
    return 0 if Target(capability).runs_on(card) else NO_BINARY_FOR_GPU


def fatbin_status(entries, card, cuda):
    """The driver takes machine code that fits, or else compiles the newest PTX that claims to."""
    if any(not entry.ptx and entry.target.runs_on(card) for entry in entries):
        return 0
    fitting = [entry for entry in entries if entry.ptx and entry.target.compiles_for(card)]
    return ptx_status(max(fitting).ptx, card, cuda) if fitting else NO_BINARY_FOR_GPU
