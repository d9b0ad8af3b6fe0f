"""Raw images, with people as the oracle."""
