"""The libraries that PyTorch may be built with, which programs ask about. evenflame uses none of them."""
