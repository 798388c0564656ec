"""The parts of `Identities`: a camera's clock and tracks, and what is remembered of them."""
