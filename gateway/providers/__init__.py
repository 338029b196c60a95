"""What is known about each provider, and the building and signing of its requests."""
