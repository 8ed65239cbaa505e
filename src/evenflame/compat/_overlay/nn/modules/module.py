from evenflame.nn.modules._members import registration_hooks

_global_parameter_registration_hooks = registration_hooks["_parameters"]
_global_buffer_registration_hooks = registration_hooks["_buffers"]
_global_module_registration_hooks = registration_hooks["_modules"]
