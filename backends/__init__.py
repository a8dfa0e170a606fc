"""All that talks to, watches and compares LLM servers. Nothing here is a public interface."""
