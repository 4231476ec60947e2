"""Text, JSON and image output."""
