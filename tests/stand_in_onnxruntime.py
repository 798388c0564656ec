"""ONNX Runtime's CUDA provider on the stand-in driver, with the real one's habits.

It leaves its own GPU current, plans again at each change of shape, waits only for the current GPU,
and gives up on tensor cores without TF32. The arithmetic is done on the CPU.
"""

import ctypes
import weakref
from types import SimpleNamespace

import numpy as np

from reidsdk.embedding.backends.onnx_runtime import onnxruntime

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


def install(monkeypatch, driver):
    """Returns the provider's switches and counts. The real `preload_dlls` runs."""
    state = SimpleNamespace(provider=CUDA, failure=None, on_cpu=[], libraries=True)
    state.plans, state.tensor_cores = 0, None

    class Session(onnxruntime.InferenceSession):
        def __init__(self, path, options, providers, enable_fallback=True):
            self.gpu = self.shape = None
            if providers != [CPU]:
                [(_, settings)] = providers
                assert not enable_fallback
                assert options.get_session_config_entry("session.record_ep_graph_assignment_info")
                self.gpu, state.tensor_cores = settings["device_id"], settings["use_tf32"] == 1
                driver.select(self.gpu)
                if state.failure:
                    raise state.failure
                weakref.finalize(self, driver.select, self.gpu).atexit = False
            super().__init__(path, options, [CPU])

        def get_providers(self):
            return [CPU if self.gpu is None else state.provider]

        def get_provider_graph_assignment_info(self):
            def part(provider, names):
                nodes = [SimpleNamespace(op_type=name) for name in names]
                return SimpleNamespace(ep_name=provider, get_nodes=lambda: nodes)

            return [part(CUDA, ["Conv"]), part(CPU, state.on_cpu)]

        def run(self, outputs, inputs):
            if self.gpu is not None:
                driver.select(self.gpu)
                if state.failure:
                    raise state.failure
                [shape] = [each.shape for each in inputs.values()]
                state.plans, self.shape = state.plans + (shape != self.shape), shape
            return super().run(outputs, inputs)

        def io_binding(self):
            return Binding()

        def run_with_iobinding(self, binding):
            binding.results = self.run(binding.outputs, binding.inputs)

    class Binding:
        def bind_ortvalue_input(self, name, value):
            self.value, self.inputs = value, {name: value.array}

        def bind_output(self, name, device_type):
            self.outputs = [name]

        def synchronize_inputs(self):
            work = driver.default_streams[driver.selected()]
            while work:
                work.pop(0)()

        def copy_outputs_to_cpu(self):
            return self.results

    class Value:
        def __init__(self, shape, dtype, device_type, gpu):
            self.array = np.full(shape, 0xFF, dtype)
            driver.live[self.data_ptr()] = ("memory", gpu, self.array.ravel())
            weakref.finalize(self, driver.live.pop, self.data_ptr())

        def data_ptr(self):
            return self.array.ctypes.data

    def load(name, *arguments, real=ctypes.CDLL, **options):
        if not any(part in str(name) for part in ("libcu", "libnv")):
            return real(name, *arguments, **options)
        if not state.libraries:
            raise OSError(f"{name}: cannot open shared object file")

    monkeypatch.setattr(ctypes, "CDLL", load)
    monkeypatch.setattr(onnxruntime, "cuda_version", "13.0")
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, CPU])
    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(onnxruntime.OrtValue, "ortvalue_from_shape_and_type", Value)
    return state
