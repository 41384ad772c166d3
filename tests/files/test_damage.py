"""A file with random damage is read or refused, and never crashes the reader."""

import contextlib
import io
import random

import numpy as np
import pytest
import scipy.sparse

import rankfold as rf

pytestmark = pytest.mark.filterwarnings("ignore::rankfold.DataWarning")

MARKET = b"%%MatrixMarket matrix coordinate real general\n% note\n2 3 2\n1 1 2.5\n2 3 1E1\n"
PIECES = [*(bytes([byte]) for byte in b',;\n\r\t "-#%(\0\xff'), b"NA", b"Total", b"9" * 11, b""]


def written(save, matrix):
    save(file := io.BytesIO(), matrix)
    return file.getvalue()


SAMPLES = {
    "table.csv": b'day,note,a,b\n2024-01-02,"x, y",1.5,$3\n2024-01-03,z,,$4\n',
    "german.csv": b"Title;;\n;a;b\n;kg;g\nx;1,5;(2)\ny;1.000,5;3\n\nTotal;1;2\n",
    "spaces.txt": b"# note\na  b c\n1 2 3\n4 5 6\n",
    "ratings.csv": b"user,item,rating\n1,10,4.5\n1,20,3\n2,10,5\n",
    "octave.txt": b"# name: S\n# type: sparse matrix\n# nnz: 1\n# rows: 2\n# columns: 2\n2 1 7\n",
    "market.mtx": MARKET,
    "array.npy": written(np.save, np.eye(3)),
    "sparse.npz": written(scipy.sparse.save_npz, scipy.sparse.csr_array(np.eye(3))),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_random_damage(tmp_path, name):
    draw, read = random.Random(0), rf.read_ratings if "ratings" in name else rf.read_table
    for _ in range(30):
        data = bytearray(SAMPLES[name])
        for _ in range(draw.choice([1, 2, 5])):
            place = draw.randrange(len(data) + 1)
            data[place : place + draw.choice([0, 1, 1, 20])] = draw.choice(PIECES)
        (tmp_path / name).write_bytes(data)
        with contextlib.suppress(rf.InputError):
            read(tmp_path / name)


def test_matrix_market_with_an_unfinished_line_or_a_stray_mark(tmp_path):
    path = tmp_path / "x.mtx"
    path.write_bytes(MARKET[:-1] + b" ")
    assert rf.read_table(path).to_numpy().tolist() == [[2.5, 0, 0], [0, 0, 10]]
    for stray in b",", b"\0":
        path.write_bytes(MARKET.replace(b".", stray))
        with pytest.raises(rf.InputError, match="among its numbers"):
            rf.read_table(path)
