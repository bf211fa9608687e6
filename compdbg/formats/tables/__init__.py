"""Tables of calls, as people and their programs save them: CSV and its kin, JSON, and logs."""
