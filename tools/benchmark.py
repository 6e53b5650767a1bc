"""Times mmda beside MMDetection, and prints a Markdown table. It downloads nothing."""

import argparse
import gc
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from itertools import accumulate, product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp

# In a checkout, run the checkout's code, installed or not.
checkout = Path(__file__).resolve().parents[1]
if (checkout / 'mmda' / '__init__.py').exists():
    sys.path.insert(0, str(checkout))

import mmda  # isort: skip  (MMDetection needs its operators)
import torch
from mmdet.apis import DetInferencer
from mmdet.models import SingleRoIExtractor
from mmdet.models.task_modules import MaxIoUAssigner
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine import Config
from mmengine.structures import InstanceData
from PIL import Image

from mmda.config import load_config
from mmda.datasets.frames import Frames
from mmda.deploy.export import CONFIG, WEIGHTS, export_model, open_model
from mmda.deploy.predictor import Predictor
from mmda.deploy.stock import build_detector, stock_model
from mmda.engine import AdaptationRunner
from mmda.engine.graphs import train_step_of
from mmda.models.boxes import BoxBatch, Supervision
from mmda.models.fast import FAST_TYPES, swap_types
from mmda.models.fast.roi_align import pool
from mmda.models.fast.sampling import match
from mmda.nesting import nested_dicts
from mmda.workflows.predict import predict

ON_GPU = torch.cuda.is_available()
DEVICE = 'cuda' if ON_GPU else 'cpu'
STREETS = [
    f'{name}/streets_fog' for name in ('source_only', 'mega_cda', 'gpa', 'mean_teacher', 'best')
]
PAPERS = ['mega_cda/city_foggy', 'gpa/city_foggy']
BASELINES = [f'source_only/city_foggy_{name}' for name in ('vgg16', 'r50c4', 'r50fpn')]
STOCK_HEADS = {'model.fast': False, 'precision': 'fp32'}
Rows = Iterator[tuple[str, ...]]


def random_boxes(count: int, width: int, height: int) -> torch.Tensor:
    size = min(height, width) / 16 * 8 ** torch.rand(count, 2)
    corner = torch.rand(count, 2) * (torch.tensor([width, height]) - size)
    return torch.cat([corner, corner + size], 1)


def config(name: str, options: dict | None = None) -> Config:
    """Past its burn-in, with random weights that a learning rate of 0 keeps as they are."""
    cfg = load_config(name if name.endswith('.py') else f'configs/{name}.py', options)
    cfg.update(work_dir=os.path.join(FOLDER, 'run'), log_level='ERROR', visualizer=None)
    cfg.model.update(burn_in=0, ramp=0)
    cfg.optim_wrapper.optimizer.lr = 0.0
    for node in nested_dicts(cfg.model):
        if isinstance(init := node.get('init_cfg'), dict) and init['type'] == 'Pretrained':
            node['init_cfg'] = None
    return cfg


def stock_config(name: str) -> Config:
    """MMDetection's own detector at its best: mixed precision, channels-last and cuDNN's search."""
    cfg = config(name)
    cfg.model, cfg.env_cfg.cudnn_benchmark = stock_model(cfg), True
    return cfg


def noise_batch(cfg: Config) -> dict:
    """Of the config's size and counts, with 18 objects in each source image, as in Cityscapes."""
    loader, samples = cfg.train_dataloader, []
    width, height = next(node['scale'] for node in nested_dicts(loader) if 'scale' in node)
    meta = dict(img_shape=(height, width), ori_shape=(height, width), scale_factor=(1.0, 1.0))
    meta['pseudo_labelled'] = bool(cfg.get('labeller'))
    for domain, count in (('source', 18), ('target', 18 if cfg.get('labeller') else 0)):
        for _ in range(loader.sampler[f'num_{domain}']):
            labels = torch.randint(cfg.model.roi_head.bbox_head.num_classes, (count,))
            objects = InstanceData(bboxes=random_boxes(count, width, height), labels=labels)
            samples.append(DetDataSample(metainfo={**meta, 'domain': domain}))
            samples[-1].gt_instances, samples[-1].ignored_instances = objects, objects[:0]
    images = torch.randint(256, (len(samples), 3, height, width), dtype=torch.uint8)
    return dict(inputs=list(images.pin_memory() if ON_GPU else images), data_samples=samples)


def search_cudnn(search: bool) -> None:
    """Only sides in mixed precision search, so TF32 merely keeps their plans from the others."""
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = search, not search


def step_of(cfg: Config) -> Callable[[], None]:
    """One training step, with the model, optimizer and teacher's update that a run would have."""
    gc.collect()  # A runner's cycles would keep earlier models alive.
    runner = AdaptationRunner.from_cfg(cfg)
    torch.manual_seed(0)
    batch = noise_batch(cfg)
    runner.model.init_weights()
    runner.model.train()
    runner.optim_wrapper = runner.build_optim_wrapper(runner.optim_wrapper)

    train_step = train_step_of(runner)

    def step() -> None:
        search_cudnn(cfg.env_cfg.get('cudnn_benchmark', False))
        train_step(batch)
        if runner.optim_wrapper.should_update() and hasattr(runner.model, 'ema_update'):
            runner.model.ema_update()

    return step


