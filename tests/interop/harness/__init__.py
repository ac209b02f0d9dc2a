"""What the interop tests and the benchmarks share: a server, clients of it, generated data, and row comparison."""
