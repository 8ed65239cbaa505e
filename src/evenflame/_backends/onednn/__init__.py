"""oneDNN 3, through its C API."""
