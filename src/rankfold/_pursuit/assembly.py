"""From a solver's sketch to the split that is reported: exact factors, and the best S for them."""

from typing import Any

import numpy as np

from rankfold._core.elsewhere import fetch
from rankfold._engine.blocks import allocate, sum_blocks
from rankfold._engine.linalg import peak_signs
from rankfold._pursuit.primal import Cost, price, separate
from rankfold._pursuit.program import Program
from rankfold._pursuit.spectrum import Spectrum
from rankfold._pursuit.split import Split


def left_vectors(source: Any, spectrum: Spectrum, rank: int) -> tuple[Any, np.ndarray]:
    """The first left vectors, and their Gram matrix."""
    U = allocate(source, rank)
    return U, sum_blocks(_left_vectors, [source, U], spectrum.left[:, :rank].copy(), writes=[U])


def assemble(
    program: Program, U: Any, gram: np.ndarray, s: np.ndarray, Vt: Any, soft: float, dust: float
) -> tuple[Split, Cost]:
    """The split with the tall L = U diag(s) Vt. `soft` and `dust` are as for `separate`."""
    M = program.tall(program.M)
    # The sketch's vectors are only nearly orthonormal, and the nuclear norm must be exact.
    right = fetch(Vt[: len(s)]).astype(np.float64)
    R, T = (np.linalg.cholesky(product).T for product in (gram, right @ right.T))
    turn, s, back = np.linalg.svd((R * (s / program.unit)) @ T.T)
    s, Vt = s * program.unit, np.linalg.solve(T, back.T).T @ right
    signs = peak_signs(Vt)
    Vt, turn = signs[:, np.newaxis] * Vt, np.linalg.solve(R, turn * signs)

    S = allocate(M, dtype=M.dtype)
    sum_blocks(_misfit, [M, U, S], turn, s[:, np.newaxis] * Vt, writes=[U, S])
    sums = separate(program, S, soft, dust)
    U, Vt = program.tall_factors(U, Vt)
    return Split(U, s, Vt, program.tall(S)), price(program, float(s.sum()), sums)


def _left_vectors(source: Any, U: Any, left: np.ndarray) -> np.ndarray:
    np.matmul(source.astype(np.float64, copy=False), left, out=U)
    return U.T @ U


def _misfit(M: Any, U: Any, R: Any, turn: np.ndarray, right: np.ndarray) -> None:
    U[...] = U @ turn
    np.subtract(M, U @ right, out=R, casting="same_kind")
