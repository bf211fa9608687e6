"""Child processes: workers that fork, compilers that may crash, and their confinement."""
