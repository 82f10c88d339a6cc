"""Turning text into what FTS5 indexes, and a query into terms that are never taken for its syntax."""

import re
import unicodedata
from itertools import pairwise

TOKENIZER = "porter unicode61 remove_diacritics 2"

# English words that carry grammar and no topic, and what an apostrophe leaves behind.
_STOP_WORDS = """
    a an the this that these those some any each both all other such same own no not nor only
    i me my myself we us our ours you your yours he him his she her hers it its itself they them their
    what which who whom when where why how here there
    am is are was were be been being have has had having do does did doing can could should will would
    and or but if because as while until than then so too very just also again once further more most few please
    about above after at before below between by down during for from in into of off on out over through to under
    up with d don ll m re s t ve
"""
_STOPS = frozenset(_STOP_WORDS.split())

_ASCII = bytes(range(128))
_HAN = "\u3400-\u9fff\U00020000-\U000323af"
# In Han, Thai, Lao, Burmese, Khmer, kana and Hangul, words run together. Each character is therefore indexed alone.
_UNSPACED = re.compile(f"[{_HAN}\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30ff\uac00-\ud7a3]+")
_HAN_CHARACTER = re.compile(f"[{_HAN}]")
# Python does not count accents and Indic vowel signs as parts of a word.
_WORD = re.compile(r"(?:[^\W_]|[\u0300-\u036f\u0900-\u0963\u0966-\u0dff])+")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=[a-z]{2})(?=[0-9])")


def indexable(text: str) -> str:
    """Return the text in NFKC form, with spaces between the characters of scripts that have none."""
    # A pass over the whole text costs half as much as indexing it, and most texts have little but dashes and quotes
    # beyond ASCII. So the non-ASCII characters alone decide whether each pass is needed.
    non_ascii = "" if text.isascii() else text.encode().translate(None, _ASCII).decode()
    normalized = unicodedata.normalize("NFKC", non_ascii)
    if normalized != non_ascii:
        text = unicodedata.normalize("NFKC", text)
    if _UNSPACED.search(normalized):
        text = _UNSPACED.sub(lambda run: f" {' '.join(run[0])} ", text)
    return text


def split_name(name: str) -> list[str]:
    """Split a name into its words: `PDFReader-v2` gives PDF, Reader and v2."""
    return _WORD.findall(_CAMEL_CASE_BOUNDARY.sub(" ", name))


def words_and_parts(text: str) -> list[str]:
    """Return each word once, and also the parts of camel-case words. People write both `github` and `pdf reader`."""
    split_text = _CAMEL_CASE_BOUNDARY.sub(" ", text)
    unique = {word.lower(): word for word in _WORD.findall(f"{text} {split_text}")}
    return list(unique.values())


def terms(query: str) -> list[str]:
    """Return the query as quoted FTS5 phrases. Stop words are kept only if the query has no other words."""
    query = unicodedata.normalize("NFKC", query)
    words = words_and_parts(_UNSPACED.sub(" ", query))
    for run in _UNSPACED.findall(query):
        letters = list(filter(str.isalpha, run))
        words += [" ".join(pair) for pair in pairwise(letters)] or letters
        words += _HAN_CHARACTER.findall(run)
    meaningful = [word for word in words if word.lower() not in _STOPS]
    return [f'"{word}"' for word in dict.fromkeys(meaningful or words)]
