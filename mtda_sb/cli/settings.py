"""Lines of a corpus file, given as options to a command that has no corpus."""

from collections.abc import Sequence
from pathlib import Path

from mtda_sb.data import corpus_file
from mtda_sb.labels.dialects import ReadingSettings
from mtda_sb.labels.vocabulary import Vocabulary
from mtda_sb.utils.plain_yaml import Entry, compose

KEYS = (*corpus_file.READING_KEYS, *corpus_file.VOCABULARY_KEYS, "annotated")


def label_settings(lines: Sequence[str], option: str) -> tuple[ReadingSettings, Vocabulary, str | None]:
    """The last is the value of `annotated`."""
    node = compose("\n".join(lines), option)
    fields = Entry(node, Path(option)).mapping(KEYS) if node else {}
    annotated = fields["annotated"].text() if "annotated" in fields else None
    return corpus_file.read_reading_settings(fields), corpus_file.read_vocabulary(fields), annotated
