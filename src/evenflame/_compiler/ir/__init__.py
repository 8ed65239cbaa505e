"""The intermediate representation: a typed graph of primitives, with its verifier, text and picture."""
