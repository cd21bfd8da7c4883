"""Match column names that differ in case, spacing or punctuation."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

# R writes a space as a dot. Between digits or at the end, a dot or hyphen carries meaning.
_SPACING = re.compile(r"[\s_\u200b\ufeff]+|(?<=[^\W\d])[.-](?=\w)|(?<=\d)[.-](?=[^\W\d])")
_DIGITS = re.compile(r"\d+")


def loose(name: str) -> str:
    """What is left of a name without its case and spacing."""
    return _SPACING.sub("", unicodedata.normalize("NFKC", name).casefold())


def sort_key(name: str) -> str:
    """Orders names whatever their case, and x2 before x10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(12), loose(name))


def match_names(wanted: Sequence[str], offered: Sequence[str]) -> dict[str, str]:
    """Pair each wanted name with an offered one: the same, or else the only loose match."""
    present = set(offered)
    pairs = {name: name for name in wanted if name in present}
    if len(pairs) == len(wanted):
        return pairs
    lacking = {name: loose(name) for name in wanted if name not in pairs}
    spare = {name: loose(name) for name in offered if name not in pairs}
    asked, found = Counter(lacking.values()), Counter(spare.values())
    by_key = {key: name for name, key in spare.items()}
    pairs |= {name: by_key[key] for name, key in lacking.items() if asked[key] == found[key] == 1}
    return {name: pairs[name] for name in wanted if name in pairs}


def distinct_names(names: Sequence[str]) -> list[str]:
    """Number the repeats: a, a, a becomes a, a_2, a_3."""
    taken, seen, result = set(names), Counter[str](), []
    for name in names:
        seen[name] += 1
        unique = name
        while seen[name] > 1 and (unique := f"{name}_{seen[name]}") in taken:
            seen[name] += 1
        taken.add(unique)
        result.append(unique)
    return result
