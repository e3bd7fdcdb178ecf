"""Cuts text into the words of the search index, alike for every database."""

import re
import unicodedata

# These scripts put no spaces between words, so each character and each pair of them counts as one.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"
_WORD = re.compile(rf"([{_UNSPACED}]+)|([^\W_{_UNSPACED}]+)")
_LONGEST = 40


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def words_of(text: str) -> list[str]:
    words: list[str] = []
    for unspaced, word in _WORD.findall(folded(text)):
        words += [*unspaced, *map(str.__add__, unspaced, unspaced[1:])] if unspaced else [_stem(word)]
    return list(dict.fromkeys(words))


def is_one_word(term: str) -> bool:
    """If not, the index can only narrow the search, and the text itself has to hold the term."""
    match = _WORD.fullmatch(folded(term))
    return bool(match and match[2] and len(term) <= _LONGEST)


def _stem(word: str) -> str:
    """So that tile, tiles, tiled and tiling are one."""
    return re.sub(r"(?<=\w{3})(ing|ed|es|e|(?<!s)s)$", "", word[:_LONGEST])
