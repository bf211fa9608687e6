"""Follows torch through a sequence of calls, and finds the calls that warm it up."""
