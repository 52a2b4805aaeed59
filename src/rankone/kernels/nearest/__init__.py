"""Nearest neighbours: an arithmetic and an epilogue, which nothing else here knows."""
