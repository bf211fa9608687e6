"""What a process writes as it goes, so that its recording outlives a crash."""
