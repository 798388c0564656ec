"""What the gallery's tests share."""

import json
import os
import sqlite3
import struct
import zlib
from contextlib import closing

import numpy as np
from PIL import Image

from reidsdk import ModelCard


def card(dimension=16, fingerprint="generated"):
    return ModelCard("generated", fingerprint, 32, 16, dimension)


def vectors(count, dimension=16, seed=0):
    return np.random.default_rng(seed).standard_normal((count, dimension), np.float32)


def keys(found):
    return [[hit.key for hit in hits] for hits in found]


def bytes_in(folder):
    """The gallery file and everything beside it."""
    return b"".join(path.read_bytes() for path in folder.iterdir() if path.is_file())


def has_trace(data, vector):
    """Any of three pieces will do, since a page may end inside one."""
    raw = vector.astype("<f4").tobytes()
    middle = len(raw) // 2
    return any(piece in data for piece in (raw[:12], raw[middle : middle + 12], raw[-12:]))


def picture(path, seed, time=None):
    """Writes a picture that no other seed gives. All have the same size in bytes as .bmp."""
    path.parent.mkdir(parents=True, exist_ok=True)
    blocks = np.random.default_rng(seed).integers(0, 256, (4, 2, 3), np.uint8)
    Image.fromarray(blocks.repeat(8, 0).repeat(8, 1)).save(path)
    if time is not None:
        os.utime(path, (time, time))
    return path


def write_format_1(path, model, entries, rows):
    """A gallery as 0.1.0 laid it out, of (key, person, camera, time, track, stamp) entries."""
    header = {"model_name": model.name, "fingerprint": model.fingerprint}
    header |= {"dimension": model.dimension, "entries": len(entries), "serials": len(entries)}
    fields = json.dumps(header | {"revision": 1, "identities": 0}).encode()
    with closing(sqlite3.connect(path)) as file, file:
        file.executescript(f"""
            PRAGMA page_size = 8192; PRAGMA auto_vacuum = FULL;
            PRAGMA application_id = {int.from_bytes(b"reid")}; PRAGMA user_version = 1;
            CREATE TABLE header (checksum INTEGER, fields BLOB);
            CREATE TABLE segments (first INTEGER PRIMARY KEY, last INTEGER, revision INTEGER,
                entries INTEGER, padding BLOB, checksum INTEGER, records BLOB, names BLOB,
                vectors BLOB);
            CREATE INDEX spans ON segments (first, last, revision, entries);
            CREATE TABLE graph (part INTEGER PRIMARY KEY, checksum INTEGER, serials BLOB,
                neighbours BLOB);
        """)
        file.execute("INSERT INTO header VALUES (?, ?)", (zlib.crc32(fields), fields))
        for serial, (key, person, camera, time, track, stamp) in enumerate(entries):
            record = struct.pack("<qd5H", serial, time, *range(5))
            names = json.dumps([key, person, camera, track, stamp]).encode()
            parts = (record, names, rows[serial].astype("<f4").tobytes())
            file.execute(
                "INSERT INTO segments VALUES (?, ?, 1, 1, zeroblob(8192), ?, ?, ?, ?)",
                (serial, serial, zlib.crc32(b"".join(parts)), *parts),
            )
