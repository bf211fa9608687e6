"""The only code that names the private parts of torch. It reads them, and the user's objects, without changing them."""
