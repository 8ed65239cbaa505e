"""What plain pickles of tensors call."""

from evenflame._ops.typed_storage import TypedStorage, UntypedStorage
from evenflame.compat._plain_pickles import functions_of

globals().update(functions_of("torch.storage"))
globals().update(TypedStorage=TypedStorage, UntypedStorage=UntypedStorage)
