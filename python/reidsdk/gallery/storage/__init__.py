"""The gallery file, and its copy in memory."""
