"""Copies what one compile produces: graphs, guards, symbols and code."""
