"""The 128-bit hash by which the .NET SDK orders arrays and objects, and by which its resume filters name them."""

import struct

from starfire.languages.sql.turns import paced, spend
from starfire.languages.sql.values import INT64, Json, double

_MASK = 2**64 - 1
_C1, _C2 = 0x87C37B91114253D5, 0x4CF5AD432745937F
_BLOCK = struct.Struct("<QQ")
_BLOCK_WORK = 4
_MANTISSA_BITS = 53

# Each seed is a 128-bit number, written with its high 64 bits before the underscore.
_ROOT = 0x8846E00284C4CF1F_BFC2359EAFC0E2B7
_NULL = 0x156C918BF564EE48_1380F68BB3B0CFE4
_FALSE = 0xE9FC8A4C531CD0DD_C1BE517FE893B40C
_TRUE = 0x788488365C8A985D_F86D4ABF9A412E74
_NUMBER = 0x790BE1EABD7B9481_2400E8B894CE9C2A
_STRING = 0x09481BE8EF4B56DD_61F53F0A44204CFB
_ARRAY = 0xA014512C858EB115_FA573B014C4DC18E
_OBJECT = 0x3DCF187245822449_77B285AC511AEF30
_INDEX = 0x5B1CC3178BD9C593_FE057204216DB999
_NAME = 0x7C8BE2EBA72E4634_C915DDE058492A8A


def value_hash(value: Json) -> bytes:
    """Return the hash as little-endian bytes, which sort as the SDK sorts hashes."""
    return _hash(value, _ROOT).to_bytes(16, "little")


def _hash(value: Json, seed: int) -> int:
    if type(value) is list:
        state = _mixed(_ARRAY, seed)
        for index, element in enumerate(value):
            state = _mixed(_hash(element, _INDEX + index), state)
        return state
    if type(value) is dict:
        state, names, members = _mixed(_OBJECT, seed), _mixed(_STRING, _NAME), 0
        for name, member in value.items():
            members ^= _hash(member, _murmur(name.encode(), names))
        return _mixed(members, state) if members else state
    if type(value) is str:
        return _murmur(value.encode(), _mixed(_STRING, seed))
    if value is None or type(value) is bool:
        return _mixed(_NULL if value is None else _TRUE if value else _FALSE, seed)
    return _murmur(_extended_double(value), _mixed(_NUMBER, seed))


def _extended_double(number: float) -> bytes:
    """Encode a number as a double, followed by the bits of a 64-bit integer that the double has no room for."""
    lost = number.bit_length() - _MANTISSA_BITS if type(number) is int and number in INT64 else 0
    if lost <= 0:
        return struct.pack("<dH", double(number), 0)
    kept, rest = divmod(abs(int(number)), 1 << lost)
    return struct.pack("<dH", (kept << lost) * (1 if number > 0 else -1), rest << (16 - lost))


def _mixed(number: int, seed: int) -> int:
    return _murmur(number.to_bytes(16, "little"), seed)


def _murmur(data: bytes, seed: int) -> int:
    """Compute MurmurHash3 x64-128. The `mmh3` package cannot serve, because it takes only a 32-bit seed."""
    spend(2 * _BLOCK_WORK)
    low, high = seed & _MASK, seed >> 64
    whole = len(data) - len(data) % _BLOCK.size
    for start in paced(range(0, whole, _BLOCK.size), _BLOCK_WORK):
        first, second = _BLOCK.unpack_from(data, start)
        low = ((_rotated(low ^ _scrambled(first, _C1, 31, _C2), 27) + high) * 5 + 0x52DCE729) & _MASK
        high = ((_rotated(high ^ _scrambled(second, _C2, 33, _C1), 31) + low) * 5 + 0x38495AB5) & _MASK
    first, second = _BLOCK.unpack(data[whole:].ljust(_BLOCK.size, b"\x00"))
    low ^= _scrambled(first, _C1, 31, _C2) ^ len(data)
    high ^= _scrambled(second, _C2, 33, _C1) ^ len(data)
    low, high = _avalanched(low + high), _avalanched(low + 2 * high)
    return (low + high) & _MASK | ((low + 2 * high) & _MASK) << 64


def _rotated(word: int, bits: int) -> int:
    return (word << bits | word >> (64 - bits)) & _MASK


def _scrambled(word: int, before: int, bits: int, after: int) -> int:
    return _rotated(word * before & _MASK, bits) * after & _MASK


def _avalanched(word: int) -> int:
    word &= _MASK
    for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        word = (word ^ word >> 33) * factor & _MASK
    return word ^ word >> 33
