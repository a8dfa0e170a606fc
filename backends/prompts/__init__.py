"""What is sent: prompt files, workloads and the built-in texts."""
