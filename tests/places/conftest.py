from back_ends import client, place  # noqa: F401
