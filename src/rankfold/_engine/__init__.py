"""Row blocks, threads, compiled kernels and shared linear algebra."""
