"""Long bodies are checked and searched in pieces, beside Python's own answers for the whole."""

import random

import pytest

from gateway.common.slices import at_once
from gateway.formats import scanning
from gateway.formats.json_paths import may_hold
from gateway.formats.scanning import check_utf8, may_match

CUT = 2**17
CHARACTERS = [character.encode() for character in "aé漢🙂"]
# A stray tail, cut characters, an overlong one, a surrogate, and one past the last code point.
FAULTS = [b"\x80", b"\xc3", b"\xf0\x9f\x99", b"\xc0\xaf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xff"]


def is_utf8(check):
    try:
        check()
    except UnicodeError:
        return False
    return True


def test_utf8_is_judged_as_python_judges_it_wherever_the_pieces_end(monkeypatch):
    monkeypatch.setattr(scanning, "_PIECE", 7)
    monkeypatch.setattr(scanning, "_LONGEST_SHORT", 0)
    chance, verdicts = random.Random(1), []
    for _ in range(3000):
        body = b"".join(chance.choices(CHARACTERS * 30 + FAULTS, k=chance.randrange(20)))
        verdicts.append(is_utf8(body.decode))
        assert is_utf8(lambda body=body: at_once(check_utf8(body))) == verdicts[-1], body
    assert 500 < sum(verdicts) < 2500


@pytest.mark.parametrize("filler", CHARACTERS)
@pytest.mark.parametrize("written", [b'"file_id"', b'"audio"', rb'"\u0061udio"'])
def test_a_word_is_found_across_the_end_of_a_piece(filler, written):
    for start in range(CUT - 16, CUT + 5):
        before = (filler * (start // len(filler))).rjust(start)
        assert may_hold(before + written + filler * 100, b'"file_id"', b'"audio"'), start
        assert not may_hold(before + rb'"file_i" \"audio\" \u00e9' + filler * 100, b'"file_id"', b'"audio"'), start


def test_bytes_that_cannot_be_searched_are_not_taken_to_lack_the_word():
    assert may_match("word", b"\xff word")
