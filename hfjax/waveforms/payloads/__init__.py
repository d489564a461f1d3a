"""Text and speech for transmissions to carry."""
