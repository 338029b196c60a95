"""Fuzzes the gateway's own parsers with atheris, against the checks in invariants.py. Exits 1 if one fails.

    python -m bench.fuzz --targets stream body --seconds 10

A run goes on past a finding, and keeps the shortest input for each. The corpus, in .bench/fuzz, grows from run to run.
The last target is the search of expensive.py, which takes --tries and --seed in place of --seconds.
"""

import hashlib
import json
import multiprocessing
import os
import re
import shutil
import sys
import traceback
from pathlib import Path

from bench import expensive
from bench.installs import installed
from bench.report import RESULTS, options
from tests.support import replies

_FAILURES = (
    {"error": {"message": "Rate limit reached. Try again in 1m2.5s.", "type": "tokens", "code": "rate_limit_exceeded"}},
    {
        "type": "error",
        "error": {"type": "invalid_request_error", "message": "prompt is too long: 9 tokens > 8 maximum"},
    },
    {"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": [{"retryDelay": "7s", "@type": "RetryInfo"}]}},
    {"error": {"message": "at http://db.internal:1/x", "metadata": {"raw": '{"error": "x"}', "headers": {"a": "1"}}}},
    {"ok": False, "error": "ratelimited", "errors": [{"message": "No", "extensions": {"code": "FORBIDDEN"}}]},
)
_FIELDS = {
    "tools": [{"name": "t"}],
    "stream_options": {"include_usage": False},
    "thinking": {"budget_tokens": 9},
    "generationConfig": {"maxOutputTokens": 9, "thinkingConfig": {"thinkingBudget": 9}},
    "requests": [{"model": "m"}],
    "prompt": [[1, 2], [3]],
    "n": 2,
}
_WAITS = (b"7", b"1.5", b"1h2m3s", b"try again in 20ms", b"1800000060", b"Fri, 15 Jan 2027 08:01:00 GMT", b"r=0;t=5")
_WORDS = (
    *(
        b"\n\n",
        b"\r\n\r\n",
        b"\r\r",
        b"\t",
        b"data: ",
        b"event: error\n",
        b"[DONE]",
        b"\xef\xbb\xbf",
        b"\\ud800",
        b"\\u0000",
    ),
    *(b"1e999", b"-1", b"NaN", b"null", b"true", b"{}", b"[]", b"[[[[", b"]]]]", b'\\"', b"\\\\", b"9" * 30),
    *(b"%2e", b"%2f", b"%25", b"%5c", b"..", b"0x", b"xn--", b"::", b"*.", "。".encode(), "²".encode(), "ß".encode()),
)


def _seeds():
    """For each target, well-formed inputs, behind the bytes that choose the case."""
    failures = [json.dumps(failure).encode() for failure in _FAILURES]
    streams = [replies.events(dialect) for dialect in replies.DIALECTS]
    plain = [*map(replies.plain, replies.DIALECTS), *_FAILURES]
    bodies = [replies.request(dialect, "m", True, **more)[1] for dialect in replies.DIALECTS for more in ({}, _FIELDS)]
    return {
        "stream": [
            bytes([number, 3]) + b"".join(events)
            for number, whole in enumerate(streams)
            for events in (whole, whole[-1:], *([*whole[:2], replies.event(failure)] for failure in _FAILURES))
        ],
        "outline": [bytes([case]) + json.dumps(reply).encode() for case in range(4) for reply in plain],
        "body": [bytes([case]) + json.dumps(body).encode() for case in range(10) for body in bodies],
        "classifier": [bytes([case, 0]) + text for case in range(16) for text in (*failures, b"".join(streams[0]))],
        "waits": [bytes([case]) + text for case in range(7) for text in (*_WAITS, b"2027-01-15T08:01:00+00:00")],
        "hosts": [b"*.a.example https://b.A.example./", b"http://[::1]:8 http://[0::1]:8", b"1.2.3.4 https://1.2.3.4"],
        "paths": [b"v1/a/../b//c/", b"a%2Fb/%252e/c;d=e/%C3%A9"],
    }


def _fuzz(name, folder, seconds):
    """In a process of its own, which libFuzzer ends."""
    os.dup2(os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    sys.path.append(str(installed("atheris")))
    import atheris

    for module in [module for module in sys.modules if module.partition(".")[0] == "gateway"]:
        del sys.modules[module]  # to be imported again, with coverage
    with atheris.instrument_imports(include=["gateway"]):
        from bench import invariants
    check = getattr(invariants, name)

    def attempt(data):
        try:
            check(data)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [frame for frame in frames if Path(frame.filename).is_relative_to(RESULTS.parent)]
            place = f"{type(error).__name__} at {Path(ours[-1].filename).name}:{ours[-1].lineno}"
            path = folder / "findings" / hashlib.sha256(place.encode()).hexdigest()[:8]
            if not path.exists() or len(data) < path.stat().st_size:
                path.write_bytes(data)
                path.with_suffix(".txt").write_text(f"{place}: {ascii(str(error))[:200]}")

    flags = {"max_total_time": seconds, "timeout": 10, "max_len": 4096, "dict": folder / "words"}
    flags |= {"artifact_prefix": f"{folder}/findings/", "print_final_stats": 1}
    atheris.Setup([name, str(folder / "corpus"), *(f"-{flag}={value}" for flag, value in flags.items())], attempt)
    atheris.Fuzz()


def run(name, seeds, seconds):
    """Returns whether all was well."""
    folder = RESULTS / "fuzz" / name
    corpus, findings = folder / "corpus", folder / "findings"
    earlier = [path.read_bytes() for path in findings.glob("*") if not path.suffix]
    shutil.rmtree(findings, ignore_errors=True)
    findings.mkdir(parents=True)
    corpus.mkdir(exist_ok=True)
    for seed in (*seeds, *earlier):
        (corpus / hashlib.sha256(seed).hexdigest()).write_bytes(seed)
    (folder / "words").write_text("".join('"\\x' + word.hex(" ").replace(" ", "\\x") + '"\n' for word in _WORDS))
    child = multiprocessing.Process(target=_fuzz, args=(name, folder, seconds), daemon=True)
    child.start()
    child.join()
    runs = re.search(r"number_of_executed_units: (\d+)", (folder / "log").read_text(errors="replace"))
    inputs = [path for path in sorted(findings.iterdir()) if not path.suffix]
    print(f"{name}: {int(runs[1]) if runs else 0:,} inputs, {len(inputs)} findings", flush=True)
    for path in inputs:
        note = path.with_suffix(".txt")
        print(f"  {note.read_text() if note.exists() else path.name}\n    {path.read_bytes()!r}", flush=True)
    if child.exitcode:
        print(f"  The fuzzer stopped early: see {folder / 'log'}")
    return not inputs and not child.exitcode


def main():
    seeds = _seeds()
    settings = options(__doc__, {"targets": [*seeds, "expensive"]}, seconds=30, tries=expensive.TRIES, seed=1)
    if seeds.keys() & settings.targets:
        installed("atheris")
    results = [run(name, seeds[name], settings.seconds) for name in settings.targets if name in seeds]
    if "expensive" in settings.targets:
        results.append(expensive.run(tries=settings.tries, seed=settings.seed))
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
