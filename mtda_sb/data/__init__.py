"""Label files, audio, corpora, training windows and soundscape synthesis."""
