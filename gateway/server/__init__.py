"""A running gateway: its runtime and reloads, and the listeners, signals and draining of `gateway serve`."""
