"""What became of a prompt: truncation, its tokens, and the prompt cache."""
