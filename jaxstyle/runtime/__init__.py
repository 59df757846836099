"""How the pipeline runs: compiled programs, worker threads and tiles."""
