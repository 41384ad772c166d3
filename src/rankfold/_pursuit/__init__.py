"""Principal component pursuit: the solver, its certificate, and the findings that follow."""
