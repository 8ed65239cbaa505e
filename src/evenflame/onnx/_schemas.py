"""Check a node against the standard's description of its operator, and say why we cannot run it."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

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
    names = (node.op_type, node.domain, *node.input[:], *node.output[:], *[x.name for x in node.attribute[:]])
    if bytes in map(type, names):
        raise ValueError(f"the name {next(name for name in names if type(name) is bytes)!r} is not UTF-8.")
    if not node.op_type:
        raise ValueError(f"the node {node.name!r} names no operator.")


def attributes_of(node: NodeProto) -> list[AttributeProto]:
    """Names that start with two underscores are tools' notes to themselves."""
    return [attribute for attribute in node.attribute[:] if not attribute.name.startswith("__")]


class _Rules(NamedTuple):
    """What a schema asks of a node. It is kept here, since a schema builds each of its lists anew when asked."""

    schema: Schema
    input_counts: range
    output_counts: range
    required_inputs: dict[int, str]
    attribute_types: dict[str, int]
    required_attributes: list[str]


@functools.lru_cache(maxsize=1024)
def _rules_of(op_type: str, version: int, domain: str) -> _Rules | None:
    if (op_type, domain) == ("LayerNormalization", ""):
        version = max(version, 17)  # ONNX Runtime had it first, and writes it into files of older operator sets.
    if not defs.has(op_type, version, domain):
        return None
    schema: Schema = defs.get_schema(op_type, version, domain)
    single, attributes = defs.OpSchema.FormalParameterOption.Single, schema.attributes
    return _Rules(
        schema,
        input_counts=range(schema.min_input, schema.max_input + 1),
        output_counts=range(schema.min_output, schema.max_output + 1),
        required_inputs={at: formal.name for at, formal in enumerate(schema.inputs) if formal.option == single},
        attribute_types={name: int(attribute.type) for name, attribute in attributes.items()},
        required_attributes=[name for name, attribute in attributes.items() if attribute.required],
    )


def checked_schema(node: NodeProto, opsets: Mapping[str, int]) -> Schema | None:
    """The operator's description, if it is a standard one. A node that contradicts it is an error."""
    domain = _domain(node.domain)
    if (rules := _rules_of(node.op_type, opsets.get(domain, 0), domain)) is None:
        return None
    if fault := _contradiction(node, rules):
        raise ValueError(f"the {node.op_type} node {node.name!r} {fault}.")
    return rules.schema


def _contradiction(node: NodeProto, rules: _Rules) -> str:
    if len(inputs := node.input[:]) not in rules.input_counts:
        return f"cannot have {len(inputs)} inputs"
    if len(node.output) not in rules.output_counts:
        return f"cannot have {len(node.output)} outputs"
    for position, name in enumerate(inputs):
        if not name and position in rules.required_inputs:
            return f"lacks its input {rules.required_inputs[position]}"
    given = {attribute.name: attribute.type for attribute in attributes_of(node)}
    for name, kind in given.items():
        if kind != rules.attribute_types.get(name):
            return f"has an attribute {name!r} that is unknown or of the wrong type"
    for name in rules.required_attributes:
        if name not in given:
            return f"lacks the attribute {name}"
    return ""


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
    codes = [x.i if x.name in _TYPE_ATTRIBUTES else x.t.data_type for x in node.attribute[:]]
    unknown = [code for code in codes if code and code not in DTYPES]
    if not unknown and not lacking:
        return ""
    asked = type_name(unknown[0]) if unknown else ""
    variables = {
        formal.type_str: lacking[x] for x, formal in zip(node.input, schema.inputs, strict=False) if x in lacking
    }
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
