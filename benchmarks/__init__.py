"""streamer beside its peers, on the local stack. docs/performance.md has the method."""
