"""The stress lab: generators, sweeps and scoring."""
