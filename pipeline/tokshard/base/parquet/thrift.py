"""Thrift's compact protocol, as far as Parquet's page headers and footer use it.

A struct is a dict from field number to value. A plain int is an i64.
"""

import io
import struct
from typing import Any, NamedTuple

Struct = dict[int, Any]


class I8(int): ...


class I16(int): ...


class I32(int): ...


class Encoded(NamedTuple):
    """A value that is written many times, and so encoded only once."""

    code: int
    data: bytes


_TRUE, _FALSE = 1, 2
_CODES: dict[type, int] = {I8: 3, I16: 4, I32: 5, int: 6, float: 7, bytes: 8, list: 9, dict: 12}
_TYPES = {code: kind for kind, code in _CODES.items()}
_LONG_LIST = 15


def encode(value: Any) -> bytes:
    out = bytearray()
    _write(out, value)
    return bytes(out)


def encoded(fields: Struct) -> Struct:
    """The same struct, quicker to write."""
    return {number: Encoded(_CODES[type(v)], encode(v)) for number, v in fields.items()}


def decode(data: bytes) -> Struct:
    return decode_start(data)[0]


def decode_start(data: bytes) -> tuple[Struct, int]:
    """The struct at the start of `data`, and its size. Damage may raise a LookupError."""
    stream = io.BytesIO(data)
    return _read(stream, dict), stream.tell()


def _write(out: bytearray, value: Any) -> None:
    if isinstance(value, I8):
        out += struct.pack("b", value)
    elif isinstance(value, int):
        write_varint(out, value << 1 ^ value >> 63)
    elif isinstance(value, dict):
        _write_struct(out, value)
    elif isinstance(value, float):
        out += struct.pack("<d", value)
    elif isinstance(value, bytes):
        write_varint(out, len(value))
        out += value
    else:
        out.append(min(len(value), _LONG_LIST) << 4 | _CODES[type(value[0]) if value else dict])
        if len(value) >= _LONG_LIST:
            write_varint(out, len(value))
        for item in value:
            _write(out, item)


def _write_struct(out: bytearray, fields: Struct) -> None:
    previous = 0
    for number, value in sorted(fields.items()):
        kind = type(value)
        if kind is bool:
            code = _TRUE if value else _FALSE
        else:
            code = value.code if kind is Encoded else _CODES[kind]
        if number - previous < 16:
            out.append(number - previous << 4 | code)
        else:
            out.append(code)
            _write(out, number)
        if kind is I32:  # Page headers have little else.
            write_varint(out, value << 1 ^ value >> 63)
        elif kind is Encoded:
            out += value.data
        elif kind is not bool:
            _write(out, value)
        previous = number
    out.append(0)


def write_varint(out: bytearray, value: int) -> None:
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)


def _read(data: io.BytesIO, kind: type) -> Any:
    if kind is I8:
        return I8(*struct.unpack("b", data.read(1)))
    if issubclass(kind, int):
        zigzag = _read_varint(data)
        return kind(zigzag >> 1 ^ -(zigzag & 1))
    if kind is dict:
        return _read_struct(data)
    if kind is float:
        return struct.unpack("<d", data.read(8))[0]
    if kind is bytes:
        return data.read(_read_varint(data))
    count, code = divmod(data.read(1)[0], 16)
    if count == _LONG_LIST:
        count = _read_varint(data)
    return [_read(data, _TYPES[code]) for _ in range(count)]


def _read_struct(data: io.BytesIO) -> Struct:
    fields, number = {}, 0
    while header := data.read(1)[0]:
        step, code = divmod(header, 16)
        number = number + step if step else _read(data, int)
        fields[number] = code == _TRUE if code in (_TRUE, _FALSE) else _read(data, _TYPES[code])
    return fields


def _read_varint(data: io.BytesIO) -> int:
    value = shift = 0
    while (byte := data.read(1)[0]) >= 0x80:
        value |= (byte & 0x7F) << shift
        shift += 7
    return value | byte << shift