def floor_of(cfg: Config) -> Callable[[], object]:
    """Forward and backward through backbone, neck and RPN convolutions; on a GPU, as one graph."""
    model = build_detector(swap_types(stock_model(cfg), FAST_TYPES))
    model.to(DEVICE, memory_format=torch.channels_last).train()
    images = model.data_preprocessor(noise_batch(cfg), True)['inputs']
    images = images.contiguous(memory_format=torch.channels_last)
    weights = [weight for weight in model.parameters() if weight.requires_grad]

    def run() -> object:
        with torch.autocast(DEVICE, cache_enabled=False):
            logits, deltas = model.rpn_head(model.extract_feat(images))
        loss = torch.stack([level.float().mean() for level in (*logits, *deltas)]).sum()
        return torch.autograd.grad(loss, weights, allow_unused=True)

    if not ON_GPU:
        return run
    graph = torch.cuda.CUDAGraph()
    search_cudnn(True)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):  # torch asks for a warm-up on another stream.
        for _ in range(3):
            run()
    with torch.cuda.graph(graph):
        run()
    return partial(lambda _: graph.replay(), run)  # A graph holds bare addresses of run's tensors.


def now() -> float:
    if ON_GPU:
        torch.cuda.synchronize()
    return time.process_time() + sum(os.times()[2:4]) if ARGS.cpu_time else time.perf_counter()


def times(*cases: Callable[[], object], repeats: int = 1) -> tuple[str, ...]:
    """The median of each, and their ratio. They take turns, so that all meet the same load."""

    def timed(case: Callable[[], object]) -> float:
        start = now()
        for _ in range(repeats):
            case()
        return (now() - start) / repeats

    _warm_up, *rounds = [list(map(timed, cases)) for _ in range(1 + ARGS.rounds)]
    seconds = list(map(median, zip(*rounds, strict=True)))
    cells = [f'{1000 * value:,.{1 if value < 0.1 else 0}f} ms' for value in seconds]
    return (*cells, f'{seconds[1] / seconds[0]:.2f}') if len(cases) > 1 else (*cells, '', '')


def step_times(*cases: Callable[[], object]) -> tuple[str, ...]:
    """On a GPU several steps in a row, as in a run, where the host works ahead of the device."""
    return times(*cases, repeats=6 if ON_GPU else 1)


def gpu_peak(make: Callable[[], Callable[[], object]]) -> int:
    torch.cuda.empty_cache()
    before, case = torch.cuda.memory_reserved(), make()
    case()  # cuDNN's search, the optimizer's state and a graph's capture
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    case(), case()
    # Reserved, as a graph's tensors are not counted as allocated.
    return torch.cuda.max_memory_reserved() - before


def cpu_peak(make: Callable[[], Callable[[], object]]) -> int:
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        case = make()
        case(), case()  # The second has the optimizer's state.
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events if event.name() == '[memory]'))


def peak_memory(*makers: Callable[[], Callable[[], object]]) -> tuple[str, ...]:
    """What the tensors of each case take once it runs steadily, and their ratio."""
    sizes = []
    for make in makers:
        gc.collect()
        sizes.append(gpu_peak(make) if ON_GPU else cpu_peak(make))
    return *(f'{size / 2**20:,.0f} MiB' for size in sizes), f'{sizes[1] / sizes[0]:.2f}'


def steps() -> Rows:
    for name in ARGS.configs or (STREETS + PAPERS if ON_GPU else STREETS):
        sides = step_of(config(name)), step_of(config(name, STOCK_HEADS))
        yield f'A step of `{name}`', 'the stock heads in fp32', *step_times(*sides)


def stock() -> Rows:
    for name in BASELINES if ON_GPU else STREETS[:1]:
        what = f'A step of `{name}`'
        yield (
            what,
            'stock at its best',
            *step_times(step_of(config(name)), step_of(stock_config(name))),
        )


