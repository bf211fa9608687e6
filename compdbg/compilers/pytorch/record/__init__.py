"""Records a running program through hooks, or reads what an error or the cache still holds."""
