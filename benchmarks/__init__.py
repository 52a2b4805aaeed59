"""`rankone bench` with outside peers. Run `python -m benchmarks --help` in the repository."""
