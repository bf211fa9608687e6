"""The user's own command: how it is started, recorded, and run again."""
