"""Douglas-Rachford splitting for the convex program."""

import numpy as np

from rankfold._core.convergence import Monitor
from rankfold._core.labels import Labels
from rankfold._pursuit.certificate import Certificate, relative_gap
from rankfold._pursuit.program import Program
from rankfold._pursuit.split import Split


def pursue(
    program: Program,
    labels: Labels = Labels(),  # noqa: B008
    *,
    tol: float | None = None,
    max_iter: int | None = None,
    time_limit: float | None = None,
    progress: bool | None = None,
    start: Certificate | None = None,
) -> Certificate:
    """Solve the program, and stop on the duality gap."""
    goal, tol = tol or 1e-8, tol or 1e-4
    monitor = Monitor("Pursuit", "duality gap", tol, max_iter=max_iter or 5000,
                      time_limit=time_limit, progress=progress)  # fmt: skip
    unit, lam, nu = program.unit, min(program.lam, 1e3), program.nu
    M, delta = program.tall(program.M).astype(float) / unit, program.radius / unit
    seen = ~np.isnan(M)
    M = np.where(seen, M, 0)
    tau = (np.linalg.norm(M) or 1) / M.shape[1] ** 0.5
    W, theta, L0, Y0 = 0 * M, 1.0, 0 * M, 0 * M
    for step in monitor.steps():
        e, V = np.linalg.eigh(W.T @ W)
        sigma = np.sqrt(np.maximum(e, tau * tau))
        L = W @ ((V * (1 - tau / sigma)) @ V.T)
        P = W - L
        if step % 10 == 0:
            moved = np.linalg.norm(L - L0) / (np.linalg.norm(P / tau - Y0) + 1e-300)
            L0, Y0 = L, P / tau
            tau *= np.clip(0.3 * moved / tau, 0.1, 10) ** 0.5 if step < 500 else 1
            P = Y0 * tau
        Z = (M - L + P) * seen
        for _ in range(1 if program.noise == 0 else 4):
            C = np.clip(theta * Z, -lam * tau, lam * tau)
            size = np.linalg.norm(C) + 1e-300
            theta = theta * (size / theta) / (size + delta) if delta else theta * nu * tau / size
            theta = min(theta, 1.0)
        W = L + P + 1.5 * (C - P)
        if step % 10 == 0 or monitor.limit_reached:
            R = (M - L) * seen
            S = np.where(abs(C) >= lam * tau, R - (C / theta - C), 0)
            if program.noise == 0 and lam < 1:
                S = np.where(abs(R) > 1e-7, R, 0)
            l1, rest = abs(S).sum(), np.linalg.norm(R - S)
            objective = (
                np.linalg.svd(L, compute_uv=False).sum()
                + lam * l1
                + (nu * rest if nu < np.inf else 0)
            )
            upper = objective + (0 if nu < np.inf else max(rest - delta, 0) * M.shape[1] ** 0.5)
            Y = C / tau
            Y /= max(1, np.linalg.eigvalsh(Y.T @ Y)[-1] ** 0.5, np.linalg.norm(Y) / nu)
            lower = np.vdot(Y, M) - delta * np.linalg.norm(Y)
            gap = relative_gap(upper, lower)
            monitor.record(gap)
            if gap < goal or (gap < tol and step > 100):
                break
    U, s, Vt = np.linalg.svd(L, full_matrices=False)
    rank = np.count_nonzero(s > 1e-8 * s[0])
    U, s, Vt = U[:, :rank], s[:rank] * unit, Vt[:rank]
    if program.wide:
        U, Vt = Vt.T, U.T
    split = Split(U, s, Vt, program.tall(S * unit).astype(program.M.dtype))
    figures = (float(unit * value) for value in (l1, rest, objective, upper, lower))
    run = monitor.finish(bool(gap <= tol))
    return Certificate(program, split, program.tall(Y), *figures, tol, labels, run)
