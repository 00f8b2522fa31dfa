"""What ONNX itself says of an operator: the function that defines it, and the dtypes of its outputs."""

from collections.abc import Sequence
from typing import Any

import onnx

from conformance.program.arrays.node import Node, cast


def schema_of(node: Any, opset: int) -> Any:
    return (
        onnx.defs.get_schema(node.op_type, opset, node.domain)
        if onnx.defs.has(node.op_type, opset, node.domain)
        else None
    )


def _type_of(x: Any) -> Any:
    if not isinstance(x, Node):
        return onnx.TypeProto()
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(x.fmt.dtype), x.shape)


def body_of(schema: Any, node: Any, opset: int, operands: Sequence[Any]) -> Any:
    """None if it has none. A body may depend on the node's attributes and on the types of its inputs."""
    if schema.has_context_dependent_function:
        version = _nearest(schema.context_dependent_function_opset_versions, opset)
        written = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), [_type_of(x).SerializeToString() for x in operands]
        )
    elif schema.has_function:
        written = schema.get_function_with_opset_version(_nearest(schema.function_opset_versions, opset))
    else:
        return None
    if not written:
        return None
    body = onnx.FunctionProto.FromString(written)
    body.attribute_proto.extend(x.default_value for x in schema.attributes.values() if x.default_value.type)
    return body


def _nearest(versions: Sequence[int], opset: int) -> int:
    """A body may have been written only for a later opset, though the operator has not changed."""
    return max((version for version in versions if version <= opset), default=min(versions))


def rounded_like_its_input(schema: Any, position: int, output: Node, operands: Sequence[Any]) -> Node:
    """An operator computes in float32 at least, and rounds once, to the dtype of the input that its schema names.

    If that input is left out, or there is no schema, a float goes by the first input.
    """
    named = None
    if schema:
        formal, kinds = schema.outputs[min(position, len(schema.outputs) - 1)], [x.type_str for x in schema.inputs]
        if not formal.is_homogeneous or formal.type_str not in kinds:
            return output
        named = dict(enumerate(operands)).get(kinds.index(formal.type_str))
    like = operands[0] if named is None else named
    is_like = isinstance(like, Node) and (like is named or (like.fmt.inexact and output.fmt.inexact))
    return cast(output, like.fmt) if is_like else output
