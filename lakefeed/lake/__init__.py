"""The tables on storage, and their commits."""
