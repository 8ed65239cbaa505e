"""The settings of PyTorch's compiler, which programs set before they compile."""
