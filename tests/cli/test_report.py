import csv
import json
from pathlib import Path

import pytest
from mmengine import Config

from mmda.cli.main import main
from tests.miniatures import write_image, write_text

NECK = {'model.adaptation': dict(image=dict(type='GlobalAlignmentNeck'))}
ORACLE = {'train_dataloader.dataset.source.images': 'fog', 'role': 'oracle'}
STRONG = {'model.self_training': dict(objective=None)}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_run(name, ap, options=None, seed=0, car='car', **protocol):
    folder = Path('runs', name, f'seed{seed}')
    dataset = dict(source=dict(path='labels.json', images='day'), target=dict(path='fog'))
    settings = dict(
        model=dict(backbone=dict(depth=18)),
        train_cfg=dict(max_iters=100),
        train_dataloader=dict(dataset=dataset),
        randomness=dict(seed=seed),
    )
    cfg = Config(settings, format_python_code=False)
    cfg.merge_from_dict(options or {})
    write_text(folder / 'fog.py', cfg.pretty_text)
    protocol = {'variant': 'coco', 'iteration': cfg.train_cfg.max_iters, 'seed': seed, **protocol}
    metrics = {'target/AP50': ap, f'target/AP50_{car}': ap + 1, 'protocol': protocol}
    write_text(folder / 'metrics.json', json.dumps(metrics))
    return folder


def lines(capsys, *folders):
    main(['report', *(folders or ['runs']), '--markdown'])
    text = capsys.readouterr().out.splitlines()
    return [line[2:-2].split(' | ') for line in text if line.startswith('| ')]


def test_role_is_declared_by_the_saved_config_of_any_seed(capsys):
    write_run('low', 10)
    for seed in (0, 1):
        work_dir = write_run('high', 30, {'train_dataloader.dataset.source.images': 'fog'}, seed)
    assert 'high (oracle)' not in [line[0] for line in lines(capsys)]
    with (work_dir / 'fog.py').open('a') as file:
        file.write("\nrole = 'oracle'\n")
    header, _, oracle, *_ = lines(capsys)
    assert 'Gap closed' in header and oracle[:2] == ['high (oracle)', '0, 1']


def test_mean_spread_seeds_and_gap_with_roles_told_from_the_settings(capsys):
    for seed, (low, ours, high) in enumerate([(10, 20, 30), (12, 28, 32)]):
        write_run('c', low, seed=seed)
        write_run('b', ours, {**NECK, 'custom_imports.imports': ['absent_module']}, seed)
        write_run('a', high, ORACLE, seed)
    write_text('runs/b/seed0/test/metrics.json', '{"target/AP50": 99}')
    assert lines(capsys, 'runs', 'runs/b') == [
        ['Run', 'Seeds', 'AP50', 'Gap closed', 'car'],
        ['c (source only)', '0, 1', '11.0 ± 1.4', '', '12.0 ± 1.4'],
        ['– seed 0', '0', '10.0', '', '11.0'],
        ['– seed 1', '1', '12.0', '', '13.0'],
        ['b', '0, 1', '24.0 ± 5.7', '65%', '25.0 ± 5.7'],
        ['– seed 0', '0', '20.0', '50%', '21.0'],
        ['– seed 1', '1', '28.0', '80%', '29.0'],
        ['a (oracle)', '0, 1', '31.0 ± 1.4', '', '32.0 ± 1.4'],
        ['– seed 0', '0', '30.0', '', '31.0'],
        ['– seed 1', '1', '32.0', '', '33.0'],
    ]
    assert not Path('report.html').exists()


@pytest.mark.parametrize(
    ('options', 'protocol'),
    [
        ({'model.backbone.depth': 50}, {}),
        ({'train_cfg.max_iters': 200}, {}),
        ({'optim_wrapper.paramwise_cfg.custom_keys.backbone.lr_mult': 0.1}, {}),
        ({'load_from': 'coco.pth'}, {}),
        ({'first_load_from': 'coco.pth', 'resume': True, 'load_from': 'iter_50.pth'}, {}),
        ({'world_size': 2}, {}),
        ({'train_dataloader.dataset.source.images': 'games'}, {}),
        ({'val_dataloader.dataset.target.path': 'night'}, {}),
        ({}, dict(variant='voc07')),
    ],
)
def test_no_gap_is_closed_against_another_recipe(capsys, options, protocol):
    write_run('low', 10)
    write_run('high', 30, ORACLE)
    fast_necks = {'optim_wrapper.paramwise_cfg.custom_keys.discriminator.lr_mult': 5}
    write_run('same', 20, {**NECK, **fast_necks, 'resume': True, 'load_from': 'low/iter_50.pth'})
    write_run('other', 25, {**NECK, **options}, **protocol)
    rows = {line[0]: line[1:] for line in lines(capsys)}
    assert (rows['same'], rows['other']) == (['0', '20.0', '50%', '21.0'], ['0', '25.0', '26.0'])


