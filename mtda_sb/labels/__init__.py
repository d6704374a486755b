"""Label files, in and out: one record type, one table reader, and a small module for each other format."""
