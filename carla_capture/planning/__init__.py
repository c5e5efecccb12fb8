"""Plans a capture without a server: what to cover, where actors spawn, and how the work is split into shards."""
