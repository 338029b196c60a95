"""The steps that every call takes: admit, hold, retry, settle, record. It names no kind of call."""
