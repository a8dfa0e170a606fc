"""What llmduel needs of the operating system: folders, child processes and /proc."""
