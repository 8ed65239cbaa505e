"""Names that exist only so that libraries import. They can be subclassed and named in annotations, but not used.

List only what some library needs in order to import: a `hasattr` probe takes a placeholder for the feature.
"""

from __future__ import annotations

from typing import Any, NoReturn

from evenflame._core import limits
from evenflame.compat._missing import lacks, note

_FSDP1 = (
    "BackwardPrefetch CPUOffload FullyShardedDataParallel MixedPrecision ShardingStrategy StateDictType "
    "FullOptimStateDictConfig FullStateDictConfig"
)
_FLOAT8 = "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu"
_OTHER_DTYPES = "bits16 bits1x8 bits2x4 bits4x2 bits8 complex32 float4_e2m1fn_x2 qint32 qint8 quint4x2 quint8"
_NAMES = {
    "functorch": "FunctionalModule FunctionalModuleWithBuffers",
    "torch": f"Event PyTorchFileReader ScriptModule Stream SymBool TensorType {_FLOAT8} {_OTHER_DTYPES}",
    "torch._C": "Graph Value",
    "torch._C._distributed_rpc": "_is_current_rpc_agent_set",
    "torch._C._functorch": "_add_batch_dim _remove_batch_dim",
    "torch._custom_ops": "get_ctx",
    "torch._dynamo._trace_wrapped_higher_order_op": "TransformGetItemToIndex",
    "torch._functorch.vmap": "_add_batch_dim _broadcast_to_and_flatten _get_name _maybe_remove_batch_dim",
    "torch._subclasses": "FakeTensor",
    "torch._subclasses.fake_tensor": "FakeTensor",
    "torch._subclasses.functional_tensor": "FunctionalTensor",
    "torch.utils._python_dispatch": "TorchDispatchMode",
    "torch.ao.quantization": "DeQuantStub QuantStub",
    "torch.classes": "",
    "torch.cuda": "CUDAGraph Event FloatTensor HalfTensor LongTensor Stream StreamContext graph",
    "torch.cuda.streams": "Event Stream",
    "torch._C._distributed_c10d": "Reducer",
    "torch.distributed.algorithms.ddp_comm_hooks.post_localSGD_hook": "PostLocalSGDState post_localSGD_hook",
    "torch.distributed.checkpoint._consolidate_hf_safetensors": "consolidate_safetensors_files",
    "torch.distributed.checkpoint.hf_storage": "HuggingFaceStorageReader HuggingFaceStorageWriter",
    "torch.distributed.fsdp": _FSDP1,
    "torch.distributed.fsdp.fully_sharded_data_parallel": _FSDP1,
    "torch.distributed.fsdp.wrap": "ModuleWrapPolicy transformer_auto_wrap_policy",
    "torch.distributed.rpc": "",
    "torch.distributed.tensor.placement_types": "_StridedShard",
    "torch.jit": "RecursiveScriptModule ScriptFunction ScriptModule",
    "torch.nn.attention.flex_attention": (
        "AuxRequest BlockMask _DEFAULT_SPARSE_BLOCK_SIZE and_masks create_block_mask flex_attention or_masks"
    ),
    "torch.nn.parallel.scatter_gather": "gather scatter",
    "torch.onnx.symbolic_opset11": "",
}


class _Placeholder(type):
    _stands_for: str

    def __call__(cls, *arguments: Any, **keywords: Any) -> NoReturn:
        raise NotImplementedError(cls._explain(cls._stands_for))

    def __getattr__(cls, name: str) -> NoReturn:
        if name.startswith("_"):  # Python's own machinery probes every class for such names.
            raise AttributeError(name)
        raise AttributeError(cls._explain(f"{cls._stands_for}.{name}"))

    def _explain(cls, used: str) -> str:
        note(used)
        return f"evenflame lacks {used}. The name {cls._stands_for} exists only so that libraries import."

    def __str__(cls) -> str:
        return cls._stands_for  # Libraries make tables of dtypes by their text.

    def __repr__(cls) -> str:
        return f"<{cls._stands_for}, which evenflame lacks>"


def is_module(alias: str) -> bool:
    return any(f"{name}.".startswith(f"{alias}.") for name in _NAMES)


def find(module: str, name: str) -> type:
    if name not in _NAMES.get(module, "").split():
        raise AttributeError(lacks(f"{module}.{name}"))
    return _Placeholder(name, (), {"_stands_for": f"{module}.{name}", "__module__": module})


class finfo(limits.finfo):
    """Also knows the range of the 8-bit types, which libraries ask for while they are imported."""

    def __init__(self, type: Any = None) -> None:
        if not (isinstance(type, _Placeholder) and type.__name__ in _FLOAT8.split()):
            super().__init__(type)
            return
        import ml_dtypes

        known = ml_dtypes.finfo(getattr(ml_dtypes, type.__name__))
        vars(self).update({name: float(getattr(known, name)) for name in ("min", "max", "eps", "tiny")}, bits=8)