def crowded_matching(fast: bool) -> Callable[[], object]:
    """A pyramid's anchors in four images of 1024 x 2048, of which one has 500 objects."""
    head = MODELS.build(dict(config(BASELINES[2]).model.rpn_head, _scope_='mmdet'))
    shapes = [(1024 // stride, 2048 // stride) for stride, _ in head.prior_generator.strides]
    anchors = torch.cat(head.prior_generator.grid_priors(shapes, device=DEVICE))
    images = [
        InstanceData(bboxes=random_boxes(n, 2048, 1024).to(DEVICE)) for n in (500, 18, 18, 18)
    ]
    for objects in images:
        objects.labels = objects.bboxes.new_zeros(len(objects), dtype=torch.long)
    assigner = MaxIoUAssigner(0.7, 0.3, 0.3)
    if not fast:
        return lambda: [assigner.assign(InstanceData(priors=anchors), each) for each in images]
    objects, valid = BoxBatch.of(images, anchors.device), (anchors[:, 0] < torch.inf).repeat(4, 1)
    return lambda: match(assigner, anchors[None], valid, Supervision(objects, objects[:, :1]))


def wide_roi_align(fast: bool) -> Callable[[], object]:
    """512 boxes on a DC5 detector's map of an 800 x 1333 image, forward and backward."""
    extractor = SingleRoIExtractor(dict(type='RoIAlign', output_size=7), 2048, [16])
    layout = torch.channels_last if fast else torch.contiguous_format
    features = torch.randn(1, 2048, 50, 84).to(DEVICE, memory_format=layout).requires_grad_()
    rois = torch.cat([torch.zeros(512, 1), random_boxes(512, 1333, 800)], 1).to(DEVICE)

    def run() -> object:
        pooled = (
            pool(extractor, [features], rois[None, :, 1:]) if fast else extractor([features], rois)
        )
        return torch.autograd.grad(pooled, features, torch.ones_like(pooled))

    return run


def memory() -> Rows:
    for name in BASELINES if ON_GPU else STREETS[:1]:
        sides = (partial(step_of, make(name)) for make in (config, stock_config))
        yield f'Memory of `{name}`', 'stock at its best', *peak_memory(*sides)
    names = ('best/city_foggy', 'mega_cda/city_foggy_r50fpn')
    names = names if ON_GPU else ('best/streets_fog', 'mega_cda/streets_fog')
    for name, classes in product(names, (80, 1200)):
        counts = ({'model.roi_head.bbox_head.num_classes': n} for n in (classes, 8))
        sides = (partial(step_of, config(name, count)) for count in counts)
        yield f'Memory of `{name}` with {classes:,} classes', '8 classes', *peak_memory(*sides)
    for what, make in (('matching', crowded_matching), ('RoIAlign', wide_roi_align)):
        yield f'Memory of {what}', 'stock', *peak_memory(partial(make, True), partial(make, False))


def floor() -> Rows:
    for name in BASELINES + PAPERS if ON_GPU else STREETS[:1]:
        sides = step_of(config(name)), floor_of(config(name))
        yield f'A step of `{name}`', 'its convolutions alone', *step_times(*sides)


def predicting() -> Rows:
    """Both sides read every image and write its boxes. Loading the model is left out."""
    if not ARGS.predict:
        return
    model, images = ARGS.predict
    export_model(*open_model(model), export := Path(FOLDER, 'export'))
    predictor, count = Predictor.open(export), len(Frames(images))
    inferencer = DetInferencer(str(export / CONFIG), str(export / WEIGHTS), show_progress=False)
    sides = (
        lambda: predict(predictor, Frames(images), Path(mkdtemp(dir=FOLDER))),
        lambda: inferencer(
            images, out_dir=mkdtemp(dir=FOLDER), no_save_vis=True, no_save_pred=False
        ),
    )
    yield f'`mmda predict` on {count} images', '`DetInferencer`', *times(*sides)


def start_up() -> Rows:
    (images := Path(FOLDER, 'images')).mkdir()
    for number in range(10):
        Image.effect_noise((640, 360), 50).save(images / f'{number}.jpg')
    for what, words in (('`mmda --help`', ['--help']), ('`mmda check`', ['check', str(images)])):
        command = [sys.executable, '-m', '_mmda_launcher', *words]
        run = partial(
            subprocess.run,
            command,
            cwd=Path(mmda.__file__).parents[1],
            check=True,
            capture_output=True,
        )
        yield what, '', *times(run)


# Inference goes first: a runner changes the process's allocator, which `mmda predict` does not.
SECTIONS = {
    'predict': predicting,
    'start-up': start_up,
    'steps': steps,
    'stock': stock,
    'floor': floor,
    'memory': memory,
}

if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--only', nargs='+', choices=SECTIONS, default=SECTIONS)
    parser.add_argument('--configs', nargs='+', help='for `steps`, such as gpa/city_foggy')
    parser.add_argument('--predict', nargs=2, metavar=('MODEL', 'FOLDER'), help='for `predict`')
    parser.add_argument('--rounds', type=int, default=5 if ON_GPU else 3, help='after a warm-up')
    parser.add_argument('--cpu-time', action='store_true', help='for a machine that is shared')
    ARGS, say = parser.parse_args(), partial(print, file=sys.stdout, flush=True)
    say(
        f'{torch.cuda.get_device_name() if ON_GPU else "CPU"}, {torch.get_num_threads()} threads, '
        f'torch {torch.__version__}; {"CPU" if ARGS.cpu_time else "wall"} time.\n'
    )
    say('| What | Against | mmda | The other | The other / mmda |\n|---|---|--:|--:|--:|')
    with TemporaryDirectory() as FOLDER, redirect_stdout(sys.stderr):
        for section in filter(ARGS.only.__contains__, SECTIONS):
            for row in SECTIONS[section]():
                say(f'| {" | ".join(row)} |')
