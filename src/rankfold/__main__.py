"""`python -m rankfold` is the `rankfold` command."""

from rankfold._cli import program

if __name__ == "__main__":
    raise SystemExit(program())
