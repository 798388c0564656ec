"""The runtimes that an Embedder can use. Each is imported only when it is chosen."""
