"""All that knows one compiler. Each turns what it sees into the model."""
