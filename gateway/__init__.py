"""Gateway. The public Python modules are `gateway.asgi`, `gateway.errors`, `gateway.access` and `gateway.client`."""
