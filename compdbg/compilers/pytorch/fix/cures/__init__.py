"""The changes that may cure a finding, each chosen by the cause that was observed."""
