"""How close detection comes to the bare network, and the network to this machine's INT8 matrix rate."""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import onnx
import torch
from huge_raster import write_raster
from timer import machine, record, time_side_by_side
from torch.utils.flop_counter import FlopCounterMode

from skysift import Detector
from skysift.core.telemetry import import_openvino
from skysift.imagery.scene import read_image
from skysift.models.checkpoint import load_weights
from skysift.pipeline import tiling
from skysift.zoo import catalog

ov = import_openvino()
CHANNELS, SIDE, LAYERS = 512, 32, 8


def repeated(model, inputs: np.ndarray, count: int):
    """A function that runs `model` `count` times, with one stream on each core and nothing else to do."""
    model.reshape(list(inputs.shape))
    queue = ov.AsyncInferQueue(ov.compile_model(model, "CPU", {"NUM_STREAMS": str(os.cpu_count())}))

    def run() -> None:
        for _ in range(count):
            queue.start_async(inputs, share_inputs=True)
        queue.wait_all()

    return run


def wide_convolutions():
    """INT8 3 x 3 convolutions that are as good for a matrix unit as any."""
    layers = "".join(
        f"a{i} = DequantizeLinear(x{i}, s, u) b{i} = DequantizeLinear(w, s, z) c{i} = Conv<pads=[1,1,1,1]>(a{i}, b{i}) "
        f"x{i + 1} = QuantizeLinear(c{i}, s, u) "
        for i in range(LAYERS)
    )
    tensor = f"uint8[1,{CHANNELS},{SIDE},{SIDE}]"
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 18]> g ({tensor} x0) => ({tensor} x{LAYERS}) '
        f"<float s = {{0.01}}, uint8 u = {{0}}, int8 z = {{0}}> {{ {layers} }}"
    )
    filters = np.random.default_rng(0).integers(-63, 64, (CHANNELS, CHANNELS, 3, 3), np.int8)
    model.graph.initializer.append(onnx.numpy_helper.from_array(filters, "w"))
    return ov.Core().read_model(model.SerializeToString())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, nargs="+", help="to fill an uncompressed GeoTIFF with")
    parser.add_argument("--side", type=int, default=16_000)
    parser.add_argument("-o", "--output", type=Path)
    options = parser.parse_args()
    network, manifest = load_weights(catalog.locate("vhr10"))
    tile = np.resize(read_image(options.images[0]), (1, manifest.tile, manifest.tile, 3))
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        network(torch.from_numpy(tile))
    tiles, products = len(tiling.plan(options.side, options.side, manifest.tile, manifest.overlap)), 50
    with Detector("vhr10", "cpu") as detector, tempfile.TemporaryDirectory() as folder:
        write_raster(raster := Path(folder, "scene.tif"), options.side, options.images, "none")
        contenders = {
            "pipeline": lambda: detector.detect(raster, tile=manifest.tile, zoom=1),
            "network": repeated(ov.Core().read_model(catalog.locate("vhr10") / catalog.INT8_FILE), tile, tiles),
            "matrix": repeated(wide_convolutions(), np.ones((1, CHANNELS, SIDE, SIDE), np.uint8), products),
        }
        seconds = {name: taken["median"] for name, taken in time_side_by_side(contenders, 3).items()}
    rate = products * LAYERS * 2 * 9 * (CHANNELS * SIDE) ** 2 / seconds["matrix"]
    results = {
        "tiles": tiles,
        "giga_operations_a_tile": counter.get_total_flops() / 1e9,
        "int8_tera_operations_a_second": rate / 1e12,
        "floor_ms_a_tile": 1e3 * counter.get_total_flops() / rate,
        **{f"{name}_ms_a_tile": 1e3 * seconds[name] / tiles for name in ("network", "pipeline")},
        "share_of_the_networks_rate": seconds["network"] / seconds["pipeline"],
    }
    record({"machine": machine(), "images": [image.name for image in options.images], **results}, options.output)


if __name__ == "__main__":
    main()
