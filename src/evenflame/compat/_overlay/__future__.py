"""Converting a module always keeps its parameters, and changes their data."""


def get_overwrite_module_params_on_conversion() -> bool:
    return False


get_swap_module_params_on_conversion = get_overwrite_module_params_on_conversion


def set_overwrite_module_params_on_conversion(value: bool) -> None:
    if value:
        raise NotImplementedError("converting a module always keeps its parameters, and changes their data.")


set_swap_module_params_on_conversion = set_overwrite_module_params_on_conversion
