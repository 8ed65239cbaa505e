"""Check a node against the standard's description of its operator, and say why we cannot run it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any

from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, defs, helper

from evenflame.onnx._graph import Translation
from evenflame.onnx._tensors import CODES, DTYPES, type_name

NEWEST_OPSET = 29

Schema = Any
"""An `onnx.defs.OpSchema`, whose type stubs lack most of it."""

_TYPE_ATTRIBUTES = {"to", "dtype", "output_dtype", "output_datatype", "output_type"}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def name_of(node: NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if _domain(node.domain) else node.op_type


def read_opsets(imports: Iterable[Any]) -> dict[str, int]:
    opsets = {_domain(entry.domain): entry.version for entry in imports}
    if not all(0 <= version < 1 << 31 for version in opsets.values()):
        raise ValueError(f"it names impossible operator sets: {opsets}.")
    return opsets


def check_names(node: NodeProto) -> None:
    # Protocol Buffers hands out bytes where a string is not UTF-8.
    names = (node.op_type, node.domain, *node.input, *node.output, *(attribute.name for attribute in node.attribute))
    if damaged := [name for name in names if not isinstance(name, str)]:
        raise ValueError(f"the name {damaged[0]!r} is not UTF-8.")
    if not node.op_type:
        raise ValueError(f"the node {node.name!r} names no operator.")


def attributes_of(node: NodeProto) -> list[AttributeProto]:
    """Names that start with two underscores are tools' notes to themselves."""
    return [attribute for attribute in node.attribute if not attribute.name.startswith("__")]


def checked_schema(node: NodeProto, opsets: Mapping[str, int]) -> Schema | None:
    """The operator's description, if it is a standard one. A node that contradicts it is an error."""
    domain = _domain(node.domain)
    version = opsets.get(domain, 0)
    if name_of(node) == "LayerNormalization":
        version = max(version, 17)  # ONNX Runtime had it first, and writes it into files of older operator sets.
    if not defs.has(node.op_type, version, domain):
        return None
    schema: Schema = defs.get_schema(node.op_type, version, domain)
    where = f"the {node.op_type} node {node.name!r}"
    if not schema.min_input <= len(node.input) <= schema.max_input:
        raise ValueError(f"{where} cannot have {len(node.input)} inputs.")
    if not schema.min_output <= len(node.output) <= schema.max_output:
        raise ValueError(f"{where} cannot have {len(node.output)} outputs.")
    for name, formal in zip(node.input, schema.inputs, strict=False):
        if not name and formal.option == defs.OpSchema.FormalParameterOption.Single:
            raise ValueError(f"{where} lacks its input {formal.name}.")
    given = {attribute.name: attribute.type for attribute in attributes_of(node)}
    described = schema.attributes
    for name, kind in given.items():
        if name not in described or kind != int(described[name].type):
            raise ValueError(f"{where} has an attribute {name!r} that is unknown or of the wrong type.")
    if missing := [name for name, attribute in described.items() if attribute.required and name not in given]:
        raise ValueError(f"{where} lacks the attribute {missing[0]}.")
    return schema


def refusal(
    node: NodeProto, schema: Schema | None, translation: Translation | None, lacking: MutableMapping[str, str]
) -> str:
    """What to call the node in the list of those that we cannot run, or nothing if we can."""
    op = name_of(node)
    if schema is None:
        return _extension_refusal(node, translation, lacking) if translation and translation.extension else op
    if kind := _lacking_type(node, schema, lacking):
        return f"{op} on {kind}"
    if translation is None:
        return "" if schema.has_context_dependent_function else op
    if schema.since_version > NEWEST_OPSET:
        return f"{op} of operator set {schema.since_version}"
    unbuilt = [x.name for x in attributes_of(node) if not _takes(translation, x.name)]
    return f"{op} with {unbuilt[0]}" if unbuilt else ""


def _takes(translation: Translation, attribute: str) -> bool:
    return translation.takes_any_attribute or attribute in translation.attributes or attribute in translation.inputs


def _extension_refusal(node: NodeProto, translation: Translation, lacking: Mapping[str, str]) -> str:
    op, form = name_of(node), translation.extension
    assert form is not None
    where, attributes = f"the {node.op_type} node {node.name!r}", attributes_of(node)
    if missing := [at for at in form.required_inputs if not any(node.input[at : at + 1])]:
        raise ValueError(f"{where} lacks its input {translation.inputs[missing[0]]}.")
    if absent := form.required_attributes - {x.name for x in attributes}:
        raise ValueError(f"{where} lacks the attribute {min(absent)}.")
    if kind := next((lacking[name] for name in (*node.input, *node.output) if name in lacking), ""):
        return f"{op} on {kind}"
    if form.most_inputs is not None and any(node.input[form.most_inputs :]):
        return f"{op} with over {form.most_inputs} inputs"
    if any(node.output[form.most_outputs :]):
        return f"{op} with over {form.most_outputs} outputs"
    for attribute in attributes:
        if attribute.name in form.only:
            is_built = decoded(helper.get_attribute_value(attribute)) == form.only[attribute.name]
        else:
            is_built = attribute.name not in translation.inputs and _takes(translation, attribute.name)
        if not is_built:
            return f"{op} with {attribute.name}"
    return ""


def decoded(value: Any) -> Any:
    """An attribute's value, with text for bytes."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _lacking_type(node: NodeProto, schema: Schema, lacking: MutableMapping[str, str]) -> str:
    """The name of an element type that the node uses and we lack. Outputs of that type are added to `lacking`."""
    variables = {
        formal.type_str: lacking[x] for x, formal in zip(node.input, schema.inputs, strict=False) if x in lacking
    }
    codes = [x.i if x.name in _TYPE_ATTRIBUTES else x.t.data_type for x in node.attribute]
    asked = next((type_name(code) for code in codes if code and code not in DTYPES), "")
    for name, formal in zip(node.output, schema.outputs, strict=False):
        if name and (kind := asked or variables.get(formal.type_str)):
            lacking[name] = kind
    return next((lacking[name] for name in (*node.input, *node.output) if name in lacking), "")


def defaults(schema: Schema) -> list[AttributeProto]:
    return [attribute.default_value for attribute in schema.attributes.values() if attribute.default_value.name]


def _version_for(versions: Sequence[int], wanted: int) -> int:
    return max((version for version in versions if version <= wanted), default=min(versions))


def fixed_body(schema: Schema, opsets: Mapping[str, int]) -> FunctionProto | None:
    """The standard's definition of the operator by others, where that does not depend on the inputs' types."""
    if not schema.has_function:
        return None
    version = _version_for(schema.function_opset_versions, opsets[schema.domain])
    return FunctionProto.FromString(schema.get_function_with_opset_version(version))


def body_for_types(node: NodeProto, schema: Schema, opsets: Mapping[str, int], types: Sequence[Any]) -> FunctionProto:
    """The definition where it does, for a dtype and a shape, or None, for each input."""
    protos = [TypeProto() if x is None else helper.make_tensor_type_proto(CODES[x[0]], x[1]) for x in types]
    version = _version_for(schema.context_dependent_function_opset_versions, opsets[schema.domain])
    text = schema.get_context_dependent_function_with_opset_version(
        version, node.SerializeToString(), [proto.SerializeToString() for proto in protos]
    )
    if not text:
        raise NotImplementedError(f"ONNX does not define {schema.name} for these inputs and attributes.")
    return FunctionProto.FromString(text)
