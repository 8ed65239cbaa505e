"""What libraries that run data workers of their own take from PyTorch's."""

HAS_NUMPY = True
MP_STATUS_CHECK_INTERVAL = 5.0
python_exit_status = False
