"""Reads OpenVINO's IR, an `.xml` graph with `.bin` weights, as ONNX. OpenVINO is not needed."""

from pathlib import Path
from xml.etree.ElementTree import ParseError

from reidsdk.errors import ModelError
from reidsdk.files import StrPath
from reidsdk.models.onnx_package import OPSET, onnx
from reidsdk.models.openvino.layers import Builder, Tensor, read_layers
from reidsdk.models.openvino.operators import FOLDED, WRITTEN


def read_ir(path: StrPath) -> onnx.ModelProto:
    """The network at `path` as a float32 ONNX model that takes any batch size.

    An SSD detector gives `boxes` (N, priors, 4), as fractions of the picture in xyxy order, and
    `scores` (N, priors, classes); choosing among them is left to the caller. Raises `ModelError`
    for a damaged file, and for an operator that is not known here, which it names.
    """
    xml = Path(path)
    try:
        layers = read_layers(xml)
        builder = Builder(xml.with_suffix(".bin").read_bytes(), layers)
        if unknown := sorted({each.kind for each in layers} - WRITTEN.keys() - FOLDED.keys()):
            raise NotImplementedError(", ".join(unknown))
        for layer in layers:
            inputs = [builder.values[source] for source in layer.sources]
            constant = not any(isinstance(each, Tensor) for each in inputs)
            if constant and layer.kind in FOLDED:
                builder.values[layer.ports[0]] = FOLDED[layer.kind](layer, *inputs)
            elif layer.kind in WRITTEN:
                WRITTEN[layer.kind](builder, layer, *inputs)
            else:
                raise NotImplementedError(f"{layer.kind} on values that depend on the picture")
        builder.drop_unread()
        opsets = [onnx.helper.make_opsetid("", OPSET)]
        model = onnx.helper.make_model(builder.graph, opset_imports=opsets, ir_version=8)
        onnx.checker.check_model(model)
    except NotImplementedError as error:
        raise ModelError(
            f"{xml}: reidsdk cannot read the OpenVINO operator {error}; wrap the ONNX model that "
            "this file was made from"
        ) from None
    except OSError as error:
        raise ModelError(
            f"{error.filename}: {error.strerror}; an OpenVINO model is an .xml file with a .bin "
            "file of the same name"
        ) from error
    except (LookupError, ParseError, TypeError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(f"{xml}: not a whole OpenVINO model ({error!r}); copy it again") from error
    return model
