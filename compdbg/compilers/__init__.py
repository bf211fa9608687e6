"""One folder for each compiler, whose `compiler.py` implements `model.compiler.Compiler`."""
