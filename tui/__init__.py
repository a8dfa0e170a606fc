"""All that a person sees. Nothing here is a public interface."""
