"""Runs with --debug or --profile_training. They keep out of the real run's way, and have little to score."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from speechbrain.utils.distributed import run_on_main

from mtda_sb.data.corpus import Corpus
from mtda_sb.data.recordings import Source

RECORDINGS_PER_DEBUG_BATCH = 4


@contextmanager
def folder_for(output: Path, options: Mapping[str, Any]) -> Iterator[Path]:
    """Where the run writes: `output` itself, unless it is a trial."""
    if options["profile_training"]:
        yield output / "profile"
    elif options["debug_persistently"]:
        yield output / "debug"
    elif options["debug"]:
        temporary = run_on_main(tempfile.mkdtemp, kwargs={"prefix": "mtda-sb-debug-"})
        try:
            yield Path(temporary)
        finally:
            shutil.rmtree(temporary, ignore_errors=True)
    else:
        yield output


def shortened(corpus: Corpus, debug_batches: int) -> Corpus:
    """Each held-out source keeps a few recordings: those with the most classes."""

    def few(source: Source) -> Source:
        richest = sorted(source.recordings, key=lambda recording: -len(recording.labels))
        return replace(source, recordings=richest[: RECORDINGS_PER_DEBUG_BATCH * debug_batches])

    return replace(corpus, valid=[few(each) for each in corpus.valid], test=[few(each) for each in corpus.test])
