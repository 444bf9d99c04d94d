"""Good records and payloads, spoilt at random. The same seed gives the same ones."""

import gzip
import json

import numpy as np
import safetensors.numpy

NUMBERS = [0, -1, -0.0, 0.5, 1e-320, 301, 86_401, 2**31, 2**53, 2**63, -(2**63) - 1, 2**64, 10**400, 1e38, 1e39, 1e308]
NOT_FINITE = [float("nan"), float("inf"), -float("inf")]
TEXTS = [
    "",
    " ",
    "NaN",
    "inf",
    "-0",
    "1e999",
    "1,5",
    "007",
    "[",
    "[1, 2",
    "null",
    "x" * 300,
    "é",
    "\0",
    "\x1e",
    "\ud800",
]
ODD_TEXTS = ["<script>", "=1+1", "%s{0}", "../..", "١٢٣", "a\nb"]
TIMES = [
    *("2024-10-27T02:30", "2024-03-31T02:30", "2024-02-30T00:00", "2024-10-02", "2024-10-02T24:00", "01/02/2024"),
    *("0001-01-01T00:00+14:00", "9999-12-31T23:59-12:00", "1980-01-01T00:00Z", "2199-12-31T23:59Z", 7e12, 4e8),
]
VALUES = [None, True, False, [], {}, *NUMBERS, *NOT_FINITE, *TEXTS, *ODD_TEXTS, *TIMES]
SYNTAX = [b'"', b"[", b"]", b"{", b"}", b",", b":", b"\\", b"\n", b"\0", b"\xff", b"-", b"e9", b"NaN", b"\xef\xbb\xbf"]


def spoil_value(random, value):
    """The value with one part of it changed, at any depth."""
    if isinstance(value, dict | list) and value and random.random() < (0.97 if isinstance(value, dict) else 0.5):
        value = value.copy()
        at = random.choice(list(value)) if isinstance(value, dict) else random.randrange(len(value))
        if random.random() < 0.1:
            del value[at]
        else:
            value[at] = spoil_value(random, value[at])
        return value
    other = random.choice(VALUES)
    near = value * random.choice([-1, 1000, 0.001, 1.0001]) if type(value) in (int, float) and abs(value) < 1e30 else []
    return random.choice([other, other, other, near, [other], [value, other], {"x": value}, json.dumps(value)])


def spoil_bytes(random, data):
    at, junk = random.randrange(len(data)), random.randbytes(random.randrange(1, 9))
    return random.choice(
        [
            lambda: data[:at],
            lambda: data[:at] + data[at + len(junk) :],
            lambda: data[:at] + junk + data[at + len(junk) :],
            lambda: data[:at] + random.choice(SYNTAX) + data[at:],
            lambda: data[:at] + bytes([data[at] ^ 1 << random.randrange(8)]) + data[at + 1 :],
            lambda: random.choice([junk, b"\0" + junk + data, data + data, b"[" * 2000 + data, gzip.compress(data)]),
        ]
    )()


def spoil_record(random, record):
    """The JSON of the record with values changed, with bytes changed, or among others in an array or in lines."""
    chance = random.random()
    if chance < 0.2:
        return spoil_bytes(random, json.dumps(record).encode())
    if chance < 0.25:
        start, between, end = random.choice([(b"[", b",", b"]"), (b"", b"\n", b"")])
        return start + between.join([spoil_record(random, record), spoil_record(random, record)]) + end
    for _ in range(random.randint(1, 3)):
        record = spoil_value(random, record)
    return json.dumps(record).encode()


def spoil_payload(random, payload):
    """A model's payload with its bytes, its header or one of its arrays changed, or those of a payload within it."""
    if random.random() < 0.1:
        return spoil_bytes(random, payload)
    arrays = safetensors.numpy.load(payload)
    name = random.choice(sorted(arrays))
    array, data = arrays[name], arrays[name].tobytes()
    if name == "header":
        arrays[name] = np.frombuffer(spoil_record(random, json.loads(data)), np.uint8)
    elif data[8:10] == b'{"':
        arrays[name] = np.frombuffer(spoil_payload(random, data), np.uint8)
    elif random.random() < 0.1 or not array.size:
        del arrays[name]
    else:
        arrays[name] = np.ascontiguousarray(_spoil_array(random, array))
    return safetensors.numpy.save(arrays)


def _spoil_array(random, array):
    extremes = [*NOT_FINITE, 6e4, -6e4, 0] if array.dtype.kind == "f" else [-1, 0, 2**31 - 1]
    extreme, one = np.array(random.choice(extremes)).astype(array.dtype), array.copy()
    one.flat[random.randrange(array.size)] = extreme
    shapes = [array[:0], array[: len(array) // 2], array.repeat(2, 0), array[None], array.ravel()]
    return random.choice([one, one, one, np.full_like(array, extreme), array.astype(np.float64), *shapes])
