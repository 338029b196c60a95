"""The wire formats of model APIs, each with a table of its operations."""

from gateway.dialects.anthropic import ANTHROPIC
from gateway.dialects.gemini import GEMINI
from gateway.dialects.openai import OPENAI
from gateway.dialects.responses import RESPONSES

__all__ = ["ANTHROPIC", "DIALECTS", "GEMINI", "OPENAI", "RESPONSES"]

DIALECTS = {dialect.name: dialect for dialect in (OPENAI, RESPONSES, ANTHROPIC, GEMINI)}
