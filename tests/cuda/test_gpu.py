"""The CUDA core against the CPU's, at sizes that the emulation cannot reach."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import reidsdk
from reidsdk import _core
from reidsdk.errors import DeviceError, InputError, ResourceError


@pytest.fixture
def torch(gpu):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return torch


def people(rows, dimension, seed):
    """About ten consecutive rows a person, all sharing a large mean."""
    centres = np.random.default_rng(0).normal(2, 1, (3000, dimension))
    random = np.random.default_rng(seed)
    who = np.sort(random.integers(0, 3000, rows))
    return (centres[who] + random.normal(0, 0.8, (rows, dimension))).astype(np.float32)


def assert_same(found, wanted):
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize(
    ("queries", "rows", "dimension", "k"),
    [
        (1, 200_003, 64, 10),
        (31, 30_000, 513, 100),
        (1500, 30_000, 512, 10),
        (600, 70_000, 33, 2048),
        (9, 70_000, 40, 70_000),
        (200, 3000, 7680, 5),
        (40_000, 5000, 16, 3),
    ],
)
def test_search_gives_the_cpus_bits(gpu, metric, queries, rows, dimension, k):
    gallery, asked = people(rows, dimension, 1), people(queries, dimension, 2)
    assert_same(*(reidsdk.Index(gallery, metric, on).search(asked, k) for on in (gpu, "cpu")))


def test_duplicates_and_filters(gpu):
    gallery = people(60_000, 96, 1)
    gallery[10_000:50_000] = gallery[7]
    asked = np.vstack([gallery[:300], people(300, 96, 2)])
    indexes = [reidsdk.Index(gallery, device=on) for on in (gpu, "cpu")]
    for allow in (None, np.arange(60_000) % 3 == 0, np.arange(5, 60_000, 4001)):
        assert_same(*(index.search(asked, 12, allow=allow) for index in indexes))


@pytest.mark.parametrize("kind", ["end", "pooled", "fused", "k-reciprocal", "auto"])
def test_reranking_gives_the_cpus_bits_through_changes(gpu, kind):
    gallery, asked = people(12_000, 200, 1), people(500, 200, 2)
    rerank = {
        "end": lambda: reidsdk.END(3, 8, 2),
        "pooled": lambda: reidsdk.END(3, 8, 2, pool_queries=True),
        "fused": lambda: reidsdk.END(
            3, 8, 2, mahalanobis=reidsdk.Mahalanobis.fit(gallery[:2000], np.arange(2000) // 4)
        ),
        "k-reciprocal": reidsdk.KReciprocal,
        "auto": lambda: "auto",
    }[kind]()

    def history(on):
        index = reidsdk.Index(gallery[:11_000], device=on)
        first = index.search(asked, 20, rerank)
        index.add(gallery[11_000:])
        index.remove(np.arange(0, 12_000, 17))
        longest = index.search(asked.repeat(3, 0), 300, rerank)  # delivered in several runs
        return (
            *first,
            *longest,
            *index.search(asked, 20, rerank),
            index.distances(asked[:50], rerank),
        )

    assert_same(history(gpu), history("cpu"))


def test_threads_search_beside_a_writer(gpu):
    gallery = people(20_000, 128, 1)
    index = reidsdk.Index(gallery, device=gpu)
    wanted = reidsdk.Index(gallery).search(gallery[:400], 5)

    def work(task):
        if task % 8 == 0:
            index.add(-gallery[task : task + 500])  # too far away to change an answer
        rows = slice(task, 2 * task + 1)
        assert_same(index.search(gallery[rows], 5), [part[rows] for part in wanted])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(200)))


def test_a_gpu_that_is_not_there_is_named(gpu):
    with pytest.raises(DeviceError, match="no GPU 99"):
        reidsdk.Index(dimension=4, device="cuda:99")


def test_running_out_of_memory_loses_nothing(gpu, torch):
    gallery = people(1000, 512, 1)
    index = reidsdk.Index(gallery, device=gpu)
    free, _ = torch.cuda.mem_get_info()
    too_many = torch.empty((int(0.6 * free) // 2048, 512), device=gpu)
    with pytest.raises(ResourceError, match="MiB on GPU 0"):
        index.add(too_many)
    del too_many
    torch.cuda.empty_cache()
    assert_same(index.search(gallery[:9]), reidsdk.Index(gallery).search(gallery[:9]))


def test_device_arrays_are_read_after_the_work_that_writes_them(gpu, torch):
    gallery = people(5000, 100, 1)
    source = torch.from_numpy(gallery).to(gpu)
    late = torch.zeros_like(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        late.copy_(source)
        index = reidsdk.Index(late, device=gpu)
    assert_same(index.search(source[3:40]), reidsdk.Index(gallery).search(gallery[3:40]))
    assert_same(index.search(source[3]), index.search(gallery[3]))


def test_cupy_arrays_are_taken_too(gpu):
    cupy = pytest.importorskip("cupy")
    gallery = people(500, 20, 1)
    index = reidsdk.Index(cupy.asarray(gallery), device=gpu)
    assert_same(index.search(cupy.asarray(gallery)), reidsdk.Index(gallery).search(gallery))


def test_unusable_device_arrays_are_refused(gpu, torch):
    vectors = torch.ones((6, 8), device=gpu)
    index = reidsdk.Index(vectors, device=gpu)
    with pytest.raises(InputError, match="float16"):
        index.search(vectors.half())
    with pytest.raises(InputError, match="contiguous"):
        index.search(torch.ones((8, 6), device=gpu).T)
    with pytest.raises(InputError, match="on a GPU"):
        reidsdk.Index(vectors)
    vectors[4, 2] = torch.nan
    with pytest.raises(InputError, match="query 4"):
        index.search(vectors)


def frame_and_boxes():
    random = np.random.default_rng(0)
    corners = random.uniform(-100, 1900, (300, 2))
    boxes = np.hstack([corners, corners + random.uniform(-10, 600, (300, 2))])
    return random.integers(0, 256, (1080, 1920, 3), np.uint8), boxes


@pytest.mark.parametrize("size", [(384, 128), (17, 5)])
def test_crops_of_a_host_frame_are_the_cpus(gpu, size):
    frame, boxes = frame_and_boxes()
    frame.flags.writeable = False
    for view in (frame, frame[::-1, 5::2, ::-1]):
        found = _core.CudaFrame(view, 0, 0).crop_to_host(boxes, *size, False)
        np.testing.assert_array_equal(found, _core.crop_boxes(view, boxes, *size)[0])


def test_crops_of_a_device_frame_are_queued_on_the_given_stream(gpu, torch):
    frame, boxes = frame_and_boxes()
    planar = torch.from_numpy(frame).to(gpu).permute(2, 0, 1).contiguous()
    late = torch.zeros_like(planar)
    crops = torch.empty((len(boxes), 128, 64, 3), dtype=torch.uint8, device=gpu)
    stream = torch.cuda.Stream()
    torch.cuda._sleep(100_000_000)
    late.copy_(planar)
    held = _core.CudaFrame(late.permute(1, 2, 0), 0, stream.cuda_stream)
    held.crop(boxes, 128, 64, True, crops.data_ptr())
    stream.synchronize()
    wanted, _ = _core.crop_boxes(frame[..., ::-1], boxes, 128, 64)
    np.testing.assert_array_equal(crops.cpu().numpy(), wanted)
