"""A stand-in for TensorRT on the stand-in driver. A plan holds the ONNX graph, run on the CPU.

It has only the names that reidsdk uses, and refuses to be given others. Tests check each of them
against the real bindings. As there, a failure is logged and comes back as False or None.
"""

import enum
import json
import sys
import threading
import weakref
from types import ModuleType, SimpleNamespace

import numpy as np

import stand_in_driver
from reidsdk.embedding.backends.onnx_runtime import onnxruntime, session_options

RTX_ONLY = {"ComputeCapability", "num_compute_capabilities", "set_compute_capability"}
RTX_ONLY |= {"IRuntimeCache", "IRuntimeConfig", "create_runtime_config"}


def install(monkeypatch, name="tensorrt", version="10.16.1.11"):
    """Makes the stand-ins the only driver and TensorRT; returns their state and switches."""
    driver = stand_in_driver.install(monkeypatch)
    state = SimpleNamespace(driver=driver, refuse=set(), built=[], started=0, spoil=None)
    state.compiled = 0
    state.trt = module(state, name, version)
    for each in ("tensorrt", "tensorrt_rtx"):
        monkeypatch.setitem(sys.modules, each, state.trt if each == name else None)
    return state


def module(state, name, version):
    driver = state.driver

    def refused(what, logger):
        if what in state.refuse:
            logger.log(ILogger.Severity.ERROR, f"{what} was refused")
        return what in state.refuse

    def start(logger):
        if driver.version < 13000:
            logger.log(ILogger.Severity.ERROR, "CUDA initialization failure with error: 35")
            raise TypeError("pybind11::init(): factory function returned nullptr")

    def on_gpu(owner, kind):
        """Counts `owner` as live on the current GPU, which must be current when it goes too."""
        handle = driver.make(kind, None)
        weakref.finalize(owner, driver.free, kind, handle).atexit = False
        return handle

    class ILogger:
        Severity = enum.Enum("Severity", "INTERNAL_ERROR ERROR WARNING")

        def log(self, severity, message):
            raise NotImplementedError

    class IProgressMonitor:
        def phase_start(self, phase, parent, steps):
            raise NotImplementedError

        def step_complete(self, phase, step):
            raise NotImplementedError

        def phase_finish(self, phase):
            raise NotImplementedError

    class NetworkDefinitionCreationFlag(enum.IntEnum):
        STRONGLY_TYPED = 1

    class BuilderFlag(enum.Enum):
        TF32 = 1

    class ComputeCapability(enum.Enum):
        CURRENT = 1

    class IOptimizationProfile:
        def set_shape(self, name, smallest, usual, largest):
            self._shapes = [smallest, usual, largest]

    class ITimingCache:
        def serialize(self):
            return self._saved + b"+"

    class IBuilderConfig:
        __slots__ = (
            "_cache",
            "_current",
            "_exact",
            "_shapes",
            "num_compute_capabilities",
            "progress_monitor",
        )

        def add_optimization_profile(self, profile):
            self._shapes = profile._shapes

        def clear_flag(self, flag):
            self._exact = flag is BuilderFlag.TF32

        def create_timing_cache(self, saved):
            cache = ITimingCache()
            cache._saved = saved
            return None if saved.strip(b"+") else cache

        def set_timing_cache(self, cache, ignore_mismatch):
            return True

        def set_compute_capability(self, capability, index):
            assert name == "tensorrt_rtx" and index < self.num_compute_capabilities
            self._current = True
            return True

    class OnnxParser:
        num_errors = 30

        def __init__(self, network, logger):
            self._network = network

        def parse(self, model):
            self._network.graph = bytes(model)
            return "parse" not in state.refuse

        def get_error(self, index):
            return f"parser error {index}"

    class Builder:
        def __init__(self, logger):
            start(logger)
            self._logger = logger

        def create_network(self, flags):
            assert flags == 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED
            return SimpleNamespace()

        def create_optimization_profile(self):
            return IOptimizationProfile()

        def create_builder_config(self):
            return IBuilderConfig()

        def build_serialized_network(self, network, config):
            monitor = config.progress_monitor
            monitor.phase_start("Building", None, 2)
            for step in range(2):
                monitor.phase_start("Timing", "Building", 100)
                while monitor.step_complete("Timing", 0) and "finishing" in state.refuse:
                    threading.Event().wait(0.001)
                monitor.phase_finish("Timing")
                if not monitor.step_complete("Building", step) or refused("build", self._logger):
                    return None
            monitor.phase_finish("Building")
            gpu = driver.contexts[-1] if driver.contexts else None
            state.built.append((gpu, config._shapes, hasattr(config, "_current")))
            settings = [config._shapes[2], hasattr(config, "_exact")]
            return json.dumps(settings).encode() + b"\n" + network.graph

    class Runtime:
        def __init__(self, logger):
            start(logger)
            self._logger, self._handle = logger, on_gpu(self, "runtime")

        def deserialize_cuda_engine(self, plan):
            return None if refused("plan", self._logger) else ICudaEngine(self, bytes(plan))

    class IRuntimeCache:
        def __init__(self):
            self._kernels, self._handle = set(), on_gpu(self, "kernels")

        def serialize(self):
            driver.get("kernels", self._handle)
            return b"kernels " + bytes(sorted(self._kernels))

        def deserialize(self, blob):
            if whole := blob.startswith(b"kernels "):
                self._kernels = set(blob.removeprefix(b"kernels "))
            return whole

    class IRuntimeConfig:
        def create_runtime_cache(self):
            return IRuntimeCache()

        def set_runtime_cache(self, cache):
            self._cache = weakref.proxy(cache)
            return True

    class ICudaEngine:
        def __init__(self, runtime, plan):
            settings, graph = plan.split(b"\n", 1)
            self._logger, (self._largest, self._exact) = runtime._logger, json.loads(settings)
            self._needs = [runtime._handle, on_gpu(self, "engine")]
            self._session = onnxruntime.InferenceSession(
                graph, session_options(1), ["CPUExecutionProvider"]
            )

        def __del__(self):
            driver.get("runtime", self._needs[0])

        def create_runtime_config(self):
            assert name == "tensorrt_rtx"
            return IRuntimeConfig()

        def create_execution_context(self, config=None):
            state.started += 1
            return None if refused("context", self._logger) else IExecutionContext(self, config)

    class IExecutionContext:
        def __init__(self, engine, config):
            self._engine, self._engine_handle = weakref.proxy(engine), engine._needs[1]
            self._handle, self._addresses = on_gpu(self, "context"), {}
            self._user, self._running = None, []
            [self._input] = engine._session.get_inputs()
            self._outputs = [each.name for each in engine._session.get_outputs()]
            self._config = config and weakref.proxy(config)  # The caller must keep it alive.
            self._compile(0)

        def __del__(self):
            driver.get("engine", self._engine_handle)

        def _compile(self, batch):
            """TensorRT-RTX compiles kernels as it starts, and better ones for each new shape."""
            kernels = self._config._cache._kernels if self._config else set()
            state.compiled += batch not in kernels
            kernels.add(batch)

        def set_input_shape(self, name, shape):
            user = threading.get_ident()
            assert self._user == user or not self._running, "two threads share a context"
            self._user, self._shape, (most, *sides) = user, shape, self._engine._largest
            return name == self._input.name and 0 < shape[0] <= most and [*shape[1:]] == sides

        def set_tensor_address(self, name, memory):
            self._addresses[name] = driver.get("memory", memory)
            return name in (self._input.name, *self._outputs)

        def execute_async_v3(self, stream_handle):
            driver.get("context", self._handle)
            shape, session, running = self._shape, self._engine._session, self._running
            source, exact = self._input, self._engine._exact
            dtype = np.uint8 if source.type == "tensor(uint8)" else np.float32
            given = self._addresses[source.name].view(dtype)[: np.prod(shape)].reshape(shape)
            targets = [self._addresses[each].view(np.float32) for each in self._outputs]
            if refused(f"batch of {shape[0]}", self._engine._logger):
                return False
            self._compile(shape[0])

            def compute():
                results = session.run(None, {source.name: given})
                for target, found in zip(targets, results, strict=True):
                    found = found if exact else found.astype(np.float16)  # TF32 keeps as many bits
                    found = state.spoil(found) if state.spoil else found
                    target[: found.size] = found.ravel()
                running.pop()

            running.append(shape)
            driver.queue(stream_handle, "compute", compute)
            return True

    trt = ModuleType(name)
    trt.__version__ = version
    vars(trt).update({key: each for key, each in locals().items() if isinstance(each, type)})
    return trt
