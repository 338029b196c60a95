"""Small building blocks that know nothing of the gateway: time, ids, patterns and containers."""
