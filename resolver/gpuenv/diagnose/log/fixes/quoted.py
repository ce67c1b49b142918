"""The remedy that a message itself gives, to be quoted in a fix."""

from __future__ import annotations

import re

from gpuenv.diagnose.log.failures import whole_message
from gpuenv.diagnose.log.patterns import Hit
from gpuenv.tables import settings

_MOST_SENTENCES, _LONGEST = 2, 260
# A path, an address or an account may hold someone's name, and a fix goes into reports as it is.
_PLACE = re.compile(r"(?i)(?<!\S)\S*(?:[/\\@]|(?:user\w*|logname|owner|account)=)\S*")
_BETWEEN_SENTENCES = re.compile(r"(?<=[.!?])\s+(?=[A-Z])|(?<=Error): ")


def own_remedy(hit: Hit, fix: str, *, is_known: bool, on_windows: bool) -> str:
    """Return a sentence that quotes a message's advice. For a known message, the advice must add to the fix."""
    table = settings("signatures/complaints")["advice"]
    # Backticks are kept for the commands that gpuenv stands behind.
    sentences = _BETWEEN_SENTENCES.split(_PLACE.sub("...", whole_message(hit).replace("`", "")))
    advice = [
        sentence.strip()
        for sentence in sentences
        if len(sentence) <= _LONGEST
        and (not is_known or any(exact not in fix for exact in re.findall(table["exact"], sentence)))
        and re.search(table["says"], sentence)
        and not re.search(table["unless"], sentence)
        and not (on_windows and re.search(table["only_on_linux"], sentence))
    ]
    quoted = "".join(filter(str.isprintable, " ".join(advice[:_MOST_SENTENCES])))
    return f' The message itself says: "{quoted}"' if quoted else ""
