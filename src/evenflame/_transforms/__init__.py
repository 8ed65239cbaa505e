"""The interpreters behind `vmap` and forward-mode differentiation."""
