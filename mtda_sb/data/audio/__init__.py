"""Audio files: decoding, mixing to mono, resampling, and what one pass over a file learns about it."""
