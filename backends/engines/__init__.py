"""What differs between servers: how each is recognised and asked about itself."""