def test_the_strong_baseline_has_a_gap_like_any_method(capsys):
    for name, run in dict(a=(10, {}), b=(30, ORACLE), c=(20, STRONG), d=(15, NECK)).items():
        write_run(name, *run)
    assert [(line[0], line[3]) for line in lines(capsys)[1:]] == [
        ('a (source only)', ''),
        ('c (strong baseline)', '50%'),
        ('d', '25%'),
        ('b (oracle)', ''),
    ]


def test_neither_a_repeated_seed_nor_an_evaluation_on_the_way_is_averaged_in(capsys):
    write_run('first', 10)
    write_run('again', 20)
    write_run('first', 90, seed=1, iteration=50)
    assert sorted(line[2] for line in lines(capsys)[1:]) == ['10.0', '20.0']


def test_a_run_that_is_scored_on_its_training_images_is_marked(capsys):
    write_run('low', 10)
    write_run('high', 30, {**ORACLE, 'scored_on_training_images': True})
    titles = [line[0] for line in lines(capsys)[1:]]
    assert titles == ['low (source only)', 'high (oracle, scored on its training images)']


def test_names_stay_text_in_markdown(capsys):
    write_run('a/*b*', 10, car='<i>|_x\ny_z')
    header, row = lines(capsys)
    assert (header[-1], row[0]) == (r'\<i\>\|\_x y_z', r'a/\*b\* (source only)')


def test_latex_has_the_table_and_names_stay_text(capsys):
    for seed, ap in enumerate([10, 12]):
        write_run('[a_b', ap, seed=seed, car=r'\input{x}&%')
    main(['report', 'runs', '--latex'])
    printed = capsys.readouterr().out.splitlines()
    assert printed[3:8] == [
        r'\begin{tabular}{lrrr}',
        r'\toprule',
        r'Run & Seeds & AP50 & \textbackslash{}input\{x\}\&\% \\',
        r'\midrule',
        r'runs/{[}a\_b (source only) & 0, 1 & 11.0 $\pm$ 1.4 & 12.0 $\pm$ 1.4 \\',
    ]


def test_csv_has_a_line_for_each_run_with_whole_figures_and_no_formula(capsys):
    write_run('=1+1', 10.125, car='a,"b')
    write_run('high', 30, ORACLE, seed=3)
    main(['report', 'runs', '--csv'])
    low, high = csv.DictReader(capsys.readouterr().out.splitlines())
    assert (low['run'], low['target/AP50'], low['target/AP50_a,"b']) == (
        "'=1+1",
        '10.125',
        '11.125',
    )
    assert (high['role'], high['seed'], high['variant']) == ('oracle', '3', 'coco')


def test_page_has_protocol_and_latest_pictures_and_replaces_only_itself(capsys):
    folder = write_run('low', 10, fog_level='0.02')
    for file in (
        '1/vis_data/vis_image/features_9.png',
        'test/2/vis_data/vis_image/features_10.png',
    ):
        write_image(folder / file)
    for _ in range(2):
        main(['report', 'runs'])
    page = Path('report.html').read_text(encoding='utf-8')
    assert 'variant coco, iteration 100, fog_level 0.02' in page
    assert page.count('<img') == 1 and 'features at iteration 10' in page

    Path('report.html').write_text('mine')
    with pytest.raises(SystemExit):
        main(['report', 'runs'])
    assert 'never overwritten' in capsys.readouterr().err
    assert Path('report.html').read_text() == 'mine'


def test_a_config_is_never_run(capsys):
    write_text(write_run('low', 10) / 'fog.py', 'open("ran", "w")')
    assert lines(capsys)[1][2] == '10.0'
    assert not Path('ran').exists()


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        (['absent'], 'absent: no such folder'),
        (['empty'], 'empty: holds no run'),
        (['cut'], 'metrics.json: is not a metrics file'),
        (['runs', '--out', 'cut/metrics.json/page.html'], 'page.html could not be written'),
        (['runs', '--out', 'runs'], 'runs is not a regular file'),
    ],
)
def test_mistakes_are_named(capsys, arguments, message):
    write_run('low', 10)
    write_text('cut/metrics.json', '{"target/AP50": 1')
    Path('empty').mkdir()
    with pytest.raises(SystemExit):
        main(['report', *arguments])
    assert message in capsys.readouterr().err
