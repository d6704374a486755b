"""The networks. Nothing here knows about corpora, training or decoding."""
