"""The answers to what a user asks of a recording: predictions, probes, maps, forecasts, profiles and fixes."""
