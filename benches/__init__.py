"""Benchmarks of the tap beside its peers. `scripts/bench --help` lists the options."""
