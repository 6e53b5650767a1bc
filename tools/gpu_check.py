"""Runs the tests and the timing table on this machine's GPU, and writes one Markdown file."""

import argparse
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch

CHECKOUT = Path(__file__).resolve().parents[1]
# Those that train, test or detect, which all take a GPU where there is one.
TESTS = ['tests/engine', 'tests/deploy/test_predictor.py', 'tests/reports', '-m', 'not slow']
TESTS.insert(0, 'tests/models/fast/test_kernels.py')
TWO_RANKS = 'tests/engine/test_processes.py::test_two_ranks'
PYTEST = ['-m', 'pytest', '-q', '--tb=short', '--disable-warnings']
# The tests compare with a CPU's fp32, which the GPU's TF32 would not reach.
EXACT = {'NVIDIA_TF32_OVERRIDE': '0'}


def section(title: str, words: list[str], seconds: int, variables: dict) -> tuple[bool, str]:
    """Run Python with ``words`` for at most ``seconds``: whether it passed, and its report."""
    print(f'{title}...', flush=True)
    start, pipe = time.monotonic(), subprocess.PIPE
    command, env = [sys.executable, *words], os.environ | {'MMDA_KERNELS': '1'} | variables
    process = subprocess.Popen(command, cwd=CHECKOUT, env=env, stdout=pipe, stderr=pipe, text=True)
    try:
        output, errors = process.communicate(timeout=seconds)
        outcome = 'failed' if process.returncode else 'passed'
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGINT)  # pytest then ends the ranks that it started.
        (output, errors), outcome = process.communicate(), 'ran out of time'
    table, log = ('', output) if 'pytest' in words else (output, '')
    log += errors[-6000:] if outcome != 'passed' else ''
    parts = [f'## {title}: {outcome} ({time.monotonic() - start:.0f} s)', table.strip()]
    parts.append(f'````\n{log.strip()}\n````' if log else '')
    return outcome == 'passed', '\n\n'.join(filter(None, parts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--out', type=Path, default='gpu-check.md')
    parser.add_argument('--tests', nargs='+', default=TESTS, help='in place of the usual ones')
    parser.add_argument('--only', nargs='+', default=['steps', 'stock', 'floor'], help='to time')
    parser.add_argument('--rehearse', action='store_true', help='go on without a GPU')
    args = parser.parse_args()
    cards = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    if not (cards or args.rehearse):
        sys.exit(f'torch {torch.__version__} sees no GPU. To try this on the CPU, add --rehearse.')

    results = [section('Tests', [*PYTEST, *args.tests], 240, EXACT)]
    if len(cards) > 1:
        results.append(section('Two ranks over NCCL', [*PYTEST, TWO_RANKS], 90, EXACT))
    else:
        results.append((True, '## Two ranks over NCCL: not run, as it needs two GPUs'))
    results.append(section('Timing', ['tools/benchmark.py', '--only', *args.only], 220, {}))

    devices = ', '.join(cards) or 'No GPU: this is a rehearsal on the CPU'
    head = f'# mmda GPU check\n\n{devices}. torch {torch.__version__}, CUDA {torch.version.cuda}.'
    args.out.write_text('\n\n'.join([head, *(text for _, text in results)]) + '\n', 'utf-8')
    print(f'Wrote {args.out}')
    sys.exit(not all(passed for passed, _ in results))


if __name__ == '__main__':
    main()
