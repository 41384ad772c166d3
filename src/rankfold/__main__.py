"""`python -m rankfold` is the `rankfold` command."""

from rankfold._cli import main

if __name__ == "__main__":
    raise SystemExit(main())
