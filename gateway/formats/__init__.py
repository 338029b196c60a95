"""Reading and writing bytes: JSON, server-sent events, compression and HTTP messages. No I/O."""
