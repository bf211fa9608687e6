"""The file in which a recording gives the sizes of every call. docs/serving.md describes it."""
