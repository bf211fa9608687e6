"""What a worker is asked, and what it answers. Both sides of the connection import this."""
